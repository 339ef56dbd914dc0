#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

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
  const std::vector<Array> actual = run(device, make_request(draw, kind, inputs, attributes), inputs);
  const std::vector<Array> expected = reference::evaluate_all(kind, inputs, attributes);
  for (size_t i = 0; i < expected.size(); ++i) require_equal(actual[i], expected[i]);
}

/// Float32 tenths, whose sum in float32 goes wrong sooner than that of random terms.
Array tenths(const Shape& shape) {
  return reference::evaluate(kBroadcastTo, std::array{Array::scalar(0.1F)}, {{"sizes", shape}});
}

/// Each element of the result must be within 2e-5 of `total`, relatively.
void check_total(Device& device, const Request& request, const std::vector<Array>& inputs, double total) {
  const Array totals = run(device, request, inputs)[0].astype(DType::kFloat64);
  for (const double found : totals.values<double>()) REQUIRE(std::abs(found - total) <= 2e-5 * total);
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
  const Array y = draw.array(x.dtype(), forward.output().shape);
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

TEST_CASE("Convolutions by Winograd's method agree with the reference", "[cpu]") {
  for_each_seed(3, [](Device& device, Draw& draw) {
    const DType dtype = draw.chance(0.7) ? DType::kFloat32 : DType::kFloat64;
    const auto [inputs, outputs] = draw.pick<std::pair<int64_t, int64_t>>({{32, 32}, {17, 67}, {70, 16}});
    ir::Integers padding(4);
    for (int64_t& side : padding) side = draw.integer(0, 3);
    const int64_t stride = draw.integer(1, 2);
    const ir::Attributes attributes = {
        {"strides", ir::Integers(2, stride)}, {"dilations", ir::Integers{1, 1}}, {"padding", padding}, {"groups", 1}};
    const Shape shape = {3, inputs, (11 * stride) + draw.integer(0, 2), (12 * stride) + draw.integer(0, 2)};
    check_convolutions(device, draw, draw.array(dtype, shape),
                       draw.array(dtype, {outputs, inputs, 2 + stride, 2 + stride}), attributes);
  });
}

TEST_CASE("Convolutions whose filters outweigh their images agree with the reference", "[cpu]") {
  const auto attributes = [](int64_t stride, int64_t padding) {
    return ir::Attributes{{"strides", ir::Integers(2, stride)},
                          {"dilations", ir::Integers{1, 1}},
                          {"padding", ir::Integers(4, padding)},
                          {"groups", 1}};
  };
  for_each_seed(2, [&](Device& device, Draw& draw) {
    const DType dtype = float_type(draw);
    check_convolutions(device, draw, draw.array(dtype, {2, 41, 5, 4}), draw.array(dtype, {70, 41, 3, 2}),
                       attributes(draw.integer(1, 2), draw.integer(0, 2)));
    check_convolutions(device, draw, draw.array(dtype, {2, 67, 5, 4}), draw.array(dtype, {9, 67, 1, 1}),
                       attributes(draw.integer(1, 2), draw.integer(0, 1)));
  });
  for_each_seed(1, [&](Device& device, Draw& draw) {
    check_convolutions(device, draw, draw.array(DType::kFloat32, {1, 65, 16, 16}),
                       draw.array(DType::kFloat32, {66, 65, 3, 3}), attributes(1, 1));
  });
}

TEST_CASE("Depthwise convolutions agree with the reference") {
  for_each_seed(12, [](Device& device, Draw& draw) {
    auto [input, extent, attributes] = random_geometry(draw, true);
    const int64_t groups = draw.pick<int64_t>({8, 27, 123});
    attributes.set("groups", groups);
    const DType dtype = float_type(draw);
    check_convolutions(device, draw, draw.array(dtype, joined({2, groups}, input)),
                       draw.array(dtype, joined({groups, 1}, extent)), attributes);
  });
  for_each_seed(1, [](Device& device, Draw& draw) {
    const ir::Attributes attributes = {{"strides", ir::Integers{1, 1}},
                                       {"dilations", ir::Integers{2, 1}},
                                       {"padding", ir::Integers{2, 1, 2, 1}},
                                       {"groups", 40}};
    check_convolutions(device, draw, draw.array(DType::kFloat32, {1, 40, 45, 40}),
                       draw.array(DType::kFloat32, {40, 1, 3, 3}), attributes);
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

TEST_CASE("Factorisations stay within their memory, and agree with the reference") {
  for_each_seed(10, [](Device& device, Draw& draw) {
    const auto size = [&] { return draw.pick<int64_t>({1, 2, 5, 11, 34}); };
    const int64_t members = draw.integer(1, 3);
    const int64_t rows = size();
    const Array a = draw.array(DType::kFloat64, {members, rows, size()});
    const Array square = draw.array(DType::kFloat64, {members, rows, rows});
    const auto check = [&](ir::OpKind kind, const std::vector<Array>& inputs, const ir::Attributes& attributes) {
      INFO(ir::info(kind).name << " of " << to_string(inputs[0].shape()));
      const Array first = run(device, make_request(draw, kind, inputs, attributes), inputs)[0];
      const Array bound = reference::evaluate(kBroadcastTo, std::array{Array::scalar(1e4)}, {{"sizes", first.shape()}});
      require_close(first, reference::evaluate_all(kind, inputs, attributes)[0], bound);
    };
    check(kLu, {a}, {});
    const std::vector<Array> factors = reference::evaluate_all(kLu, std::array{square}, {});
    for (const int64_t flag : {0, 1}) {
      check(kQr, {a}, {{"complete", flag}});
      check(kEigh, {square}, {{"values_only", flag}});
      check(kSvd, {a}, {{"values_only", 0}, {"complete", flag}});
      check(kSolve, {square, factors[0], factors[1], a}, {{"transpose", flag}});
    }
    check(kSvd, {a}, {{"values_only", 1}, {"complete", 0}});
  });
}

TEST_CASE("The places of windows' maxima agree with the reference") {
  for_each_seed(60, [](Device& device, Draw& draw) {
    auto [input, extent, attributes] = random_geometry(draw, true);
    attributes.set("extent", extent);
    const Array x = draw.array(draw.chance(0.1) ? DType::kInt32 : float_type(draw), joined({2, 19}, input), 0.3);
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
    const int64_t size = draw.chance(0.8) ? draw.integer(1, 12) : draw.integer(50, 900);
    const Array table = draw.array(draw.chance(0.3) ? kDTypes[draw.integer(0, 4)] : DType::kFloat32,
                                   joined(joined(before, {size}), sizes(1)));
    const Array indices = draw.indices(joined(batch, sizes(2)), size);
    ir::Attributes attributes = {{"axis", std::ssize(before)}, {"batch", std::ssize(batch)}};
    check_exactly(device, draw, kGather, {table, indices}, attributes);
    if (table.dtype() == DType::kBool) return;
    const Array updates =
        draw.array(table.dtype(), make_request(draw, kGather, {table, indices}, attributes).output().shape);
    check_exactly(device, draw, kAddAt, {table, updates, indices}, attributes);
    attributes.set("sizes", ir::Integers{size});
    check_sum_of_terms(device, make_request(draw, kScatterAdd, {updates, indices}, attributes), {updates, indices});
  });
}

TEST_CASE("Gathers and scatters with places for each channel agree with the reference") {
  for_each_seed(20, [](Device& device, Draw& draw) {
    const Array images = draw.array(float_type(draw), {2, 19, 12});
    const Array indices = draw.indices({2, 19, 3, 5}, 12);
    ir::Attributes attributes = {{"axis", 2}, {"batch", 2}};
    check_exactly(device, draw, kGather, {images, indices}, attributes);
    attributes.set("sizes", ir::Integers{12});
    const std::vector inputs = {draw.array(images.dtype(), indices.shape()), indices};
    Request request = make_request(draw, kScatterAdd, inputs, attributes);
    request.inputs[1].strides = {19 * 15, 1, 19 * 5, 19};
    check_sum_of_terms(device, request, inputs);
  });
}

TEST_CASE("Of the rows that are set at one index, the last wins") {
  for_each_seed(30, [](Device& device, Draw& draw) {
    const DType dtype = kDTypes[draw.integer(0, 4)];
    const Shape row = draw.pick<Shape>({{}, {0}, {3}, {2, 9}});
    const int64_t size = draw.integer(1, 40);
    const int64_t picks = draw.pick<int64_t>({0, 1, 5, 200});
    check_exactly(device, draw, kSetAt,
                  {draw.array(dtype, joined({size}, row)), draw.array(dtype, joined({picks}, row), 0.1),
                   draw.indices({picks}, size)},
                  {});
  });
}

TEST_CASE("An update needs no memory in proportion to its base") {
  for_each_device([](Device& device) {
    const Layout base{DType::kFloat32, {int64_t{1} << 28U, 4}, {4, 1}};
    Request request{.inputs = {base, {DType::kFloat32, {100, 4}, {4, 1}}, {DType::kInt64, {100}, {1}}},
                    .outputs = {base}};
    request.kind = kSetAt;
    REQUIRE(device.compile(request).scratch_bytes < 10'000);
    request.kind = kAddAt;
    request.attributes = {{"axis", 0}, {"batch", 0}};
    REQUIRE(device.compile(request).scratch_bytes < 10'000);
  });
}

TEST_CASE("Long scatters keep their digits") {
  for_each_seed(1, [](Device& device, Draw& draw) {
    constexpr int64_t kPicks = 20'000;
    for (const int64_t width : {1, 9}) {
      const std::vector inputs = {tenths({1, width}), tenths({kPicks, width}), Array::zeros(DType::kInt64, {kPicks})};
      ir::Attributes attributes = {{"axis", 0}, {"batch", 0}};
      check_total(device, make_request(draw, kAddAt, inputs, attributes), inputs, 0.1 * (kPicks + 1));
      attributes.set("sizes", ir::Integers{1});
      const std::vector without_base(inputs.begin() + 1, inputs.end());
      check_total(device, make_request(draw, kScatterAdd, without_base, attributes), without_base, 0.1 * kPicks);
    }
  });
}

TEST_CASE("Deep products keep their digits") {
  constexpr int64_t kDepth = 600'001;
  const std::vector<std::vector<Array>> cases = {{tenths({1, kDepth}), tenths({kDepth, 1})},
                                                 {tenths({3, kDepth}), tenths({kDepth, 3})}};
  for_each_seed(1, [&](Device& device, Draw& draw) {
    for (const std::vector<Array>& inputs : cases) {
      Request request = make_request(draw, kMatmul, inputs, {});
      for (Layout& input : request.inputs) input.strides = dense_strides(input.shape);
      check_total(device, request, inputs, 0.01 * kDepth);
    }
  });
}

TEST_CASE("Products and filters' gradients that are summed in pieces agree with the reference") {
  for_each_seed(1, [](Device& device, Draw& draw) {
    const std::vector factors = {draw.array(DType::kFloat32, {2, 2, 100'003}),
                                 draw.array(DType::kFloat32, {1, 100'003, 3})};
    check_sum_of_terms(device, make_request(draw, kMatmul, factors, {}), factors);
    const std::vector images = {draw.array(DType::kFloat32, {7, 2, 101, 101}),
                                draw.array(DType::kFloat32, {7, 2, 100, 100})};
    const ir::Attributes attributes = {{"strides", ir::Integers{1, 1}},
                                       {"dilations", ir::Integers{1, 1}},
                                       {"padding", ir::Integers(4, 0)},
                                       {"groups", 2},
                                       {"sizes", ir::Integers{2, 2}}};
    check_sum_of_terms(device, make_request(draw, kConvFilterGradient, images, attributes), images);
  });
}

TEST_CASE("A failure has its kind, and on a stream its source") {
  for_each_seed(1, [](Device& device, Draw& draw) {
    const auto require_failure = [&](ErrorKind expected, ir::OpKind kind, const std::vector<Array>& inputs,
                                     const ir::Attributes& attributes, const std::string& message) {
      Request request = make_request(draw, kind, inputs, attributes);
      request.source = std::make_shared<const ir::Source>("caller");
      try {
        run(device, request, inputs);
        FAIL("it ran");
      } catch (const Error& error) {
        REQUIRE(error.kind() == expected);
        REQUIRE(error.message() == message);
        if (device.stream() != nullptr) REQUIRE(error.source() == request.source);
      }
    };
    const Array x = tenths({2});
    require_failure(ErrorKind::kCheck, kCheck, {x, Array::scalar(false)}, {{"message", "seen"}}, "seen");
    const std::vector inputs = {x, x, Array::of<int64_t>({-3, 2})};
    require_failure(ErrorKind::kIndex, kSetAt, inputs, {}, index_out_of_range(-3, 2));
    require_failure(ErrorKind::kIndex, kAddAt, inputs, {{"axis", 0}, {"batch", 0}}, index_out_of_range(-3, 2));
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
  });
}

TEST_CASE("A thread count that cannot be meant is refused", "[cpu]") {
  REQUIRE_THROWS_WITH(make_cpu_device(-1), ContainsSubstring("-1 threads"));
  REQUIRE_THROWS_AS(make_cpu_device(1'000'000), Error);
}

}  // namespace refluent::kernels::testing
