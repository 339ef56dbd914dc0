#include "kernels/cpu/machine/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "kernels/cpu/thread_pool.h"

namespace refluent::kernels::cpu {
namespace {

int64_t page_bytes() { return sysconf(_SC_PAGESIZE); }

}  // namespace

Pages::Pages(size_t bytes) : bytes_(round_up(static_cast<int64_t>(bytes), page_bytes())) {
  void* const mapped = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw Error(ErrorKind::kMemory, "out of memory: there is no room for machine code");
  begin_ = static_cast<std::byte*>(mapped);
}

Pages::~Pages() { munmap(begin_, bytes_); }

bool Pages::seal(const std::byte* first, const std::byte* end) {
  const size_t head = (first - begin_) / page_bytes() * page_bytes();
  const size_t tail = round_up(end - begin_, page_bytes());
  if (head > 0) munmap(begin_, head);
  if (tail < bytes_) munmap(begin_ + tail, bytes_ - tail);
  begin_ += head;
  bytes_ = tail - head;
  return mprotect(begin_, bytes_, PROT_READ | PROT_EXEC) == 0;
}

bool may_run_generated_code() {
  Pages trial(1);
  return trial.seal(trial.begin(), trial.begin() + 1);
}

}  // namespace refluent::kernels::cpu
