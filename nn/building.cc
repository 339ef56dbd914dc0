#include "nn/building.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "nn/arguments.h"
#include "ops/elementwise.h"
#include "ops/manipulation.h"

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
  return ir::call(arguments.front().program(), name, with_gaps, given).front();
}

Variable either(const Variable& flag, const std::function<Variable()>& if_true,
                const std::function<Variable()>& if_false) {
  const auto branch = [source = ir::Site::current()](const std::function<Variable()>& build) {
    return [&build, source] {
      const ir::Site site(source);
      return Variables{build()};
    };
  };
  return cond(flag, branch(if_true), branch(if_false)).front();
}

Variable is_training(const Program& program) { return ir::emit(program, ir::OpKind::kTraining, {}, {}); }

Variable along_axis(const Variable& vector, int axis, int rank) {
  if (!vector.valid() || axis == rank - 1) return vector;
  return expand_dims(vector, axis_range(1, rank - axis));
}

Variable as_float(const Program& program, const Size& size, DType dtype) {
  const std::optional<int64_t> known = size.known();
  return known ? ir::scalar(program, *known, dtype) : astype(size.scalar(), dtype);
}

Size count_along(const Variable& x, const ir::Integers& axes) {
  Size count = 1;
  for (const int64_t axis : axes) count = count * x.size(static_cast<int>(axis));
  return count;
}

ir::Integers axis_range(int first, int end) {
  ir::Integers axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Images::Images(const Variable& x, int spatial_axes) : unbatched(x.rank() == spatial_axes + 1) {
  require_float("the input", x);
  require_rank(
      "the input", x, spatial_axes + 1, spatial_axes + 2,
      fmt::format("[batch, channels, {0}] or [channels, {0}]", spatial_axes == 1 ? "length" : "height, width"));
  batch = unbatched ? expand_dims(x, 0) : x;
}

Variable Images::like_input(const Variable& result) const { return unbatched ? squeeze(result, 0) : result; }

ir::Attributes Window::attributes() const {
  ir::Integers padding = before;
  padding.insert(padding.end(), after.begin(), after.end());
  return {{"strides", strides}, {"dilations", dilations}, {"padding", padding}};
}

}  // namespace refluent::nn::internal
