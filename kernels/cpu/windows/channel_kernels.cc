#include "kernels/cpu/windows/channel_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/windows/channel_kernels.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace refluent::kernels::cpu::HWY_NAMESPACE {
namespace {

template <typename D, typename T = hn::TFromD<D>>
HWY_INLINE void search_lanes(D d, const T* image, int64_t channels, std::span<const int64_t> places, int64_t* results) {
  const hn::RebindToSigned<D> integers;
  using Place = hn::TFromD<decltype(integers)>;
  auto most = hn::LoadU(d, image + (places[0] * channels));
  auto best = hn::Set(integers, static_cast<Place>(places[0]));
  for (const int64_t place : places.subspan(1)) {
    const auto values = hn::LoadU(d, image + (place * channels));
    const auto stays = hn::Or(hn::Le(values, most), hn::IsNaN(most));
    most = hn::IfThenElse(stays, most, values);
    best = hn::IfThenElse(hn::RebindMask(integers, stays), best, hn::Set(integers, static_cast<Place>(place)));
  }
  std::array<Place, hn::MaxLanes(D())> lanes;
  hn::StoreU(best, integers, lanes.data());
  std::ranges::copy(lanes, results);
}

template <typename T>
void search(const T* image, int64_t channels, std::span<const int64_t> places, int64_t* results) {
  int64_t i = 0;
  for (; i + kLanes<T> <= channels; i += kLanes<T>) search_lanes(Tag<T>(), image + i, channels, places, results + i);
  for (; i < channels; ++i) search_lanes(hn::CappedTag<T, 1>(), image + i, channels, places, results + i);
}

}  // namespace

ChannelSearch<float> float_search() { return search<float>; }
ChannelSearch<double> double_search() { return search<double>; }

}  // namespace refluent::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace refluent::kernels::cpu {

HWY_EXPORT(float_search);
HWY_EXPORT(double_search);

template <>
ChannelSearch<float> channel_search() {
  return HWY_DYNAMIC_DISPATCH(float_search)();
}

template <>
ChannelSearch<double> channel_search() {
  return HWY_DYNAMIC_DISPATCH(double_search)();
}

}  // namespace refluent::kernels::cpu
#endif
