#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "base/error.h"

namespace refluent::c_api {

/// A handle that stands for no object of the kind that is asked for.
struct HandleError : Error {
  using Error::Error;
};

/// Never the same twice, so that no handle is mistaken for an older one, or for one of another kind.
inline uint64_t next_serial() {
  static std::atomic<uint64_t> serial = 0;
  return ++serial;
}

/// The objects of one kind that C holds. A handle is no address, but a slot's place and a serial number. Slots are
/// never freed, so any number at all can be checked, in a few instructions.
template <typename Object>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  uintptr_t add(std::unique_ptr<Object> object) {
    const size_t place = take_place();
    Slot& slot = (*chunks_[place / kChunkSize].load())[place % kChunkSize];
    const std::scoped_lock lock(slot.mutex);
    slot.object = std::move(object);
    return slot.handle = (next_serial() * kMostSlots) + place;
  }

  /// Calls `work` with the object, which no other thread can use or free meanwhile.
  template <typename Work>
  void use(uintptr_t handle, const Work& work) {
    with_slot(handle, [&](Slot& slot) { work(*slot.object); });
  }

  void remove(uintptr_t handle) {
    with_slot(handle, [](Slot& slot) {
      slot.handle = 0;
      slot.object.reset();
    });
    const std::scoped_lock lock(mutex_);
    free_places_.push_back(handle % kMostSlots);
  }

 private:
  static constexpr size_t kChunkSize = 256;
  static constexpr size_t kMostSlots = size_t{1} << 20U;

  // A cache line each, since threads run their own calls side by side.
  struct alignas(64) Slot {
    std::mutex mutex;
    uintptr_t handle = 0;
    std::unique_ptr<Object> object;
  };
  using Chunk = std::array<Slot, kChunkSize>;

  size_t take_place() {
    const std::scoped_lock lock(mutex_);
    if (free_places_.empty()) {
      if (places_ == kMostSlots)
        throw Error(ErrorKind::kMemory, "there is no room for another " + kind_ + ". Free some.");
      // So that freeing a handle cannot fail.
      free_places_.reserve(places_ + kChunkSize);
      chunks_[places_ / kChunkSize] = new Chunk();
      for (size_t i = 0; i < kChunkSize; ++i) free_places_.push_back(places_++);
    }
    const size_t place = free_places_.back();
    free_places_.pop_back();
    return place;
  }

  template <typename Work>
  void with_slot(uintptr_t handle, const Work& work) {
    if (handle == 0) throw HandleError("the " + kind_ + " is null");
    if (Chunk* chunk = chunks_[handle % kMostSlots / kChunkSize].load()) {
      Slot& slot = (*chunk)[handle % kChunkSize];
      const std::scoped_lock lock(slot.mutex);
      if (slot.handle == handle) return work(slot);
    }
    throw HandleError("the handle is of no " + kind_ + ", or of one that has been freed");
  }

  std::string kind_;
  std::array<std::atomic<Chunk*>, kMostSlots / kChunkSize> chunks_{};
  std::mutex mutex_;
  size_t places_ = 0;
  std::vector<size_t> free_places_;
};

}  // namespace refluent::c_api
