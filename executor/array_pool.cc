#include "executor/array_pool.h"

#include <map>
#include <mutex>

#include "base/error.h"

namespace refluent::execution {
namespace {

constexpr size_t kMostHostBytes = size_t{64} << 20U;
// Freeing a device's memory waits for all of its work, so this share of it may be kept.
constexpr size_t kSharesOfDevice = 4;
constexpr size_t kMostArrays = 4096;
constexpr size_t kLeastBytesWithSlack = 1024;

// By size and then address: a run that repeats is given the addresses that it had, and so can replay its recordings.
using Spares = std::map<std::pair<size_t, std::byte*>, Array>;

}  // namespace

struct ArrayPool::Shelf {
  void clear() {
    spares.clear();
    bytes = 0;
  }

  std::mutex mutex;
  Spares spares;
  size_t bytes = 0;
  size_t most_bytes = 0;
};

ArrayPool::ArrayPool(kernels::Memory* memory) : memory_(memory), shelf_(std::make_shared<Shelf>()) {
  shelf_->most_bytes = memory != nullptr ? memory->capacity() / kSharesOfDevice : kMostHostBytes;
}

Array ArrayPool::allocate(DType dtype, const Shape& shape) {
  if (memory_ == nullptr) return Array::uninitialized(dtype, shape);
  try {
    return memory_->allocate(dtype, shape);
  } catch (const Error&) {
    clear();
  }
  return memory_->allocate(dtype, shape);
}

void ArrayPool::clear() {
  const std::scoped_lock lock(shelf_->mutex);
  shelf_->clear();
}

Array ArrayPool::take(DType dtype, Shape shape) {
  struct Loan {
    ~Loan() {
      const std::shared_ptr<Shelf> shelf = home.lock();
      if (!shelf || node.empty()) return;
      const size_t size = node.key().first;
      const std::scoped_lock lock(shelf->mutex);
      if (shelf->bytes + size > shelf->most_bytes) return;
      shelf->spares.insert(std::move(node));
      shelf->bytes += size;
    }

    std::weak_ptr<Shelf> home;
    // A node, because giving memory back happens in a destructor, and inserting one cannot fail.
    Spares::node_type node;
  };

  const size_t size = element_count(shape) * size_of(dtype);
  const auto loan = std::make_shared<Loan>();
  loan->home = shelf_;
  {
    const std::scoped_lock lock(shelf_->mutex);
    Spares& spares = shelf_->spares;
    // Where sizes change from run to run, a spare serves smaller ones too, and goes once it is outgrown.
    const size_t slack = memory_ == nullptr && size >= kLeastBytesWithSlack ? 2 : 1;
    if (const auto fit = spares.lower_bound({size, nullptr}); fit != spares.end() && fit->first.first <= slack * size) {
      shelf_->bytes -= fit->first.first;
      loan->node = spares.extract(fit);
    } else if (fit != spares.begin() && slack * std::prev(fit)->first.first >= size) {
      shelf_->bytes -= spares.extract(std::prev(fit)).key().first;
    } else if (spares.size() > kMostArrays || shelf_->bytes + size > shelf_->most_bytes) {
      // What is kept is not what is asked for any more.
      shelf_->clear();
    }
  }
  if (loan->node.empty()) {
    const Array fresh = allocate(dtype, shape);
    Spares one = {{{size, fresh.bytes()}, fresh}};
    loan->node = one.extract(one.begin());
  }
  return {dtype, std::move(shape), loan->node.key().second, loan};
}

}  // namespace refluent::execution
