#include "nn/building.h"

#include <algorithm>
#include <iterator>

#include "nn/arguments.h"
#include "ops/manipulation.h"
#include "ops/narrow.h"

namespace refluent::nn::internal {

Variable composite(const std::string& name, const Variables& arguments,
                   const std::function<Variable(const Variables&)>& body) {
  Variables given;
  std::ranges::copy_if(arguments, std::back_inserter(given), &Variable::valid);
  const auto with_gaps = [&](const Variables& inside) {
    Variables all;
    auto next = inside.begin();
    for (const Variable& argument : arguments) all.push_back(argument.valid() ? *next++ : Variable());
    return Variables{body(all)};
  };
  const auto build = [&](Variables wide) {
    // The body may ask for an argument's type.
    for (Variable& argument : wide) {
      for (const Variable& other : wide) argument = beside(argument, other);
    }
    return ir::call(arguments.front().program(), name, with_gaps, wide);
  };
  return rounded_once(given, build).front();
}

Variable is_training(const Program& program) { return ir::emit(program, ir::OpKind::kTraining, {}, {}); }

Variable as_float(const Program& program, const Size& size, DType dtype) {
  return cast(program, to_operand(size), Promotion{ir::widened(dtype), true});
}

std::string_view spatial_names(int axes) {
  if (axes == 1) return "length";
  return axes == 2 ? "height, width" : "depth, height, width";
}

Images::Images(const Variable& x, int spatial_axes) : unbatched(x.rank() == spatial_axes + 1) {
  require_float("the input", x);
  require_rank("the input", x, spatial_axes + 1, spatial_axes + 2,
               fmt::format("[batch, channels, {0}] or [channels, {0}]", spatial_names(spatial_axes)));
  batch = unbatched ? expand_dims(x, 0) : x;
}

Variable Images::like_input(const Variable& result) const { return unbatched ? squeeze(result, 0) : result; }

}  // namespace refluent::nn::internal
