#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "graph/op_table.h"
#include "kernels/reference/reference.h"
#include "tests/kernels/harness.h"

namespace refluent::kernels::testing {
namespace {

using enum ir::OpKind;

// These are approximations of their own. Every other op gives exactly what the reference does.
const std::vector<ir::OpKind> kApproximate = {kExp, kExpm1, kLog, kLog1p, kTanh, kSigmoid,
                                              kErf, kErfc,  kSin, kCos,   kSinh, kCosh};

/// A region, and what the reference makes of each of its values.
class Sample {
 public:
  Sample(Draw& draw, const Shape& shape) : draw_(draw), region_{.shape = shape} {}

  void add_input(const Array& array, Strides strides) {
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      if (array.shape()[axis] != region_.shape[axis]) strides[axis] = 0;
    }
    region_.inputs.push_back({array.dtype(), region_.shape, strides});
    inputs_.push_back(array);
    values_.push_back(array);
  }

  void add_constant(const Array& value) {
    region_.instructions.push_back({.dtype = value.dtype(), .constant = value});
    values_.push_back(value);
  }

  /// False if the op does not take such operands.
  bool add(ir::OpKind kind, const std::vector<int>& operands, DType target = DType::kFloat32) {
    std::vector<Array> arrays;
    Region::Instruction instruction{.kind = kind};
    for (const int operand : operands) {
      instruction.operands[arrays.size()] = operand;
      arrays.push_back(values_[operand]);
    }
    ir::Attributes attributes;
    if (kind == kAsType || kind == kBitcast) attributes.set("dtype", to_string(target));
    try {
      values_.push_back(reference::evaluate(kind, arrays, attributes));
    } catch (const Error&) {
      return false;
    }
    instruction.dtype = values_.back().dtype();
    region_.instructions.push_back(instruction);
    return true;
  }

  /// A value of some type, most often a recent one; or any value, if there is none.
  int recent(std::optional<DType> dtype = {}) {
    int found = last();
    for (int value = last(); value >= 0; --value) {
      if (dtype && values_[value].dtype() != *dtype) continue;
      found = value;
      if (draw_.chance(0.4)) break;
    }
    return found;
  }

  void store(int value, bool tries_in_place) {
    Layout layout{dtype(value), region_.shape, draw_.strides(region_.shape, true)};
    if (draw_.chance(0.5)) layout.strides = dense_strides(region_.shape);
    const auto input = static_cast<int>(draw_.integer(0, std::ssize(inputs_) - 1));
    const bool is_in_place = tries_in_place && ir::type_of(inputs_[input]) == ir::Type{dtype(value), region_.shape} &&
                             std::ranges::count(in_place_, input) == 0;
    region_.outputs.push_back({value, kIdentity, is_in_place ? region_.inputs[input] : layout});
    in_place_.push_back(is_in_place ? input : -1);
  }

  void reduce(int value, ir::OpKind kind, const Shape& kept) {
    Strides strides = draw_.strides(kept, false);
    for (size_t axis = 0; axis < kept.size(); ++axis) {
      if (kept[axis] == 1) strides[axis] = 0;
    }
    region_.outputs.push_back({value, kind, {dtype(value), region_.shape, strides}});
    in_place_.push_back(-1);
  }

  void check(Device& device) const {
    const std::vector<Array> results = run(device, region_, inputs_, in_place_);
    for (size_t i = 0; i < results.size(); ++i) {
      INFO("output " << i << " of a region of shape " << to_string(region_.shape));
      const Region::Output& output = region_.outputs[i];
      const Array whole =
          reference::evaluate(kBroadcastTo, std::array{values_[output.value]}, {{"sizes", region_.shape}});
      ir::Integers axes;
      for (int axis = 0; axis < whole.rank(); ++axis) {
        if (output.layout.strides[axis] == 0) axes.push_back(axis);
      }
      const auto reduced = [&](const Array& array) {
        return output.reduction == kIdentity
                   ? array
                   : reference::evaluate(output.reduction, std::array{array}, {{"axes", axes}});
      };
      if (output.reduction == kSum) {
        require_close(results[i], reduced(whole), reduced(reference::evaluate(kAbs, std::array{whole}, {})));
      } else {
        require_equal(results[i], reduced(whole));
      }
    }
  }

  int last() const { return static_cast<int>(values_.size()) - 1; }
  DType dtype(int value) const { return values_[value].dtype(); }

 private:
  Draw& draw_;
  Region region_;
  std::vector<Array> inputs_, values_;
  std::vector<int> in_place_;
};

Shape random_shape(Draw& draw) {
  Shape shape(draw.integer(0, 4));
  const int64_t most = draw.pick<int64_t>({300, 4000, 40000});
  do {
    for (int64_t& size : shape) size = draw.pick<int64_t>({1, 2, 3, 4, 7, 8, 17, 32, 33, 70, 200, 256, 1100, 5000});
  } while (element_count(shape) > most);
  return shape;
}

Shape with_some_ones(Draw& draw, Shape shape, double share) {
  for (int64_t& size : shape) size = draw.chance(share) ? 1 : size;
  return shape;
}

void add_random_instruction(Draw& draw, Sample& sample) {
  const int first = sample.recent();
  const DType dtype = sample.dtype(first);
  const int second = sample.recent(dtype);
  const int64_t choice = draw.integer(0, 11);
  if (choice == 0) return sample.add_constant(draw.array(dtype, {}, 0.1));
  if (choice == 1) {
    sample.add(kAsType, {first}, kDTypes[draw.integer(0, 4)]);
  } else if (choice == 2) {
    sample.add(draw.pick<ir::OpKind>({kNegative, kAbs, kRelu, kSign, kSqrt, kFloor, kInvert}), {first});
  } else if (choice <= 4) {
    if (draw.chance(0.7)) sample.add(draw.pick<ir::OpKind>({kEqual, kNotEqual, kLess, kLessEqual}), {first, second});
    sample.add(kWhere, {sample.recent(DType::kBool), sample.recent(dtype), sample.recent(dtype)});
  } else if (choice == 5) {
    sample.add(draw.pick<ir::OpKind>({kDivide, kMaximum, kMinimum, kAnd, kOr, kXor, kNextAfter}), {first, second});
  } else {
    sample.add(draw.pick<ir::OpKind>({kAdd, kSubtract, kMultiply, kMultiply}), {first, second});
  }
}

Sample random_sample(Draw& draw) {
  const Shape shape = random_shape(draw);
  Sample sample(draw, shape);
  const DType usual = draw.chance(0.6) ? DType::kFloat32 : kDTypes[draw.integer(0, 4)];
  const double special_share = draw.pick<double>({0, 0, 0.001, 0.1});
  for (int64_t i = draw.integer(1, 4); i > 0; --i) {
    const Shape own = with_some_ones(draw, shape, draw.pick<double>({0, 0, 0.5, 1}));
    sample.add_input(draw.array(draw.chance(0.85) ? usual : kDTypes[draw.integer(0, 4)], own, special_share),
                     draw.chance(0.4) ? dense_strides(own) : draw.strides(own, true));
  }
  for (int64_t i = draw.pick<int64_t>({0, 1, 3, 6, 14}); i > 0; --i) add_random_instruction(draw, sample);
  for (int64_t i = draw.integer(1, 3); i > 0; --i) {
    const int value = draw.chance(0.7) ? sample.recent() : static_cast<int>(draw.integer(0, sample.last()));
    if (draw.chance(0.6)) {
      sample.store(value, draw.chance(0.7));
    } else {
      const bool sums = sample.dtype(value) != DType::kBool && draw.chance(0.6);
      sample.reduce(value, sums ? kSum : draw.pick<ir::OpKind>({kMax, kMin}), with_some_ones(draw, shape, 0.5));
    }
  }
  return sample;
}

Array run_unary(Device& device, ir::OpKind kind, const Array& x) {
  const Layout layout{x.dtype(), x.shape(), {1}};
  return run(device, Region{x.shape(), {layout}, {{kind, x.dtype(), {0, -1, -1}}}, {{1, kIdentity, layout}}}, {x})[0];
}

long double exactly(ir::OpKind kind, long double x) {
  // clang-format off
  switch (kind) {
    case kExp: return std::exp(x);
    case kExpm1: return std::expm1(x);
    case kLog: return std::log(x);
    case kLog1p: return std::log1p(x);
    case kTanh: return std::tanh(x);
    case kSigmoid: return 1 / (1 + std::exp(-x));
    case kErf: return std::erf(x);
    case kErfc: return std::erfc(x);
    case kSin: return std::sin(x);
    case kCos: return std::cos(x);
    case kSinh: return std::sinh(x);
    default: return std::cosh(x);
  }
  // clang-format on
}

template <typename T, typename Bits>
std::vector<T> test_points() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> points = {0, Limits::min(), 1, Limits::max(), Limits::infinity(), Limits::quiet_NaN()};
  // Where results overflow or vanish, and where the sine and the cosine nearly cancel.
  const T greatest = std::log(Limits::max());
  for (const T edge : {greatest, greatest + std::log(T{2}), -std::log(Limits::denorm_min())})
    points.insert(points.end(), {edge * (1 - Limits::epsilon()), edge * (1 + Limits::epsilon()), edge + 1});
  for (int64_t quarters = 1; quarters < 10'000'000'000; quarters += (quarters + 49) / 50)
    points.push_back(static_cast<T>(quarters) * std::numbers::pi_v<T> / 2);
  const auto infinite = std::bit_cast<Bits>(Limits::infinity());
  for (Bits bits = 1; bits < infinite; bits += infinite / 20011) points.push_back(std::bit_cast<T>(bits));
  for (int i = 0; i < 10000; ++i) points.insert(points.end(), {i * T{0.00031}, i * greatest / 8500});
  for (size_t i = points.size(); i-- > 0;) points.push_back(-points[i]);
  return points;
}

template <typename T, typename Bits>
void check_accuracy(ir::OpKind kind) {
  const std::vector<T> points = test_points<T, Bits>();
  std::vector<long double> exact;
  for (const T point : points) exact.push_back(exactly(kind, point));
  const double units = kind == kErfc ? 5 : 3;
  for_each_device([&](Device& device) {
    const Array results = run_unary(device, kind, Array::of(points));
    const std::span<const T> actual = results.values<T>();
    for (size_t i = 0; i < points.size(); ++i) {
      const T size = std::abs(static_cast<T>(exact[i]));
      const bool is_close = std::isinf(size) || exact[i] == 0
                                ? actual[i] == static_cast<T>(exact[i])
                                : std::abs(actual[i] - exact[i]) <= units * (std::nextafter(size, 2 * size + 1) - size);
      if (std::isnan(exact[i]) ? std::isnan(actual[i]) : is_close && std::signbit(actual[i]) == std::signbit(exact[i]))
        continue;
      FAIL(ir::info(kind).name << "(" << points[i] << ") is " << actual[i] << ", off by " << actual[i] - exact[i]);
    }
  });
}

}  // namespace

TEST_CASE("Random regions agree with the reference") {
  uint64_t seed = 0;
  for_each_device([&](Device& device) {
    for (int i = 0; i < thinned(1200); ++i) {
      INFO("seed " << ++seed);
      Draw draw(seed);
      random_sample(draw).check(device);
    }
  });
}

TEST_CASE("Every elementwise op runs on every type that its rule accepts", "[cpu]") {
  for_each_device([](Device& device) {
    for (int number = 0; number < ir::kOpKindCount; ++number) {
      const auto kind = static_cast<ir::OpKind>(number);
      if (!ir::is_elementwise(kind) || std::ranges::count(kApproximate, kind) > 0) continue;
      int accepted = 0;
      for (const DType dtype : kDTypes) {
        INFO(ir::info(kind).name << " on " << to_string(dtype));
        Draw draw(number);
        Sample sample(draw, {1003});
        std::vector<int> operands;
        for (int i = 0; i < ir::info(kind).operands; ++i) {
          sample.add_input(draw.array(kind == kWhere && i == 0 ? DType::kBool : dtype, {1003}, 0.5), {1});
          operands.push_back(i);
        }
        const bool converts = kind == kAsType || kind == kBitcast;
        const int before = accepted;
        for (const DType target : std::span(kDTypes).first(converts ? kDTypes.size() : 1)) {
          if (!sample.add(kind, operands, target)) continue;
          ++accepted;
          sample.store(sample.last(), false);
        }
        if (accepted > before) sample.check(device);
      }
      REQUIRE(accepted > 0);
    }
  });
}

TEST_CASE("Functions are within a few units in the last place, and right at the edges", "[cpu]") {
  for (const ir::OpKind kind : kApproximate) {
    check_accuracy<float, uint32_t>(kind);
    check_accuracy<double, uint64_t>(kind);
  }
}

TEST_CASE("The error of a sum does not grow with its length") {
  for_each_device([](Device& device) {
    for (const int64_t column_stride : {0, 1}) {
      const Layout input{DType::kFloat32, {1 << 20, 16}, {0, 0}};
      const Layout output{DType::kFloat32, input.shape, {0, column_stride}};
      const Array sum =
          run(device, Region{input.shape, {input}, {}, {{0, kSum, output}}}, {Array::of<float>({0.1F}, {1, 1})})[0];
      const double expected = 0.1F * static_cast<double>(element_count(input.shape)) / static_cast<double>(sum.size());
      REQUIRE(std::abs(sum.values<float>()[0] - expected) < 1e-6 * expected);
    }
  });
}

TEST_CASE("Outputs may take the memory of inputs that are read later") {
  for_each_device([](Device& device) {
    for (const int64_t size : {5, 70000}) {
      Draw draw(1);
      const Array a = draw.array(DType::kFloat32, {size});
      const Array b = draw.array(DType::kFloat32, {size});
      const Layout layout{DType::kFloat32, {size}, {1}};
      const Region swap{{size}, {layout, layout}, {}, {{1, kIdentity, layout}, {0, kIdentity, layout}}};
      const std::vector<Array> swapped = run(device, swap, {a, b}, {0, 1});
      require_equal(swapped[0], b);
      require_equal(swapped[1], a);
    }
  });
}

TEST_CASE("A square is the same as a product, and long regions keep every value") {
  for_each_device([](Device& device) {
    Draw draw(1);
    Sample sample(draw, {3000});
    sample.add_input(draw.array(DType::kInt64, {3000}), {1});
    sample.add_constant(Array::scalar(int64_t{2}));
    REQUIRE(sample.add(kPow, {0, 1}));
    for (int i = 0; i < 200; ++i) REQUIRE(sample.add(kAdd, {0, sample.last()}));
    for (int i = 0; i < 200; ++i) REQUIRE(sample.add(kXor, {2 + i, sample.last()}));
    sample.store(sample.last(), true);
    sample.check(device);
  });
}

}  // namespace refluent::kernels::testing
