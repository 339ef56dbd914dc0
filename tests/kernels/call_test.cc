// The kernels of graph/calls.h, between guard bytes. tests/nn/test_norms.py compares them with the calls' bodies.
#include <catch2/catch_test_macros.hpp>
#include <functional>
#include <ranges>

#include "base/error.h"
#include "graph/calls.h"
#include "kernels/reference/reference.h"
#include "tests/kernels/harness.h"

namespace refluent::kernels::testing {
namespace {

using enum ir::OpKind;

struct Call {
  std::vector<Array> inputs;
  ir::Attributes attributes;

  ir::Types types() const {
    ir::Types found;
    for (const Array& input : inputs) found.push_back(ir::type_of(input));
    return found;
  }
};

auto calls_of_rows() { return ir::known_calls() | std::views::filter(std::not_fn(&ir::CallInfo::is_product)); }

Call random_call(Draw& draw, std::string_view name, DType dtype, int64_t rows, int64_t length) {
  Call call{.attributes = {{"name", std::string(name)}}};
  for (int i = name.ends_with("backward") ? 2 : 1; i > 0; --i) call.inputs.push_back(draw.array(dtype, {rows, length}));
  if (name.find("norm") == std::string_view::npos) {
    call.attributes.set("axis", 1);
    return call;
  }
  call.attributes.set("eps", Array::scalar(0.1));
  for (int i = name == "layer_norm" ? 2 : 1; i > 0; --i) call.inputs.push_back(draw.array(dtype, {length}));
  return call;
}

std::vector<Array> run_call(Device& device, Draw& draw, const Call& call) {
  return run(device, make_request(draw, kFused, call.inputs, call.attributes), call.inputs);
}

}  // namespace

TEST_CASE("Every call of rows has a kernel on each device, which treats each row by itself") {
  Draw draw(0);
  for_each_device([&](Device& device) {
    for (const ir::CallInfo& info : calls_of_rows()) {
      for (int i = 0; i < thinned(20); ++i) {
        const int64_t rows = draw.pick<int64_t>({1, 5, 70});
        const int64_t length = draw.pick<int64_t>({1, 3, 8, 17, 32, 63, 1100});
        INFO(info.name << " of " << rows << " by " << length);
        Call call = random_call(draw, info.name, draw.chance(0.7) ? DType::kFloat32 : DType::kFloat64, rows, length);
        REQUIRE(device.has_kernel({call.types(), call.attributes}));
        const std::vector<Array> results = run_call(device, draw, call);
        // A guard that was read would give a NaN.
        for (const Array& result : results) {
          const Array is_number = reference::evaluate(kEqual, std::array{result, result}, {});
          REQUIRE(std::ranges::count(is_number.values<bool>(), false) == 0);
        }
        const ir::Attributes last = {{"axis", 0}, {"step", 1}, {"sizes", ir::Integers{rows - 1, 1}}};
        for (Array& input : call.inputs) {
          if (input.rank() == 2) input = reference::evaluate(kSlice, std::array{input}, last);
        }
        require_equal(run_call(device, draw, call)[0], reference::evaluate(kSlice, std::array{results[0]}, last));
      }
    }
  });
}

TEST_CASE("A call's type rule refuses what its kernel could not read") {
  Draw draw(0);
  for (const ir::CallInfo& info : calls_of_rows()) {
    INFO(info.name);
    const Call call = random_call(draw, info.name, DType::kFloat32, 2, 3);
    const auto is_refused = [&](const ir::Types& operands, const ir::Attributes& attributes) {
      REQUIRE_THROWS_AS(ir::infer_types(kFused, {operands, attributes}), Error);
    };
    is_refused(call.types(), {{"name", std::string(info.name)}});
    is_refused(ir::Types(4, call.types()[0]), call.attributes);
    for (size_t i = 0; i < call.inputs.size(); ++i) {
      ir::Types changed = call.types();
      changed[i].dtype = DType::kInt32;
      is_refused(changed, call.attributes);
      changed = call.types();
      ++changed[i].shape.back();
      if (changed.size() > 1) is_refused(changed, call.attributes);
    }
  }
}

}  // namespace refluent::kernels::testing
