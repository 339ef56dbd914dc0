// The elementwise steps of the tile interpreter.
#include <utility>

#include "kernels/cpu/regions/tile.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/regions/tile_arithmetic.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/regions/vector_math-inl.h"
#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace refluent::kernels::cpu::HWY_NAMESPACE {
namespace {

using enum ir::OpKind;
using Byte = uint8_t;  // A bool, which is 0 or 1.

/// The step that applies `Op` to operands of types `In`, with as many lanes as a vector of `Lane` has.
template <typename Op, typename Lane, typename Out, typename... In>
struct Map {
  static void run(const TileStep& step, const Tile& tile) { loop(step, tile, std::index_sequence_for<In...>()); }

  template <typename T>
  using Like = hn::Rebind<T, Tag<Lane>>;

  template <size_t... kPlaces>
  static HWY_INLINE void loop(const TileStep& step, const Tile& tile, std::index_sequence<kPlaces...> /*places*/) {
    constexpr int64_t kWidth = kLanes<Lane>;
    const int64_t count = tile.extents[step.form].count;
    Out* const out = step.result.at<Out>(tile);
    const void* const in[] = {step.operands[kPlaces].template at<In>(tile)...};
    const int64_t masks[] = {sizeof...(In) == 1 ? -1 : step.operands[kPlaces].index_mask...};
    const auto compute = [&](int64_t i, int64_t ahead) HWY_ATTR __attribute__((always_inline)) {
      return Op()(hn::LoadU(Like<In>(), static_cast<const In*>(in[kPlaces]) + (i & masks[kPlaces]) + ahead)...);
    };
    int64_t i = 0;
    for (; i + (4 * kWidth) <= count; i += 4 * kWidth) {
      const auto first = compute(i, 0);
      const auto second = compute(i, kWidth);
      const auto third = compute(i, 2 * kWidth);
      const auto fourth = compute(i, 3 * kWidth);
      hn::StoreU(first, Like<Out>(), out + i);
      hn::StoreU(second, Like<Out>(), out + i + kWidth);
      hn::StoreU(third, Like<Out>(), out + i + (2 * kWidth));
      hn::StoreU(fourth, Like<Out>(), out + i + (3 * kWidth));
    }
    for (; i + kWidth <= count; i += kWidth) hn::StoreU(compute(i, 0), Like<Out>(), out + i);
    if (i < count) finish(count - i, out + i, static_cast<const In*>(in[kPlaces]) + (i & masks[kPlaces])...);
  }

  // Apart from `loop`, which then needs no stack frame.
  static HWY_NOINLINE void finish(int64_t count, Out* out, const In*... in) {
    store_part(Op()(load_part(Like<In>(), in, count)...), Like<Out>(), out, count);
  }
};

template <typename T, typename Op>
TileStep::Function unary(Op /*op*/) {
  return Map<Op, T, T, T>::run;
}

template <typename T, typename Op>
TileStep::Function binary(Op /*op*/) {
  return Map<Op, T, T, T, T>::run;
}

// A function object for an overloaded function, which cannot itself be a template argument.
#define REFLUENT_LIFT(function) [](auto... operands) HWY_ATTR { return function(operands...); }

using Subtract = decltype(REFLUENT_LIFT(hn::Sub));
using Multiply = decltype(REFLUENT_LIFT(hn::Mul));

/// Calls `function` with the function object of a comparison. Gives null for any other op.
template <typename Function>
TileStep::Function with_comparison(ir::OpKind kind, Function function) {
  if (kind == kEqual) return function(REFLUENT_LIFT(hn::Eq));
  if (kind == kLess) return function(REFLUENT_LIFT(hn::Lt));
  if (kind == kLessEqual) return function(REFLUENT_LIFT(hn::Le));
  // Highway's own inequality is false at NaN on some processors.
  if (kind == kNotEqual) return function([](auto a, auto b) HWY_ATTR { return hn::Not(hn::Eq(a, b)); });
  return nullptr;
}

template <typename Function>
TileStep::Function with_arithmetic(ir::OpKind kind, Function function) {
  if (kind == kAdd) return function(Add());
  if (kind == kSubtract) return function(Subtract());
  if (kind == kMultiply) return function(Multiply());
  return nullptr;
}

template <typename T>
HWY_INLINE auto to_mask(hn::Vec<hn::Rebind<Byte, Tag<T>>> bools) {
  const hn::RebindToUnsigned<Tag<T>> words;
  return hn::RebindMask(Tag<T>(), hn::Eq(hn::PromoteTo(words, bools), hn::Set(words, 1)));
}

template <typename T, typename Comparison>
struct Compare {
  HWY_INLINE auto operator()(hn::Vec<Tag<T>> a, hn::Vec<Tag<T>> b) const {
    const hn::RebindToUnsigned<Tag<T>> words;
    const auto ones = hn::IfThenElseZero(hn::RebindMask(words, Comparison()(a, b)), hn::Set(words, 1));
    return hn::TruncateTo(hn::Rebind<Byte, Tag<T>>(), ones);
  }
};

template <typename V>
HWY_INLINE V relu(V x) {
  return hn::IfThenZeroElse(hn::Le(x, hn::Zero(hn::DFromV<V>())), x);
}

template <typename V>
HWY_INLINE V sign(V x) {
  const hn::DFromV<V> d;
  return hn::IfThenElse(hn::Gt(hn::Abs(x), hn::Zero(d)), hn::CopySign(hn::Set(d, 1), x), hn::Abs(x));
}

template <typename T>
TileStep::Function float_op(ir::OpKind kind) {
  const auto where = [](auto flags, auto a, auto b) HWY_ATTR { return hn::IfThenElse(to_mask<T>(flags), a, b); };
  // clang-format off
  switch (kind) {
    case kNegative: return unary<T>(REFLUENT_LIFT(hn::Neg));
    case kAbs: return unary<T>(REFLUENT_LIFT(hn::Abs));
    case kRelu: return unary<T>(REFLUENT_LIFT(relu));
    case kSqrt: return unary<T>(REFLUENT_LIFT(hn::Sqrt));
    case kAdd: return binary<T>(Add());
    case kSubtract: return binary<T>(Subtract());
    case kMultiply: return binary<T>(Multiply());
    case kDivide: return binary<T>(REFLUENT_LIFT(hn::Div));
    case kMaximum: return binary<T>(Maximum());
    case kMinimum: return binary<T>(Minimum());
    case kWhere: return Map<decltype(where), T, T, Byte, T, T>::run;
    default: return with_comparison(kind, []<typename C>(C) { return Map<Compare<T, C>, T, Byte, T, T>::run; });
  }
  // clang-format on
}

TileStep::Function float32_op(ir::OpKind kind) {
  // clang-format off
  switch (kind) {
    case kSign: return unary<float>(REFLUENT_LIFT(sign));
    case kFloor: return unary<float>(REFLUENT_LIFT(hn::Floor));
    case kExp: return unary<float>(REFLUENT_LIFT(math::exp));
    case kExpm1: return unary<float>(REFLUENT_LIFT(math::expm1));
    case kLog: return unary<float>(REFLUENT_LIFT(math::log));
    case kLog1p: return unary<float>(REFLUENT_LIFT(math::log1p));
    case kTanh: return unary<float>(REFLUENT_LIFT(math::tanh));
    case kSigmoid: return unary<float>(REFLUENT_LIFT(math::sigmoid));
    case kErf: return unary<float>(REFLUENT_LIFT(math::erf));
    case kErfc: return unary<float>(REFLUENT_LIFT(math::erfc));
    default: return float_op<float>(kind);
  }
  // clang-format on
}

TileStep::Function bool_op(ir::OpKind kind, DType result) {
  const auto to_float = [](auto x) HWY_ATTR { return hn::IfThenElseZero(to_mask<float>(x), hn::Set(Tag<float>(), 1)); };
  // clang-format off
  switch (kind) {
    case kInvert: return unary<Byte>([](auto x) HWY_ATTR { return hn::Xor(x, hn::Set(Tag<Byte>(), 1)); });
    case kAnd: return binary<Byte>(REFLUENT_LIFT(hn::And));
    case kOr: return binary<Byte>(REFLUENT_LIFT(hn::Or));
    case kAsType: return result == DType::kFloat32 ? Map<decltype(to_float), float, float, Byte>::run : nullptr;
    default: return nullptr;
  }
  // clang-format on
}

#undef REFLUENT_LIFT

using Floats = hn::Vec<Tag<float>>;

template <typename Inner, typename Outer, bool kSwapped>
struct Chain {
  HWY_INLINE Floats operator()(Floats a, Floats b, Floats c) const {
    return kSwapped ? Outer()(c, Inner()(a, b)) : Outer()(Inner()(a, b), c);
  }
};

template <typename Outer>
struct Products {
  HWY_INLINE Floats operator()(Floats a, Floats b, Floats c, Floats d) const {
    return Outer()(hn::Mul(a, b), hn::Mul(c, d));
  }
};

template <typename Comparison>
struct Select {
  HWY_INLINE Floats operator()(Floats a, Floats b, Floats c, Floats d) const {
    return hn::IfThenElse(Comparison()(a, b), c, d);
  }
};

template <typename Op>
constexpr TileStep::Function kOfThree = Map<Op, float, float, float, float, float>::run;
template <typename Op>
constexpr TileStep::Function kOfFour = Map<Op, float, float, float, float, float, float>::run;

}  // namespace

TileStep::Function find_vector_op(ir::OpKind kind, DType operand, DType result) {
  if (operand == DType::kFloat32) return float32_op(kind);
  if (operand == DType::kFloat64) return float_op<double>(kind);
  return operand == DType::kBool ? bool_op(kind, result) : nullptr;
}

TileStep::Function find_chained_op(ir::OpKind inner, ir::OpKind outer, bool swapped) {
  return with_arithmetic(inner, [&]<typename Inner>(Inner) {
    if (swapped && outer == kSubtract) return kOfThree<Chain<Inner, Subtract, true>>;
    return with_arithmetic(outer, []<typename Outer>(Outer) { return kOfThree<Chain<Inner, Outer, false>>; });
  });
}

TileStep::Function find_combined_products(ir::OpKind outer) {
  return with_arithmetic(outer, []<typename Outer>(Outer) { return kOfFour<Products<Outer>>; });
}

TileStep::Function find_selection(ir::OpKind comparison) {
  return with_comparison(comparison, []<typename Comparison>(Comparison) { return kOfFour<Select<Comparison>>; });
}

}  // namespace refluent::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace refluent::kernels::cpu {

HWY_EXPORT(find_vector_op);
HWY_EXPORT(find_chained_op);
HWY_EXPORT(find_combined_products);
HWY_EXPORT(find_selection);

TileStep::Function vector_op(ir::OpKind kind, DType operand, DType result) {
  return HWY_DYNAMIC_DISPATCH(find_vector_op)(kind, operand, result);
}

TileStep::Function chained_op(ir::OpKind inner, ir::OpKind outer, bool swapped) {
  return HWY_DYNAMIC_DISPATCH(find_chained_op)(inner, outer, swapped);
}

TileStep::Function combined_products(ir::OpKind outer) { return HWY_DYNAMIC_DISPATCH(find_combined_products)(outer); }

TileStep::Function selection(ir::OpKind comparison) { return HWY_DYNAMIC_DISPATCH(find_selection)(comparison); }

}  // namespace refluent::kernels::cpu
#endif
