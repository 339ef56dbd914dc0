// What all vector code shares. Highway includes this file once for each instruction set.
#if defined(REFLUENT_KERNELS_CPU_VECTOR_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REFLUENT_KERNELS_CPU_VECTOR_INL_H_
#undef REFLUENT_KERNELS_CPU_VECTOR_INL_H_
#else
#define REFLUENT_KERNELS_CPU_VECTOR_INL_H_
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace refluent::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <typename T>
using Tag = hn::CappedTag<T, 64 / sizeof(T)>;

template <typename T>
inline constexpr int64_t kLanes = hn::MaxLanes(Tag<T>());

// Partial vectors take many instructions and are rare, so their code is shared.
template <typename D>
HWY_NOINLINE hn::Vec<D> load_some(D d, const hn::TFromD<D>* from, int64_t count) {
  return hn::LoadN(d, from, static_cast<size_t>(count));
}

template <typename D>
HWY_NOINLINE void store_some(hn::Vec<D> vector, D d, hn::TFromD<D>* to, int64_t count) {
  hn::StoreN(vector, d, to, static_cast<size_t>(count));
}

// Single elements are not rare.
template <typename D>
HWY_INLINE hn::Vec<D> load_part(D d, const hn::TFromD<D>* from, int64_t count) {
  return count == 1 ? hn::Set(d, *from) : load_some(d, from, count);
}

template <typename D>
HWY_INLINE void store_part(hn::Vec<D> vector, D d, hn::TFromD<D>* to, int64_t count) {
  if (count != 1) return store_some(vector, d, to, count);
  *to = hn::GetLane(vector);
}

struct Add {
  template <typename V>
  HWY_INLINE V operator()(V a, V b) const {
    return hn::Add(a, b);
  }
};

// The processor's own maximum and minimum lose a NaN in one operand or the other.
struct Maximum {
  template <typename V>
  HWY_INLINE V operator()(V a, V b) const {
    if constexpr (hwy::IsFloat<hn::TFromV<V>>()) return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
    return hn::Max(a, b);
  }
};

struct Minimum {
  template <typename V>
  HWY_INLINE V operator()(V a, V b) const {
    if constexpr (hwy::IsFloat<hn::TFromV<V>>()) return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
    return hn::Min(a, b);
  }
};

}  // namespace refluent::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
