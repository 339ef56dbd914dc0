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

template <int kVectors, typename D, typename T = hn::TFromD<D>>
HWY_INLINE void add_band(D d, const PixelPairs<T>& pairs, int64_t first, T* sums) {
  constexpr int64_t kStep = hn::MaxLanes(D());
  hn::Vec<D> band[kVectors];
  HWY_UNROLL(4)
  for (int i = 0; i < kVectors; ++i) band[i] = hn::LoadU(d, sums + first + (i * kStep));
  for (int64_t line = 0; line < pairs.lines; ++line) {
    const T* x = pairs.x + (line * pairs.x_line) + first;
    const T* y = pairs.y + (line * pairs.y_line) + first;
    for (int64_t pixel = 0; pixel < pairs.count; ++pixel, x += pairs.x_step, y += pairs.channels) {
      HWY_UNROLL(4)
      for (int i = 0; i < kVectors; ++i)
        band[i] = hn::MulAdd(hn::LoadU(d, x + (i * kStep)), hn::LoadU(d, y + (i * kStep)), band[i]);
    }
  }
  HWY_UNROLL(4)
  for (int i = 0; i < kVectors; ++i) hn::StoreU(band[i], d, sums + first + (i * kStep));
}

template <typename T>
void add_products(const PixelPairs<T>& given, T* sums) {
  const PixelPairs<T> pairs = given;
  int64_t i = 0;
  const auto add_bands = [&]<int kVectors>(std::integral_constant<int, kVectors>, auto d) HWY_ATTR {
    const int64_t width = kVectors * hn::MaxLanes(d);
    for (; i + width <= pairs.channels; i += width) add_band<kVectors>(d, pairs, i, sums);
  };
  add_bands(std::integral_constant<int, 4>(), Tag<T>());
  add_bands(std::integral_constant<int, 2>(), Tag<T>());
  add_bands(std::integral_constant<int, 1>(), Tag<T>());
  add_bands(std::integral_constant<int, 1>(), hn::CappedTag<T, 8>());
  add_bands(std::integral_constant<int, 1>(), hn::CappedTag<T, 1>());
}

}  // namespace

ChannelKernels<float> float_channel_kernels() { return {search<float>, add_products<float>}; }
ChannelKernels<double> double_channel_kernels() { return {search<double>, add_products<double>}; }

}  // namespace refluent::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace refluent::kernels::cpu {

HWY_EXPORT(float_channel_kernels);
HWY_EXPORT(double_channel_kernels);

template <>
ChannelKernels<float> channel_kernels() {
  return HWY_DYNAMIC_DISPATCH(float_channel_kernels)();
}

template <>
ChannelKernels<double> channel_kernels() {
  return HWY_DYNAMIC_DISPATCH(double_channel_kernels)();
}

}  // namespace refluent::kernels::cpu
#endif
