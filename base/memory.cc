#include "base/memory.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <new>
#include <string>
#include <vector>

namespace refluent::ir {
namespace {

namespace fs = std::filesystem;

constexpr std::align_val_t kCacheLine{64};
// Smaller blocks are not worth the contention for one counter.
constexpr size_t kCountedBytes = size_t{64} << 10U;

std::atomic<size_t> allocated = 0;

// Huge pages spare a large array most of its page faults, and kernels most of their address translations.
void prefer_huge_pages(void* memory, size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20U;
  if (bytes < 2 * kHugePage || std::align(kHugePage, kHugePage, memory, bytes) == nullptr) return;
  madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);  // It is only advice, so it may fail.
}

bool reserve(size_t bytes) {
  static const size_t limit = memory_limit();
  for (size_t before = allocated; bytes <= limit - before;) {
    if (allocated.compare_exchange_weak(before, before + bytes)) return true;
  }
  return false;
}

// The folders of the control groups that bind this process, and of their ancestors, which bind it too. In a container,
// only the top one may exist.
std::vector<fs::path> control_groups(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  // Each line is "number:controllers:path". Version 2 of control groups names no controllers.
  std::ifstream groups(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string path;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, path)) {
    const bool is_listed = ("," + controllers + ",").find("," + controller + ",") != std::string::npos;
    if (!controllers.empty() && !is_listed) continue;
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      folders.push_back(root / "sys/fs/cgroup" / (is_listed ? controller : "") / group);
      if (group.empty()) break;
    }
  }
  return folders;
}

}  // namespace

std::shared_ptr<void> allocate(size_t bytes) {
  const size_t counted = bytes < kCountedBytes ? 0 : bytes;
  if (counted > 0 && !reserve(counted)) return nullptr;
  const auto release = [counted](void* memory) {
    operator delete(memory, kCacheLine);
    if (counted > 0) allocated -= counted;
  };
  void* memory = operator new(bytes, kCacheLine, std::nothrow);
  if (memory == nullptr) {
    // An `Error` is taken for a fact about the program: a plan that meets one in a branch keeps it for every later run.
    if (counted == 0) throw std::bad_alloc();
    release(memory);
    return nullptr;
  }
  prefer_huge_pages(memory, bytes);
  return {memory, release};
}

size_t allocated_bytes() { return allocated; }

size_t memory_limit(const fs::path& root) {
  struct sysinfo machine = {};
  sysinfo(&machine);
  size_t limit = (machine.totalram + machine.totalswap) * machine.mem_unit;
  for (const fs::path& group : control_groups(root, "memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      // A group with no limit has the word "max" there, which does not read as a number.
      if (size_t bytes = 0; std::ifstream(group / file) >> bytes) limit = std::min(limit, bytes);
    }
  }
  return limit;
}

int processor_limit(int processors, const fs::path& root) {
  for (const fs::path& group : control_groups(root, "cpu")) {
    // A group with no quota has "max" or -1.
    int64_t quota = 0;
    int64_t period = 0;
    if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
      std::ifstream(group / "cpu.cfs_quota_us") >> quota;
      std::ifstream(group / "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0)
      processors = static_cast<int>(std::min<int64_t>(processors, ((quota - 1) / period) + 1));
  }
  return processors;
}

}  // namespace refluent::ir
