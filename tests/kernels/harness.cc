#include "tests/kernels/harness.h"

#include <hwy/targets.h>

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstring>
#include <numeric>

#include "graph/op_table.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/plugin.h"
#include "kernels/reference/reference.h"
#include "kernels/stream.h"

namespace refluent::kernels::testing {
namespace {

constexpr int64_t kGuardBytes = 256;
// Floats made of this byte are NaN, so a kernel that uses a guard or a gap gives itself away.
constexpr std::byte kPoison{0xff};

/// An array laid out with some strides, among poisoned bytes.
class Buffer {
 public:
  explicit Buffer(const Layout& layout) : layout_(layout), width_(static_cast<int64_t>(size_of(layout.dtype))) {
    for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
      std::vector<int64_t> longer;
      for (const int64_t offset : offsets_) {
        for (int64_t i = 0; i < layout.shape[axis]; ++i) longer.push_back(offset + (i * layout.strides[axis] * width_));
      }
      offsets_ = std::move(longer);
    }
    const auto [least, most] = offsets_.empty() ? std::ranges::minmax_result<int64_t>{} : std::ranges::minmax(offsets_);
    // Aligned to the element type, and to nothing larger.
    first_ = kGuardBytes + width_ - least;
    bytes_.assign(first_ + most + width_ + kGuardBytes, kPoison);
  }

  /// Memory that is aligned as scratch memory is.
  explicit Buffer(size_t size) : layout_{DType::kBool, {0}, {1}}, offsets_{}, free_(size) {
    bytes_.assign(size + (3 * kGuardBytes), kPoison);
    first_ = (2 * kGuardBytes) - static_cast<int64_t>(reinterpret_cast<uintptr_t>(bytes_.data()) % 64);
  }

  std::byte* data() { return bytes_.data() + first_; }

  /// Copies all bytes to a device, aligned as they are here, and gives the address there of the first element.
  std::byte* send(Stream& stream) {
    const size_t lead = reinterpret_cast<uintptr_t>(bytes_.data()) % 64;
    const auto memory = std::make_shared<Array>(stream.memory().allocate(DType::kBool, {64 + std::ssize(bytes_)}));
    remote_ = Array(DType::kBool, {std::ssize(bytes_)}, memory->bytes() + lead, memory);
    stream.upload(remote_.bytes(), Array(DType::kBool, remote_.shape(), bytes_.data()));
    return remote_.bytes() + first_;
  }

  void receive(Stream& stream) { std::copy_n(stream.download({&remote_, 1})[0].bytes(), bytes_.size(), bytes_.data()); }

  void write(const Array& array) {
    for (size_t i = 0; i < offsets_.size(); ++i)
      std::memcpy(data() + offsets_[i], array.bytes() + (i * width_), width_);
  }

  /// Gives the elements, and poisons them again. Then no byte may be anything else.
  Array take() {
    Array array = Array::uninitialized(layout_.dtype, layout_.shape);
    for (size_t i = 0; i < offsets_.size(); ++i)
      std::memcpy(array.bytes() + (i * width_), data() + offsets_[i], width_);
    for (const int64_t offset : offsets_) std::fill_n(data() + offset, width_, kPoison);
    std::fill_n(data(), free_, kPoison);
    const bool guards_are_intact = std::ranges::count(bytes_, kPoison) == std::ssize(bytes_);
    REQUIRE(guards_are_intact);
    return array;
  }

 private:
  Layout layout_;
  int64_t width_ = 1;
  std::vector<int64_t> offsets_ = {0};
  size_t free_ = 0;
  int64_t first_ = 0;
  std::vector<std::byte> bytes_;
  Array remote_;
};

void run_on_stream(Stream& stream, Kernel& kernel, std::vector<Buffer>& buffers, const std::vector<size_t>& owners,
                   bool records) {
  stream.load_kernels(std::array<const Kernel*, 1>{&kernel});
  std::vector<std::byte*> sent;
  for (Buffer& buffer : buffers) sent.push_back(buffer.send(stream));
  std::vector<std::byte*> pointers;
  for (const size_t owner : owners) pointers.push_back(sent[owner]);
  const auto queue = [&] { kernel.run(pointers.data()); };
  records ? stream.record(queue)->replay() : queue();
  for (Buffer& buffer : buffers) buffer.receive(stream);
}

std::vector<Array> run_twice(Device& device, const Compiled& compiled, const std::vector<Layout>& layouts,
                             const std::vector<Array>& inputs, const std::vector<int>& in_place,
                             const std::vector<bool>& invariant) {
  std::vector<Buffer> buffers(layouts.begin(), layouts.end());
  buffers.emplace_back(compiled.scratch_bytes);
  buffers.emplace_back(compiled.prepared_bytes);
  std::vector<size_t> owners(buffers.size());
  std::iota(owners.begin(), owners.end(), size_t{0});
  for (size_t i = 0; i < in_place.size(); ++i) {
    if (in_place[i] >= 0) owners[inputs.size() + i] = in_place[i];
  }
  std::vector<std::byte*> pointers;
  for (const size_t owner : owners) pointers.push_back(buffers[owner].data());

  if (compiled.prepare) {
    std::vector<std::byte*> allowed(pointers.size());
    allowed.back() = pointers.back();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!invariant[i]) continue;
      buffers[i].write(inputs[i]);
      allowed[i] = pointers[i];
    }
    compiled.prepare->run(allowed.data());
  }
  std::array<std::vector<Array>, 2> results;
  for (std::vector<Array>& outputs : results) {
    for (size_t i = 0; i < inputs.size(); ++i) buffers[i].write(inputs[i]);
    if (Stream* stream = device.stream()) {
      run_on_stream(*stream, *compiled.kernel, buffers, owners, &outputs == &results.back());
    } else {
      compiled.kernel->run(pointers.data());
    }
    for (size_t i = inputs.size(); i < layouts.size(); ++i) outputs.push_back(buffers[owners[i]].take());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool is_unchanged = std::ranges::count(in_place, static_cast<int>(i)) > 0 || buffers[i].take() == inputs[i];
      REQUIRE(is_unchanged);
    }
    buffers[layouts.size()].take();
  }
  buffers.back().take();
  const bool repeats = results[0] == results[1];
  REQUIRE(repeats);
  return results[0];
}

/// Fails at the first element that `is_right` rejects.
void require_all(const Array& actual, const Array& expected, const std::function<bool(int64_t)>& is_right) {
  REQUIRE(ir::to_string(ir::type_of(actual)) == ir::to_string(ir::type_of(expected)));
  for (int64_t i = 0; i < actual.size(); ++i) {
    if (is_right(i)) continue;
    FAIL("element " << i << " is " << actual.astype(DType::kFloat64).values<double>()[i] << ", not "
                    << expected.astype(DType::kFloat64).values<double>()[i]);
  }
}

}  // namespace

Array Draw::array(DType dtype, const Shape& shape, double special_share) {
  Array array = Array::uninitialized(dtype, shape);
  dispatch(dtype, [&]<typename T>(T) {
    using Limits = std::numeric_limits<T>;
    const std::vector<T> specials = {T{0},
                                     static_cast<T>(-0.0),
                                     static_cast<T>(-1),
                                     T{1},
                                     Limits::max(),
                                     Limits::lowest(),
                                     Limits::denorm_min(),
                                     Limits::quiet_NaN(),
                                     Limits::infinity(),
                                     static_cast<T>(-1.0 * Limits::infinity())};
    for (T& value : array.values<T>()) {
      value = static_cast<T>((real() - 0.5) * (is_integer(dtype) ? 80 : 4));
      if (chance(special_share)) value = pick(specials);
    }
  });
  return array;
}

Array Draw::indices(const Shape& shape, int64_t size) {
  Array array = Array::uninitialized(DType::kInt64, shape);
  for (int64_t& index : array.values<int64_t>()) index = integer(-size, size - 1);
  return array;
}

Strides Draw::strides(const Shape& shape, bool may_reverse) {
  std::vector<size_t> order(shape.size());
  std::iota(order.rbegin(), order.rend(), size_t{0});
  if (chance(0.4)) std::ranges::shuffle(order, engine_);
  const bool is_view = chance(0.35);
  Strides strides(shape.size());
  int64_t stride = is_view && chance(0.2) ? 2 : 1;
  for (const size_t axis : order) {
    strides[axis] = is_view && may_reverse && chance(0.15) ? -stride : stride;
    stride *= std::max<int64_t>(shape[axis], 1) + (is_view && chance(0.5) ? integer(1, 3) : 0);
  }
  return strides;
}

int thinned(int count) {
  const char* thinning = std::getenv("REFLUENT_THINNING");
  return thinning != nullptr ? 1 + ((count - 1) / std::stoi(thinning)) : count;
}

void for_each_device(const std::function<void(Device&)>& test) {
  if (const char* name = std::getenv("REFLUENT_DEVICE"); name != nullptr && name == std::string("cuda"))
    return test(*make_cuda_device());
  const int64_t supported = hwy::SupportedTargets();
  const auto restore = [](const int64_t* /*targets*/) { hwy::SetSupportedTargetsForTest(0); };
  const std::unique_ptr<const int64_t, decltype(restore)> guard(&supported);
  for (const int64_t target : std::array<int64_t, 3>{HWY_AVX3, HWY_AVX2, HWY_STATIC_TARGET}) {
    if ((supported & target) == 0) continue;
    hwy::SetSupportedTargetsForTest(target);
    for (const int threads : {1, 3}) {
      INFO(hwy::TargetName(target) << " with " << threads << " threads");
      test(*make_cpu_device(threads));
    }
  }
}

std::vector<Array> run(Device& device, const Region& region, const std::vector<Array>& inputs,
                       const std::vector<int>& in_place) {
  std::vector<Layout> layouts = region.inputs;
  for (const Region::Output& output : region.outputs) layouts.push_back(output.layout);
  for (Layout& layout : layouts) {
    for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
      if (layout.strides[axis] == 0) layout.shape[axis] = 1;
    }
  }
  return run_twice(device, device.compile(region), layouts, inputs, in_place, {});
}

std::vector<Array> run(Device& device, const Request& request, const std::vector<Array>& inputs) {
  const Compiled compiled = device.compile(request);
  std::vector<Layout> layouts = request.inputs;
  REQUIRE(compiled.input_strides.size() == inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) layouts[i].strides = compiled.input_strides[i];
  REQUIRE(compiled.output_strides.size() == request.outputs.size());
  for (size_t i = 0; i < request.outputs.size(); ++i) {
    layouts.push_back({request.outputs[i].dtype, request.outputs[i].shape, compiled.output_strides[i]});
  }
  const int base = has(request.kind, ir::Trait::kUpdate) ? 0 : -1;
  return run_twice(device, compiled, layouts, inputs, {base}, request.invariant);
}

Request make_request(Draw& draw, ir::OpKind kind, const std::vector<Array>& inputs, const ir::Attributes& attributes) {
  Request request{.kind = kind, .attributes = attributes};
  std::vector<ir::Type> types;
  for (const Array& input : inputs) {
    types.push_back(ir::type_of(input));
    request.inputs.push_back({input.dtype(), input.shape(), draw.strides(input.shape(), true)});
    request.invariant.push_back(draw.chance(0.3));
  }
  for (const ir::Type& type : ir::infer_types(kind, {types, attributes})) {
    request.outputs.push_back({type.dtype, type.shape, draw.strides(type.shape, false)});
  }
  return request;
}

void require_equal(const Array& actual, const Array& expected) {
  dispatch(expected.dtype(), [&]<typename T>(T) {
    require_all(actual, expected, [a = actual.values<T>(), b = expected.values<T>()](int64_t i) {
      return a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]));
    });
  });
}

void require_close(const Array& actual, const Array& expected, const Array& magnitude) {
  if (!is_float(expected.dtype())) return require_equal(actual, expected);
  // The reference adds float64 terms one by one, so there the error is mostly its own.
  const double tolerance = expected.dtype() == DType::kFloat32 ? 2e-6 : 1e-12;
  const std::array wide = {actual.astype(DType::kFloat64), expected.astype(DType::kFloat64),
                           magnitude.astype(DType::kFloat64)};
  require_all(
      actual, expected,
      [&, a = wide[0].values<double>(), b = wide[1].values<double>(), bound = wide[2].values<double>()](int64_t i) {
        if (std::isnan(bound[i])) return std::isnan(a[i]);
        // Whether such a sum overflows depends on its order.
        return std::isinf(bound[i]) || std::abs(a[i] - b[i]) <= tolerance * bound[i];
      });
}

void check_sum_of_terms(Device& device, const Request& request, const std::vector<Array>& inputs) {
  std::vector<Array> sizes = inputs;
  for (Array& size : sizes) {
    if (is_float(size.dtype())) size = reference::evaluate(ir::OpKind::kAbs, std::array{size}, {});
  }
  require_close(run(device, request, inputs)[0], reference::evaluate(request.kind, inputs, request.attributes),
                reference::evaluate(request.kind, sizes, request.attributes));
}

}  // namespace refluent::kernels::testing
