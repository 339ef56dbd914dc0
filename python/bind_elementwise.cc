#include "ops/elementwise.h"
#include "ops/support.h"
#include "python/binding.h"

namespace refluent::python {
namespace {

struct UnaryOp {
  const char* name;
  Variable (*function)(const Input&);
  const char* doc;
};

struct BinaryOp {
  const char* name;
  Variable (*function)(const Operand&, const Operand&);
  const char* doc;
};

constexpr std::initializer_list<UnaryOp> kUnaryOps = {
    {"abs", abs, "|x|, with slope 0 at 0."},
    {"bitwise_invert", bitwise_invert, "~x, for integers or bools."},
    {"ceil", ceil, "Rounds up."},
    {"floor", floor, "Rounds down."},
    {"identity", identity, "The same elements as a new value, whose gradient is its own."},
    {"isfinite", isfinite, "Whether each element is neither infinite nor NaN."},
    {"isinf", isinf, "Whether each element is infinite."},
    {"isnan", isnan, "Whether each element is NaN."},
    {"log10", log10, "The logarithm to base 10."},
    {"log2", log2, "The logarithm to base 2."},
    {"logical_not", logical_not, "Whether each element is zero."},
    {"negative", negative, "-x."},
    {"positive", positive, "+x."},
    {"reciprocal", reciprocal, "1 / x."},
    {"relu", relu, "max(x, 0), with slope 0 at 0."},
    {"round", round, "Rounds to the nearest integer, and halves to the even one."},
    {"sign", sign, "-1, 0 or 1."},
    {"signbit", signbit, "Whether the sign bit is set, as it is in -0.0."},
    {"square", square, "x * x."},
    {"stop_gradient", stop_gradient, "The same elements, treated as a constant by every gradient."},
    {"trunc", trunc, "Rounds towards zero."},
#define REFLUENT_BIND(kind, name, description) {#name, name, description},
    REFLUENT_FLOAT_FUNCTIONS(REFLUENT_BIND)
#undef REFLUENT_BIND
};

constexpr std::initializer_list<BinaryOp> kBinaryOps = {
    {"add", add, "x1 + x2."},
    {"atan2", atan2, "The angle of the point (x2, x1)."},
    {"bitwise_and", bitwise_and, "x1 & x2, for integers or bools."},
    {"bitwise_left_shift", bitwise_left_shift, "x1 << x2."},
    {"bitwise_or", bitwise_or, "x1 | x2, for integers or bools."},
    {"bitwise_right_shift", bitwise_right_shift, "x1 >> x2."},
    {"bitwise_xor", bitwise_xor, "x1 ^ x2, for integers or bools."},
    {"copysign", copysign, "The magnitude of x1 with the sign of x2."},
    {"divide", divide, "x1 / x2, which is a float even for integers."},
    {"equal", equal, "x1 == x2."},
    {"floor_divide", floor_divide, "x1 // x2. An integer divided by zero is zero."},
    {"greater", greater, "x1 > x2."},
    {"greater_equal", greater_equal, "x1 >= x2."},
    {"hypot", hypot, "sqrt(x1**2 + x2**2) without overflow, with gradient 0 at the origin."},
    {"less", less, "x1 < x2."},
    {"less_equal", less_equal, "x1 <= x2."},
    {"logaddexp", logaddexp, "log(exp(x1) + exp(x2)) without overflow."},
    {"logical_and", logical_and, "Whether both are not zero."},
    {"logical_or", logical_or, "Whether either is not zero."},
    {"logical_xor", logical_xor, "Whether just one is not zero."},
    {"maximum", maximum, "The greater. NaN wins, and ties share the gradient equally."},
    {"minimum", minimum, "The lesser. NaN wins, and ties share the gradient equally."},
    {"multiply", multiply, "x1 * x2."},
    {"nextafter", nextafter, "The float next to x1, towards x2."},
    {"not_equal", not_equal, "x1 != x2."},
    {"pow", pow, "x1 ** x2."},
    {"remainder", remainder, "x1 % x2, which has the sign of x2."},
    {"subtract", subtract, "x1 - x2."},
};

}  // namespace

void bind_elementwise(nb::module_& module) {
  for (const UnaryOp& op : kUnaryOps) {
    define_op(module, op.name, "x", op.doc, [&op](const Variable& x) { return op.function(x); });
  }
  for (const BinaryOp& op : kBinaryOps) {
    define_op(module, op.name, "x1, x2", op.doc, [&op](const Call& call, const Operand& x1, const Operand& x2) {
      if (!x1.number || !x2.number) return op.function(x1, x2);
      return op.function(cast(call.program(), x1, promotion(call.program(), {x1, x2})), x2);
    });
  }
  define_op(module, "astype", "x, dtype",
            "Converts each element. A float becomes an integer by truncation, saturating at the limits.",
            [](const Variable& x, DType dtype) { return astype(x, dtype); });
  define_op(module, "bitcast", "x, dtype", "The same bits, read as another type of their size. No gradient passes.",
            [](const Variable& x, DType dtype) { return bitcast(x, dtype); });
  define_op(module, "forbid_gradient", "x, reason", "`x`, but a derivative through it is refused with `reason`.",
            [](const Variable& x, const std::string& reason) { return forbid_gradient(x, reason); });
  define_op(module, "check", "x, condition, message",
            "`x`, but a run that computes it fails with `message` unless all of `condition` is true.",
            [](const Variable& x, const Variable& condition, const std::string& message) {
              return check(x, condition, message);
            });
  define_op(module, "clip", "x, min=None, max=None",
            "Limits `x` to [min, max]. An element that equals a bound keeps its whole gradient.",
            [](const Variable& x, const std::optional<Operand>& min, const std::optional<Operand>& max) {
              return clip(x, {.min = min, .max = max});
            });
  define_op(module, "where", "condition, x1, x2",
            "`x1` where `condition` holds, and `x2` elsewhere.\n\n"
            "A NaN that elementwise ops make on the side that is not selected stays out of the gradient.",
            [](const Variable& condition, const Operand& x1, const Operand& x2) { return where(condition, x1, x2); });
  define_function(
      module, "result_type", "*operands: refluent.typing.Operand | numpy.typing.DTypeLike -> numpy.dtype[typing.Any]",
      "The type that arithmetic on these variables, numbers and element types gives.", [](const Argument& arguments) {
        const Program scratch({.default_dtype = arguments.call.default_dtype()});
        std::vector<Operand> operands;
        for (const nb::object& item : arguments.items("a list")) {
          const Argument operand = arguments.with(item);
          if (const std::optional<Number> number = as_number(operand)) {
            operands.emplace_back(*number);
          } else if (const Variable* variable = as_variable(item)) {
            operands.emplace_back(*variable);
          } else {
            const nb::object dtype =
                nb::isinstance(item, nb::handle(&PyType_Type)) ? item : nb::getattr(item, "dtype", item);
            operands.emplace_back(scratch.zeros({}, Converter<DType>::from(operand.with(dtype))));
          }
        }
        return to_numpy(promotion(scratch, operands).dtype);
      });
}

}  // namespace refluent::python
