#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/error.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/reference/reference.h"
#include "tests/kernels/harness.h"

namespace refluent::kernels::testing {
namespace {

using enum ir::OpKind;
using Catch::Matchers::ContainsSubstring;

/// Calls `test` with a fresh seed, so many times on each device.
void for_each_seed(int count, const std::function<void(Device&, Draw&)>& test) {
  uint64_t seed = 0;
  for_each_device([&](Device& device) {
    for (int i = 0; i < thinned(count); ++i) {
      INFO("seed " << ++seed);
      Draw draw(seed);
      test(device, draw);
    }
  });
}

DType float_type(Draw& draw) { return draw.chance(0.7) ? DType::kFloat32 : DType::kFloat64; }

void check_exactly(Device& device, Draw& draw, ir::OpKind kind, const std::vector<Array>& inputs,
                   const ir::Attributes& attributes) {
  require_equal(run(device, make_request(draw, kind, inputs, attributes), inputs),
                reference::evaluate(kind, inputs, attributes));
}

struct Geometry {
  Shape input, extent;
  ir::Attributes attributes;
};

Geometry random_geometry(Draw& draw, bool windows_touch_image) {
  const int64_t rank = draw.pick<int64_t>({1, 2, 2, 3});
  Geometry geometry;
  ir::Integers strides, dilations, padding(2 * rank);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t extent = draw.integer(1, rank == 3 ? 3 : 4);
    strides.push_back(draw.pick<int64_t>({1, 1, 2, 2, 3, 4}));
    dilations.push_back(draw.pick<int64_t>({1, 1, 1, 2, 3}));
    for (const int64_t side : {axis, rank + axis})
      padding[side] = draw.integer(0, windows_touch_image ? extent - 1 : 3);
    const int64_t span = ((extent - 1) * dilations.back()) + 1;
    const int64_t least =
        windows_touch_image ? span : std::max<int64_t>(1, span - padding[axis] - padding[rank + axis]);
    geometry.input.push_back(least + draw.integer(0, std::array{60, 10, 3}[rank - 1]));
    geometry.extent.push_back(extent);
  }
  if (draw.chance(0.2) && windows_touch_image) std::ranges::fill(padding, 0);
  geometry.attributes = {{"strides", strides}, {"dilations", dilations}, {"padding", padding}};
  return geometry;
}

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

void check_convolutions(Device& device, Draw& draw, const Array& x, const Array& filter, ir::Attributes attributes) {
  INFO(to_string(x.shape()) << " with " << to_string(filter.shape()));
  const Request forward = make_request(draw, kConv, {x, filter}, attributes);
  check_sum_of_terms(device, forward, {x, filter});
  const Array y = draw.array(x.dtype(), forward.output.shape);
  attributes.set("sizes", Shape(x.shape().begin() + 2, x.shape().end()));
  check_sum_of_terms(device, make_request(draw, kConvInputGradient, {y, filter}, attributes), {y, filter});
  attributes.set("sizes", Shape(filter.shape().begin() + 2, filter.shape().end()));
  check_sum_of_terms(device, make_request(draw, kConvFilterGradient, {x, y}, attributes), {x, y});
}

}  // namespace

TEST_CASE("Random products agree with the reference") {
  for_each_seed(500, [](Device& device, Draw& draw) {
    const auto size = [&] {
      return draw.pick<int64_t>({1, 1, 2, 3, 4, 5, 7, 8, 10, 16, 23, 32, 64, 75, 128, 300, 1100});
    };
    Shape batch(draw.pick<int64_t>({0, 0, 1, 2}));
    int64_t m = 0, n = 0, k = 0;
    do {
      for (int64_t& count : batch) count = draw.integer(1, 4);
      m = size(), n = size(), k = draw.chance(0.02) ? 0 : size();
    } while (element_count(batch) * m * n * (k + 30) > 4'000'000);
    const DType dtype = draw.chance(0.05) ? DType::kInt32 : float_type(draw);
    std::vector<Array> inputs;
    for (const Shape& matrix : {Shape{m, k}, Shape{k, n}}) {
      Shape own = batch;
      for (int64_t& count : own) count = draw.chance(0.3) ? 1 : count;
      inputs.push_back(draw.array(dtype, joined(own, matrix)));
    }
    INFO(to_string(inputs[0].shape()) << " by " << to_string(inputs[1].shape()));
    check_sum_of_terms(device, make_request(draw, kMatmul, inputs, {}), inputs);
  });
}

TEST_CASE("Products of several blocks along every axis agree with the reference") {
  for_each_seed(4, [](Device& device, Draw& draw) {
    const std::vector inputs = {draw.array(DType::kFloat32, {110, 810}), draw.array(DType::kFloat32, {810, 650})};
    check_sum_of_terms(device, make_request(draw, kMatmul, inputs, {}), inputs);
  });
}

TEST_CASE("A product reads an operand that is broadcast within its matrices") {
  for_each_seed(40, [](Device& device, Draw& draw) {
    const Shape sizes = {draw.integer(1, 20), draw.integer(1, 40), draw.integer(1, 40)};
    std::vector inputs = {draw.array(DType::kFloat32, {sizes[0], sizes[1]}),
                          draw.array(DType::kFloat32, {sizes[1], sizes[2]})};
    Request request = make_request(draw, kMatmul, inputs, {});
    const int64_t operand = draw.integer(0, 1);
    const int64_t axis = draw.integer(0, 1);
    Shape shape = inputs[operand].shape();
    shape[axis] = 1;
    inputs[operand] = reference::evaluate(kBroadcastTo, std::array{draw.array(DType::kFloat32, shape)},
                                          {{"sizes", inputs[operand].shape()}});
    request.inputs[operand].strides[axis] = 0;
    check_sum_of_terms(device, request, inputs);
  });
}

TEST_CASE("Random convolutions and their gradients agree with the reference") {
  for_each_seed(200, [](Device& device, Draw& draw) {
    auto [input, extent, attributes] = random_geometry(draw, draw.chance(0.6));
    const int64_t groups = draw.pick<int64_t>({1, 1, 1, 2, 3, 16});
    const auto channels = [&] {
      return groups == 16 ? draw.integer(1, 2) : draw.pick<int64_t>({1, 2, 3, 5, 8, 20, 64 / groups});
    };
    const int64_t inputs = groups == 16 ? 1 : channels();
    attributes.set("groups", groups);
    const DType dtype = float_type(draw);
    const Array x = draw.array(dtype, joined({draw.integer(1, 3), groups * inputs}, input));
    check_convolutions(device, draw, x, draw.array(dtype, joined({groups * channels(), inputs}, extent)), attributes);
  });
}

TEST_CASE("Convolutions take padding, strides and dilations far larger than their images") {
  for_each_seed(2, [](Device& device, Draw& draw) {
    constexpr int64_t kHuge = 1 << 29;
    for (const int64_t groups : {1, 2}) {
      const ir::Attributes attributes = {{"strides", ir::Integers{kHuge, kHuge}},
                                         {"dilations", ir::Integers{kHuge, 1}},
                                         {"padding", ir::Integers(4, kHuge)},
                                         {"groups", groups}};
      check_convolutions(device, draw, draw.array(DType::kFloat32, {2, 2, 3, 3}),
                         draw.array(DType::kFloat32, {8, 2 / groups, 2, 2}), attributes);
    }
  });
}

TEST_CASE("The places of windows' maxima agree with the reference") {
  for_each_seed(60, [](Device& device, Draw& draw) {
    auto [input, extent, attributes] = random_geometry(draw, true);
    attributes.set("extent", extent);
    const Array x = draw.array(draw.chance(0.1) ? DType::kInt32 : float_type(draw), joined({2, 9}, input), 0.3);
    check_exactly(device, draw, kWindowArgMax, {x}, attributes);
  });
}

TEST_CASE("Gathers and scatters agree with the reference") {
  for_each_seed(150, [](Device& device, Draw& draw) {
    const auto sizes = [&](int64_t most_rank) {
      Shape shape(draw.integer(0, most_rank));
      for (int64_t& size : shape) size = draw.pick<int64_t>({1, 2, 3, 19});
      return shape;
    };
    const Shape batch = sizes(1);
    const Shape before = joined(batch, sizes(1));
    const int64_t size = draw.integer(1, 12);
    const Array table = draw.array(draw.chance(0.3) ? kDTypes[draw.integer(0, 4)] : DType::kFloat32,
                                   joined(joined(before, {size}), sizes(1)));
    const Array indices = draw.indices(joined(batch, sizes(2)), size);
    ir::Attributes attributes = {{"axis", std::ssize(before)}, {"batch", std::ssize(batch)}};
    check_exactly(device, draw, kGather, {table, indices}, attributes);
    if (table.dtype() == DType::kBool) return;
    const Array updates =
        draw.array(table.dtype(), make_request(draw, kGather, {table, indices}, attributes).output.shape);
    attributes.set("sizes", ir::Integers{size});
    check_sum_of_terms(device, make_request(draw, kScatterAdd, {updates, indices}, attributes), {updates, indices});
  });
}

TEST_CASE("The first index out of range is the error, on any thread") {
  for_each_seed(1, [](Device& device, Draw& draw) {
    const Array indices = draw.indices({3000}, 10);
    indices.values<int64_t>()[1500] = -11;
    indices.values<int64_t>()[2999] = 10;
    ir::Attributes attributes = {{"axis", int64_t{0}}, {"batch", int64_t{0}}};
    std::vector inputs = {draw.array(DType::kFloat32, {10, 64}), indices};
    REQUIRE_THROWS_WITH(run(device, make_request(draw, kGather, inputs, attributes), inputs), ContainsSubstring("-11"));
    inputs[0] = draw.array(DType::kFloat32, {3000, 64});
    attributes.set("sizes", ir::Integers{10});
    REQUIRE_THROWS_WITH(run(device, make_request(draw, kScatterAdd, inputs, attributes), inputs),
                        ContainsSubstring("-11"));
  });
}

TEST_CASE("Random numbers do not depend on the threads, and other ops run on the reference") {
  for_each_seed(1, [](Device& device, Draw& draw) {
    for (const std::string dtype : {"float32", "float64", "int64"}) {
      check_exactly(device, draw, kRandom, {Array::scalar(int64_t{7})},
                    {{"dtype", dtype}, {"sizes", ir::Integers{101, 99}}});
    }
    const Array x = draw.array(DType::kFloat32, {5, 6}, 0.2);
    check_exactly(device, draw, kIota, {}, {{"sizes", ir::Integers{9}}});
    check_exactly(device, draw, kSort, {x}, {{"axis", int64_t{1}}, {"descending", int64_t{1}}});
    check_exactly(device, draw, kCheck, {x, Array::scalar(true)}, {{"message", "unseen"}});
    REQUIRE_THROWS_WITH(check_exactly(device, draw, kCheck, {x, Array::scalar(false)}, {{"message", "seen"}}), "seen");
  });
}

TEST_CASE("A thread count that cannot be meant is refused", "[cpu]") {
  REQUIRE_THROWS_WITH(make_cpu_device(-1), ContainsSubstring("-1 threads"));
  REQUIRE_THROWS_AS(make_cpu_device(1'000'000), Error);
}

}  // namespace refluent::kernels::testing
