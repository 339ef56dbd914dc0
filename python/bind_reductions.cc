// Reductions, searching, sorting and products.
#include "ops/ops.h"
#include "python/binding.h"

namespace refluent::python {
namespace {

template <typename Options>
using Op = Variable (*)(const Input&, const Options&);

void bind_statistics(nb::module_& module) {
  const auto define_reduction = [&](const char* name, Op<ReduceOptions> op, const char* doc) {
    define_op(module, name, "x, axis=None, keepdims=False", doc,
              [op](const Variable& x, const Axes& axis, bool keepdims) {
                return op(x, {.axis = axis, .keepdims = keepdims});
              });
  };
  define_reduction("max", max, "The greatest element. NaN wins, and ties share the gradient equally.");
  define_reduction("min", min, "The least element. NaN wins, and ties share the gradient equally.");
  define_reduction("mean", mean, "The arithmetic mean.");
  define_reduction("all", all, "Whether no element is zero.");
  define_reduction("any", any, "Whether some element is not zero.");
  define_reduction("count_nonzero", count_nonzero, "How many elements are not zero.");

  const auto define_total = [&](const char* name, Op<SumOptions> op, const char* doc) {
    define_op(module, name, "x, axis=None, keepdims=False, *, dtype=None", doc,
              [op](const Variable& x, const Axes& axis, bool keepdims, std::optional<DType> dtype) {
                return op(x, {.axis = axis, .keepdims = keepdims, .dtype = dtype});
              });
  };
  define_total("sum", sum, "The sum: by default int64 for integers and bools.");
  define_total("prod", prod, "The product: by default int64 for integers and bools.");

  const auto define_spread = [&](const char* name, Op<VarianceOptions> op, const char* doc) {
    define_op(module, name, "x, axis=None, *, correction=0.0, keepdims=False", doc,
              [op](const Variable& x, const Axes& axis, double correction, bool keepdims) {
                return op(x, {.axis = axis, .keepdims = keepdims, .correction = correction});
              });
  };
  define_spread("var", var, "The variance. Its divisor is the number of elements less `correction`.");
  define_spread("std", std, "The square root of `var`, with gradient 0 where it is 0.");

  const auto define_cumulative = [&](const char* name, Op<CumulativeOptions> op, const char* doc) {
    define_op(module, name, "x, axis=None, *, dtype=None, include_initial=False", doc,
              [op](const Variable& x, std::optional<int> axis, std::optional<DType> dtype, bool include_initial) {
                return op(x, {.axis = axis, .dtype = dtype, .include_initial = include_initial});
              });
  };
  define_cumulative("cumulative_sum", cumulative_sum, "Running sums. `include_initial` starts them with 0.");
  define_cumulative("cumulative_prod", cumulative_prod, "Running products. `include_initial` starts them with 1.");

  define_op(module, "diff", "x, *, axis=-1, n=1, prepend=None, append=None",
            "Each element less the one before it, `n` times over.",
            [](const Variable& x, int axis, int n, const std::optional<Operand>& prepend,
               const std::optional<Operand>& append) {
              return diff(x, {.axis = axis, .n = n, .prepend = prepend, .append = append});
            });
}

void bind_searching(nb::module_& module) {
  const auto define_search = [&](const char* name, Op<ArgOptions> op, const char* doc) {
    define_op(module, name, "x, axis=None, keepdims=False", doc,
              [op](const Variable& x, std::optional<int> axis, bool keepdims) {
                return op(x, {.axis = axis, .keepdims = keepdims});
              });
  };
  define_search("argmax", argmax, "The index of the first NaN, or else of the first greatest element.");
  define_search("argmin", argmin, "The index of the first NaN, or else of the first least element.");

  const auto define_sort = [&](const char* name, Op<SortOptions> op, const char* doc) {
    define_op(module, name, "x, axis=-1, *, descending=False, stable=True", doc,
              [op](const Variable& x, int axis, bool descending, bool /*stable*/) {
                return op(x, {.axis = axis, .descending = descending});
              });
  };
  define_sort("sort", sort, "The sorted elements. It is always stable, and NaN is the greatest.");
  define_sort("argsort", argsort, "The indices that sort the elements. It is always stable, and NaN is the greatest.");

  define_op(module, "nonzero", "x -> tuple[refluent.Variable, ...]",
            "For each axis, the indices of the elements that are not zero.",
            [](const Variable& x) { return nb::tuple(nb::cast(nonzero(x))); });
  define_op(
      module, "searchsorted", "x1, x2, side: typing.Literal['left', 'right'] = 'left', sorter=None",
      "For each of `x2`, where to insert it into the ascending vector `x1` to keep the order.",
      [](const Variable& sorted, const Operand& values, const Argument& side, const std::optional<Variable>& sorter) {
        return searchsorted(sorted, values,
                            {.side = static_cast<Side>(choose(side, {"left", "right"})), .sorter = sorter});
      });
  define_op(module, "interp", "x, xp, fp, left=None, right=None",
            "The broken line through the points (`xp`, `fp`), at each of `x`. `xp` must ascend.\n\n"
            "Before the first point and after the last it is `left` and `right`, by default those points' values.",
            [](const Operand& x, const Variable& xp, const Variable& fp, const std::optional<Operand>& left,
               const std::optional<Operand>& right) { return interp(x, xp, fp, {.left = left, .right = right}); });
  define_op(module, "top_k", "x, k, axis=-1, largest=True",
            "The `k` largest or smallest elements along an axis, in order, and their indices.",
            [](const Variable& x, const Size& k, int axis, bool largest) {
              const TopK top = top_k(x, k, {.axis = axis, .largest = largest});
              return std::pair(top.values, top.indices);
            });
}

void bind_sets(nb::module_& module) {
  define_op(module, "unique_values", "x", "The distinct elements, ascending. Each NaN is distinct.",
            [](const Variable& x) { return unique_all(x).values; });
  define_op(module, "unique_counts", "x -> refluent.typing.UniqueCountsResult",
            "`unique_values`, and how often each occurs.", [](const Variable& x) {
              const Unique found = unique_all(x);
              return named_tuple("UniqueCountsResult", {found.values, found.counts});
            });
  define_op(module, "unique_inverse", "x -> refluent.typing.UniqueInverseResult",
            "`unique_values`, and the place of each element among them.", [](const Variable& x) {
              const Unique found = unique_all(x);
              return named_tuple("UniqueInverseResult", {found.values, found.inverse_indices});
            });
  define_op(module, "unique_all", "x -> refluent.typing.UniqueAllResult",
            "`unique_values`, where each first occurs, the place of each element among them, and their counts.",
            [](const Variable& x) {
              const auto [values, indices, inverse, counts] = unique_all(x);
              return named_tuple("UniqueAllResult", {values, indices, inverse, counts});
            });
}

}  // namespace

void bind_reductions(nb::module_& module) {
  bind_statistics(module);
  bind_searching(module);
  bind_sets(module);
}

}  // namespace refluent::python
