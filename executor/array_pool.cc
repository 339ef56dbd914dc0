#include "executor/array_pool.h"

#include <list>
#include <mutex>
#include <unordered_map>

namespace refluent::execution {

struct ArrayPool::Shelf {
  static constexpr size_t kMaxBytes = size_t{64} << 20U;
  static constexpr size_t kMaxSizes = 1024;

  std::mutex mutex;
  // Lists, because giving memory back happens in a destructor, and splicing cannot fail.
  std::unordered_map<size_t, std::list<Array>> by_size;
  size_t bytes = 0;
};

ArrayPool::ArrayPool() : shelf_(std::make_shared<Shelf>()) {}

Array ArrayPool::take(DType dtype, Shape shape) {
  struct Loan {
    ~Loan() {
      const std::shared_ptr<Shelf> shelf = home.lock();
      if (!shelf || memory.empty()) return;
      const size_t size = memory.front().byte_size();
      const std::scoped_lock lock(shelf->mutex);
      const auto found = shelf->by_size.find(size);
      if (found == shelf->by_size.end() || shelf->bytes + size > Shelf::kMaxBytes) return;
      found->second.splice(found->second.begin(), memory);
      shelf->bytes += size;
    }

    std::weak_ptr<Shelf> home;
    std::list<Array> memory;
  };

  const size_t size = element_count(shape) * size_of(dtype);
  const auto loan = std::make_shared<Loan>();
  loan->home = shelf_;
  {
    const std::scoped_lock lock(shelf_->mutex);
    std::list<Array>& spare = shelf_->by_size[size];
    if (!spare.empty()) {
      loan->memory.splice(loan->memory.begin(), spare, spare.begin());
      shelf_->bytes -= size;
    } else if (shelf_->by_size.size() > Shelf::kMaxSizes || shelf_->bytes + size > Shelf::kMaxBytes) {
      // What is kept is not what is asked for any more.
      shelf_->by_size.clear();
      shelf_->bytes = 0;
    }
  }
  if (loan->memory.empty()) loan->memory.push_back(Array::uninitialized(dtype, shape));
  return {dtype, std::move(shape), loan->memory.front().bytes(), loan};
}

}  // namespace refluent::execution
