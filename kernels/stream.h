// What the executor asks of a back end that has memory of its own, and that works while the host goes on.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/array.h"

namespace refluent::kernels {

class Composer;
class Kernel;

/// A device's memory. An array that it holds has a type, a shape and an address, but the host cannot touch its
/// elements. It lasts as long as the process. Any thread may use it, and each call is done when it returns.
class Memory {
 public:
  /// Aligned to at least 256 bytes. Exhausted memory is an `Error`.
  virtual Array allocate(DType dtype, Shape shape) = 0;
  virtual bool holds(const Array& array) const = 0;
  /// In bytes, used or not.
  virtual size_t capacity() const = 0;

  /// Copies to the device, and from it. No stream may be writing the array.
  virtual Array upload(const Array& array) = 0;
  virtual Array download(const Array& array) = 0;

 protected:
  ~Memory() = default;
};

/// Work that was queued once, and that can be queued again, on the same addresses, for the cost of one launch.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual void replay() = 0;
};

/// A queue of work, which runs in order. Running one of the device's kernels adds it to the queue.
///
/// A kernel that fails does so later, in the next call that waits. The kernels after it still run, on elements that
/// mean nothing, but within their bounds.
class Stream {
 public:
  virtual ~Stream() = default;

  virtual Memory& memory() const = 0;
  virtual Composer& composer() = 0;

  /// Comes first in each run, on the run's thread.
  virtual void start() = 0;
  /// Must come before a kernel's first run. It is quicker for many at once.
  virtual void load_kernels(std::span<const Kernel* const> kernels) = 0;

  /// The host's array may change as soon as this returns.
  virtual void upload(std::byte* to, const Array& from) = 0;
  virtual void copy(std::byte* to, const Array& from) = 0;
  virtual void store(std::byte* to, int64_t number) = 0;

  /// Waits for the queue to empty, and gives the arrays in host memory.
  virtual std::vector<Array> download(std::span<const Array> arrays) = 0;
  void wait() { download({}); }
  /// Waits too, but forgets any failure.
  virtual void abandon() noexcept = 0;

  /// Takes down what `queue` adds, and runs none of it. It may only run kernels and `store`.
  virtual std::unique_ptr<Recording> record(const std::function<void()>& queue) = 0;
};

}  // namespace refluent::kernels
