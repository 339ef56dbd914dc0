#include "lowering/kernel_cache.h"

namespace refluent::execution {

void KernelCache::Key::add(std::span<const std::byte> bytes) {
  add(std::ssize(bytes));
  bytes_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

void KernelCache::Key::add(std::span<const int64_t> numbers) { add(std::as_bytes(numbers)); }

void KernelCache::Key::add(const kernels::Layout& layout) {
  add(static_cast<int64_t>(layout.dtype));
  add(layout.shape);
  add(layout.strides);
}

void KernelCache::Key::add(const Array& array) {
  add(static_cast<int64_t>(array.dtype()));
  add(std::span<const std::byte>(array.bytes(), array.byte_size()));
}

void KernelCache::Key::add(const ir::Attributes& attributes) {
  add(std::ssize(attributes.entries));
  for (const auto& [name, value] : attributes.entries) {
    add(std::as_bytes(std::span(name)));
    if (const auto* number = std::get_if<int64_t>(&value)) add(*number);
    if (const auto* numbers = std::get_if<ir::Integers>(&value)) add(*numbers);
    if (const auto* text = std::get_if<std::string>(&value)) add(std::as_bytes(std::span(*text)));
    if (const auto* array = std::get_if<Array>(&value)) add(*array);
  }
}

void KernelCache::Key::add(const kernels::Request& request) {
  // The key of a region begins with a rank, which is never negative.
  add(-1 - static_cast<int64_t>(request.kind));
  add(request.attributes);
  for (const kernels::Layout& input : request.inputs) add(input);
  for (const kernels::Layout& output : request.outputs) add(output);
  for (const bool invariant : request.invariant) add(int64_t{invariant});
}

bool KernelCache::is_for_one_call(const kernels::Request& request) const {
  return device_.stream() != nullptr && has(request.kind, ir::Trait::kCanFail);
}

KernelCache::Shared KernelCache::compile(const kernels::Request& request) {
  if (is_for_one_call(request)) return std::make_shared<const kernels::Compiled>(device_.compile(request));
  return find_or_make([&](Key& key) { key.add(request); }, [&] { return device_.compile(request); });
}

KernelCache::Shared KernelCache::find() const {
  const auto found = kernels_.find(key_.bytes());
  return found == kernels_.end() ? nullptr : found->second.lock();
}

KernelCache::Shared KernelCache::remember(std::string&& key, kernels::Compiled compiled) {
  constexpr size_t kFewKernels = 256;
  if (kernels_.size() > (2 * size_after_sweep_) + kFewKernels) {
    std::erase_if(kernels_, [](const auto& entry) { return entry.second.expired(); });
    size_after_sweep_ = kernels_.size();
  }
  Shared shared = std::make_shared<const kernels::Compiled>(std::move(compiled));
  kernels_[std::move(key)] = shared;
  return shared;
}

}  // namespace refluent::execution
