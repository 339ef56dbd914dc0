// Creation, manipulation, indexing and random arrays.
#include "ops/ops.h"
#include "python/binding.h"

namespace refluent::python {
namespace {

using OptionalType = std::optional<DType>;

/// One array in place of the list is a mistake, which would otherwise pass for a list of one.
Variables to_arrays(const Argument& arrays) {
  if (!arrays.is_sequence() || nb::hasattr(arrays.value, "__array__")) arrays.refuse("a list of arrays");
  return Converter<Variables>::from(arrays);
}

/// As in NumPy: one width, one pair, or a pair for each axis.
std::vector<PadWidth> to_widths(const Argument& widths) {
  const auto pair = [](const Argument& item) {
    const Sizes sizes = Converter<Sizes>::from(item);
    if (sizes.empty() || sizes.size() > 2) item.refuse("a width, a pair of them, or a pair for each axis");
    return PadWidth{sizes.front(), sizes.back()};
  };
  if (!widths.is_sequence()) return {pair(widths)};
  const std::vector<nb::object> items = widths.items("widths");
  if (!items.empty() && !widths.with(items.front()).is_sequence()) return {pair(widths.with(nb::cast(items)))};
  std::vector<PadWidth> pairs;
  for (const nb::object& item : items) pairs.push_back(pair(widths.with(item)));
  return pairs;
}

void bind_creation(nb::module_& module) {
  define_op(
      module, "asarray", "obj: refluent.typing.Operand, dtype=None",
      "A constant with a copy of these elements. Without `dtype`, Python's floats have no type until they meet one.",
      [](const Argument& object, OptionalType dtype) {
        const Variable* x = as_variable(object.value);
        if (x == nullptr) return to_variable(object, dtype);
        return dtype ? astype(*x, *dtype) : identity(*x);
      });
  define_op(module, "full", "shape, fill_value, dtype=None",
            "An array filled with a number, or with a variable that broadcasts.",
            [](const Call& call, const Sizes& shape, const Operand& value, OptionalType dtype) {
              return full(call.program(), shape, value, dtype);
            });
  define_op(module, "full_like", "x, fill_value, dtype=None", "`full`, with the shape of `x` and by default its type.",
            [](const Variable& x, const Operand& value, OptionalType dtype) { return full_like(x, value, dtype); });

  const auto define_filled = [&](const char* name,
                                 Variable (*function)(const Program&, const Sizes&, OptionalType, Location),
                                 const char* doc) {
    define_op(module, name, "shape, dtype=None", doc,
              [function](const Call& call, const Sizes& shape, OptionalType dtype) {
                return function(call.program(), shape, dtype, {});
              });
  };
  define_filled("zeros", zeros, "An array of zeros.");
  define_filled("ones", ones, "An array of ones.");
  define_filled("empty", empty, "An array of zeros: a value never changes, so none is left unset.");
  const auto define_like = [&](const char* name, Variable (*function)(const Input&, OptionalType), const char* doc) {
    define_op(module, name, "x, dtype=None", doc,
              [function](const Variable& x, OptionalType dtype) { return function(x, dtype); });
  };
  define_like("zeros_like", zeros_like, "Zeros, with the shape of `x` and by default its type.");
  define_like("ones_like", ones_like, "Ones, with the shape of `x` and by default its type.");
  define_like("empty_like", empty_like, "The same as `zeros_like`.");

  define_op(module, "arange", "start, stop=None, step=1, dtype=None",
            "start, start + step and so on, up to but without `stop`. `arange(n)` starts at 0.",
            [](const Call& call, const Operand& start, const std::optional<Operand>& stop, const Operand& step,
               OptionalType dtype) {
              return arange(call.program(), stop ? start : 0, stop.value_or(start), {.step = step, .dtype = dtype});
            });
  define_op(module, "linspace", "start, stop, num, *, dtype=None, endpoint=True", "`num` evenly spaced floats.",
            [](const Call& call, const Operand& start, const Operand& stop, const Size& count, OptionalType dtype,
               bool endpoint) {
              return linspace(call.program(), start, stop, count, {.dtype = dtype, .endpoint = endpoint});
            });
  define_op(module, "eye", "n_rows, n_cols=None, k=0, dtype=None",
            "A matrix with ones on diagonal `k`. Those above the main one are positive.",
            [](const Call& call, const Size& rows, const std::optional<Size>& columns, const Size& k,
               OptionalType dtype) { return eye(call.program(), rows, {.columns = columns, .k = k, .dtype = dtype}); });
  define_op(module, "tril", "x, k=0", "Each matrix in the last two axes, with zeros above diagonal `k`.",
            [](const Variable& x, const Size& k) { return tril(x, k); });
  define_op(module, "triu", "x, k=0", "Each matrix in the last two axes, with zeros below diagonal `k`.",
            [](const Variable& x, const Size& k) { return triu(x, k); });
  define_op(module, "meshgrid", "*arrays: refluent.typing.Operand, indexing: typing.Literal['xy', 'ij'] = 'xy'",
            "For each vector, a grid that repeats it along the others' axes. 'xy' swaps the first two axes.",
            [](const Variables& vectors, const Argument& indexing) {
              return meshgrid(vectors, static_cast<GridIndexing>(choose(indexing, {"xy", "ij"})));
            });
}

void bind_manipulation(nb::module_& module) {
  define_op(module, "shape", "x", "The sizes of `x` as an int64 vector. `shape(x)[i]` serves wherever a size does.",
            [](const Variable& x) { return shape(x); });
  define_op(module, "reshape", "x, shape",
            "The same elements in row-major order. One size may be -1, for whatever is left.",
            [](const Variable& x, const Sizes& shape) { return reshape(x, shape); });
  define_op(module, "broadcast_to", "x, shape", "Repeats `x` along new leading axes, and along its axes of size 1.",
            [](const Variable& x, const Sizes& shape) { return broadcast_to(x, shape); });
  define_op(module, "broadcast_arrays", "*arrays: refluent.typing.Operand",
            "Each array, broadcast to the shape of them all.",
            [](const Variables& arrays) { return broadcast_arrays(arrays); });
  define_op(module, "expand_dims", "x, axis=0", "Adds axes of size 1, at these places in the result.",
            [](const Variable& x, const Axes& axis) { return expand_dims(x, axis); });
  define_op(module, "squeeze", "x, axis=None", "Removes axes of size 1: by default, all that are known to have it.",
            [](const Variable& x, const Axes& axis) { return squeeze(x, axis); });
  define_op(module, "permute_dims", "x, axes", "Axis i of the result is axis `axes[i]` of `x`.",
            [](const Variable& x, const std::vector<int64_t>& axes) { return permute_dims(x, axes); });
  define_op(module, "moveaxis", "x, source, destination", "Moves some axes, and keeps the order of the rest.",
            [](const Variable& x, const std::vector<int64_t>& from, const std::vector<int64_t>& to) {
              return moveaxis(x, from, to);
            });
  define_op(module, "concat", "arrays: collections.abc.Iterable[refluent.typing.Operand], axis=0",
            "Joins arrays along an axis that they have. With None it flattens them first.",
            [](const Argument& arrays, std::optional<int> axis) { return concat(to_arrays(arrays), axis); });
  define_op(module, "stack", "arrays: collections.abc.Iterable[refluent.typing.Operand], axis=0",
            "Joins arrays of one shape along a new axis.",
            [](const Argument& arrays, int axis) { return stack(to_arrays(arrays), axis); });
  define_op(module, "unstack", "x, axis=0 -> tuple[refluent.Variable, ...]",
            "The slices along an axis, whose size must be known.",
            [](const Variable& x, int axis) { return nb::tuple(nb::cast(unstack(x, axis))); });
  define_op(module, "split", "x, sections, axis=0", "Cuts an axis into `sections` equal parts.",
            [](const Variable& x, int64_t sections, int axis) { return split(x, sections, axis); });
  define_op(module, "flip", "x, axis=None", "Reverses the order of the elements along some axes, or all.",
            [](const Variable& x, const Axes& axis) { return flip(x, axis); });
  define_op(module, "roll", "x, shift, axis=None",
            "Shifts elements along axes, or along the flattened array, wrapping around.",
            [](const Variable& x, const Sizes& shift, const Axes& axis) { return roll(x, shift, axis); });
  define_op(
      module, "repeat", "x, repeats, axis=None", "Repeats each element along an axis, or along the flattened array.",
      [](const Variable& x, const Operand& repeats, std::optional<int> axis) { return repeat(x, repeats, axis); });
  define_op(module, "tile", "x, repetitions", "Repeats the whole array along its last axes.",
            [](const Variable& x, const Sizes& repetitions) { return tile(x, repetitions); });
  define_op(module, "pad",
            "x, pad_width: refluent.typing.Sizes | collections.abc.Sequence[refluent.typing.Sizes], "
            "mode: typing.Literal['constant', 'reflect', 'edge', 'wrap'] = 'constant', constant_values=0",
            "Extends each axis, as in NumPy: by one width, a (before, after) pair, or a pair for each axis.",
            [](const Variable& x, const Argument& widths, const Argument& mode, const Operand& value) {
              const auto chosen = static_cast<PadMode>(choose(mode, {"constant", "reflect", "edge", "wrap"}));
              return pad(x, to_widths(widths), {.mode = chosen, .value = value});
            });
}

void bind_indexing(nb::module_& module) {
  define_op(module, "take", "x, indices, axis=None",
            "The slices at `indices` along an axis, or the elements of the flattened array.",
            [](const Variable& x, const Variable& indices, std::optional<int> axis) { return take(x, indices, axis); });
  define_op(module, "take_along_axis", "x, indices, axis=-1",
            "For each of `indices`, the element with that index along `axis` and the same along the others.",
            [](const Variable& x, const Variable& indices, int axis) { return take_along_axis(x, indices, axis); });
  define_op(module, "scatter_add", "x, indices, updates, axis=0",
            "`x`, with each update added to the element that `take_along_axis(x, indices, axis)` reads for it.",
            [](const Variable& x, const Variable& indices, const Operand& updates, int axis) {
              return scatter_add(x, indices, updates, axis);
            });
}

void bind_random(const nb::module_& module) {
  define_op(module, "uniform", "shape, low=0.0, high=1.0, dtype=None", "Floats spread evenly over [low, high).",
            [](const Call& call, const Sizes& shape, const Operand& low, const Operand& high, OptionalType dtype) {
              return random::uniform(call.program(), shape, {.low = low, .high = high, .dtype = dtype});
            });
  define_op(module, "normal", "shape, mean=0.0, std=1.0, dtype=None", "Floats from a normal distribution.",
            [](const Call& call, const Sizes& shape, const Operand& mean, const Operand& std, OptionalType dtype) {
              return random::normal(call.program(), shape, {.mean = mean, .std = std, .dtype = dtype});
            });
  define_op(module, "threefry", "key, counter",
            "The generator Threefry-2x32, on integers of 64 bits that each hold two words, the first in the high half.",
            [](const Variable& key, const Variable& counter) { return random::threefry(key, counter); });
  define_op(module, "integers", "shape, low, high=None, dtype='int64'",
            "Integers spread evenly over [low, high), or over [0, low) if there is no `high`.",
            [](const Call& call, const Sizes& shape, const Operand& low, const std::optional<Operand>& high,
               OptionalType dtype) {
              return random::integers(
                  call.program(), shape,
                  {.low = high ? low : 0, .high = high.value_or(low), .dtype = dtype.value_or(DType::kInt64)});
            });
}

}  // namespace

void bind_arrays(nb::module_& module) {
  bind_creation(module);
  bind_manipulation(module);
  bind_indexing(module);
  bind_random(module.def_submodule("random", "Random arrays, drawn anew in each run and in each step of a loop."));
}

}  // namespace refluent::python
