#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "kernels/device.h"

namespace refluent::kernels {
class Composer;
}

namespace refluent::execution {

/// A device's kernels, by the work that they do. Layers that repeat share theirs, as do the parts of two plans that no
/// changed size touches. A kernel lives as long as some plan uses it.
class KernelCache {
 public:
  using Shared = std::shared_ptr<const kernels::Compiled>;

  /// Everything that tells one kernel from another.
  class Key {
   public:
    void add(int64_t number) { bytes_.append(reinterpret_cast<const char*>(&number), sizeof(number)); }
    void add(std::span<const int64_t> numbers);
    void add(const kernels::Layout& layout);
    void add(const Array& array);
    void add(const ir::Attributes& attributes);
    void add(const kernels::Request& request);

    void clear() { bytes_.clear(); }
    const std::string& bytes() const { return bytes_; }

   private:
    void add(std::span<const std::byte> bytes);

    std::string bytes_;
  };

  explicit KernelCache(kernels::Device& device, kernels::Composer* composer = nullptr)
      : device_(device), composer_(composer) {}

  kernels::Device& device() const { return device_; }
  /// Null unless plans should make one kernel of several.
  kernels::Composer* composer() const { return composer_; }
  Shared compile(const kernels::Request& request);
  /// Whether the kernel must not serve another call: on a stream, one that fails has to name its own.
  bool is_for_one_call(const kernels::Request& request) const;

  /// `describe` fills in a key. Only if that is new does `make` give the kernel, for which it may ask for others.
  template <typename Describe, typename Make>
  Shared find_or_make(const Describe& describe, const Make& make) {
    key_.clear();
    describe(key_);
    if (Shared compiled = find()) return compiled;
    std::string key = key_.bytes();
    return remember(std::move(key), make());
  }

 private:
  Shared find() const;
  Shared remember(std::string&& key, kernels::Compiled compiled);

  kernels::Device& device_;
  kernels::Composer* composer_;
  Key key_;
  std::unordered_map<std::string, std::weak_ptr<const kernels::Compiled>> kernels_;
  size_t size_after_sweep_ = 0;
};

}  // namespace refluent::execution
