#include "nn/init.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/messages.h"

namespace refluent::init {
namespace {

using Kind = InitialValue::Kind;

struct Fans {
  double in, out;
};

Fans fans_of(std::string_view rule, const Shape& shape) {
  if (shape.size() < 2) {
    ir::fail("{} needs a weight of at least two axes, to count its fans, but the shape is {}.", rule, to_string(shape));
  }
  // An empty weight draws nothing, but its bounds must still be finite.
  const auto size = [](int64_t count) { return static_cast<double>(std::max<int64_t>(count, 1)); };
  const double field = size(element_count(Shape(shape.begin() + 2, shape.end())));
  return {size(shape[1]) * field, size(shape[0]) * field};
}

/// Draws about zero, with variance gain² / (share_in * fan in + (1 - share_in) * fan out).
Initializer variance_scaling(std::string_view rule, Kind kind, double gain, double share_in) {
  if (!std::isfinite(gain) || gain < 0)
    ir::fail("{}: the gain is {}, but must be finite and not negative.", rule, gain);
  return Initializer([=](const Shape& shape) {
    const Fans fans = fans_of(rule, shape);
    const double deviation = gain / std::sqrt((share_in * fans.in) + ((1 - share_in) * fans.out));
    const double bound = std::numbers::sqrt3 * deviation;
    return (kind == Kind::kUniform ? uniform(-bound, bound) : normal(0, deviation)).for_shape(shape);
  });
}

Initializer kaiming(std::string_view rule, Kind kind, const KaimingOptions& options) {
  return variance_scaling(rule, kind, calculate_gain(options.nonlinearity, options.a),
                          options.mode == Fan::kIn ? 1 : 0);
}

Initializer drawn(Kind kind, double first, double second) {
  return Initializer([=](const Shape&) { return InitialValue{kind, {}, first, second}; });
}

}  // namespace

Initializer constant(double value) { return value; }
Initializer zeros() { return 0; }
Initializer ones() { return 1; }

Initializer uniform(double a, double b) {
  if (!std::isfinite(b - a) || a > b)
    ir::fail("uniform: the bounds are {} and {}, but must be finite and in order.", a, b);
  return drawn(Kind::kUniform, a, b);
}

Initializer normal(double mean, double std) {
  if (!std::isfinite(mean) || !std::isfinite(std) || std < 0) {
    ir::fail("normal: the mean is {} and std is {}, but both must be finite, and std not negative.", mean, std);
  }
  return drawn(Kind::kNormal, mean, std);
}

Initializer xavier_uniform(double gain) { return variance_scaling("xavier_uniform", Kind::kUniform, gain, 0.5); }
Initializer xavier_normal(double gain) { return variance_scaling("xavier_normal", Kind::kNormal, gain, 0.5); }
Initializer kaiming_uniform(const KaimingOptions& options) {
  return kaiming("kaiming_uniform", Kind::kUniform, options);
}
Initializer kaiming_normal(const KaimingOptions& options) { return kaiming("kaiming_normal", Kind::kNormal, options); }

double calculate_gain(const std::string& nonlinearity, double negative_slope) {
  const std::map<std::string, double> gains = {
      {"linear", 1},
      {"conv1d", 1},
      {"conv2d", 1},
      {"conv_transpose1d", 1},
      {"conv_transpose2d", 1},
      {"sigmoid", 1},
      {"tanh", 5.0 / 3},
      {"relu", std::numbers::sqrt2},
      {"leaky_relu", std::sqrt(2 / (1 + (negative_slope * negative_slope)))},
      {"selu", 0.75},
  };
  if (const auto found = gains.find(nonlinearity); found != gains.end()) return found->second;
  std::vector<std::string> names;
  names.reserve(gains.size());
  for (const auto& [name, gain] : gains) names.push_back(name);
  ir::fail("no gain is known for '{}'. There is one for {}.", nonlinearity, ir::quoted_list(names, names.size()));
}

}  // namespace refluent::init
