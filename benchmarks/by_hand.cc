// Two of simulations.py's workloads with their derivatives written by hand: the limit that a compiler can approach.
// by_hand.py loads this, and times it beside Refluent.
#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

namespace {

using Vector = std::array<double, 3>;
using Matrix = std::array<Vector, 3>;

Vector cross(const Vector& a, const Vector& b) {
  return {(a[1] * b[2]) - (a[2] * b[1]), (a[2] * b[0]) - (a[0] * b[2]), (a[0] * b[1]) - (a[1] * b[0])};
}

Vector times(const Vector& a, const Vector& b) { return {a[0] * b[0], a[1] * b[1], a[2] * b[2]}; }

Vector moved(const Vector& from, double step, const Vector& by) {
  return {from[0] + (step * by[0]), from[1] + (step * by[1]), from[2] + (step * by[2])};
}

}  // namespace

/// The gradient, by the inertia, of the sum over the steps of rotation[2, 2]. Only that row of the rotation matters.
extern "C" void rigid_body(const Vector* inertia, const Matrix* rotation, const Vector* first_spin,
                           const Vector* torques, int64_t steps, Vector* gradient) {
  constexpr double kStep = 1e-3;
  struct State {
    Vector row, spin, acceleration;
  };
  static std::vector<State> states;
  states.resize(steps);
  const Vector inverse = {1 / (*inertia)[0], 1 / (*inertia)[1], 1 / (*inertia)[2]};
  Vector row = (*rotation)[2];
  Vector spin = *first_spin;
  for (int64_t step = 0; step < steps; ++step) {
    const Vector acceleration = times(moved(torques[step], -1, cross(spin, times(*inertia, spin))), inverse);
    states[step] = {row, spin, acceleration};
    row = moved(row, kStep, cross(row, spin));
    spin = moved(spin, kStep, acceleration);
  }
  Vector of_row{};
  Vector of_spin{};
  Vector of_inertia{};
  for (int64_t step = steps; step-- > 0;) {
    const State& state = states[step];
    const Vector of_torque = moved({}, kStep, times(of_spin, inverse));
    const Vector of_momentum = cross(state.spin, of_torque);
    of_inertia = moved(moved(of_inertia, -1, times(of_torque, state.acceleration)), 1, times(of_momentum, state.spin));
    of_spin = moved(moved(of_spin, 1, cross(of_torque, times(*inertia, state.spin))), 1, times(of_momentum, *inertia));
    of_spin = moved(of_spin, kStep, cross(of_row, state.row));
    of_row = moved(of_row, kStep, cross(state.spin, of_row));
    of_row[2] += 1;
  }
  *gradient = of_inertia;
}

/// The speed that reaches each distance, by Newton's method. One flight gives both the reach and, in forward mode, its
/// slope.
extern "C" void shooting(const double* drag, const double* gravity, const double* aim, const double* distances,
                         int64_t count, double* speeds) {
  constexpr double kStep = 0.005;
  struct Axis {
    double place, velocity, place_slope, velocity_slope;
  };
  for (int64_t target = 0; target < count; ++target) {
    double speed = 10;
    for (double miss = distances[target]; miss * miss > 1e-12;) {
      Axis x{0, speed * aim[0], 0, aim[0]};
      Axis y{0, speed * aim[1], 0, aim[1]};
      while (y.place >= 0) {
        const double size = std::sqrt((x.velocity * x.velocity) + (y.velocity * y.velocity));
        const double size_slope = ((x.velocity * x.velocity_slope) + (y.velocity * y.velocity_slope)) / size;
        const auto fly = [&, k = kStep * *drag](const Axis& axis, double pull) {
          return Axis{axis.place + (kStep * axis.velocity), axis.velocity + (kStep * pull) - (k * axis.velocity * size),
                      axis.place_slope + (kStep * axis.velocity_slope),
                      axis.velocity_slope - (k * ((size_slope * axis.velocity) + (size * axis.velocity_slope)))};
        };
        x = fly(x, gravity[0]);
        y = fly(y, gravity[1]);
      }
      const double ratio = x.velocity / y.velocity;
      const double ratio_slope = (x.velocity_slope - (ratio * y.velocity_slope)) / y.velocity;
      miss = x.place - (y.place * ratio) - distances[target];
      speed -= miss / (x.place_slope - (y.place_slope * ratio) - (y.place * ratio_slope));
    }
    speeds[target] = speed;
  }
}
