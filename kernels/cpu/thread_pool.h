#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace refluent::kernels::cpu {

/// Where part `part` starts when `count` things are cut into `parts` nearly equal ones.
constexpr int64_t part_start(int64_t count, int64_t parts, int64_t part) {
  return (count / parts * part) + (count % parts * part / parts);
}

/// Runs the tasks of one kernel on several threads, the caller's among them.
///
/// Each thread starts on its own stretch of the tasks, so that successive kernels find their data in its cache, and
/// then takes what others have not begun. So the caller never waits for a thread that holds no task. A task's result
/// must not depend on which thread runs it.
class ThreadPool {
 public:
  /// No thread starts until there is work for it.
  explicit ThreadPool(int threads);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int threads() const { return threads_; }

  /// How many tasks to cut work into, given about how many processor cycles it takes. Small work is one task.
  int64_t tasks_for(double cycles) const;

  /// Calls `function(task, thread)` for each task below `tasks`, and rethrows the error of the first that failed.
  /// `thread` is below `threads()`, and no two tasks have the same one at the same time. A lone task has thread 0.
  template <typename Function>
  void run(int64_t tasks, const Function& function) {
    if (tasks == 1) return function(0, 0);
    const auto call = [](const void* context, int64_t task, int thread) {
      (*static_cast<const Function*>(context))(task, thread);
    };
    run_work({call, &function, tasks});
  }

  /// Cuts `count` things into `tasks` ranges, and calls `function(begin, end, task)` for each.
  template <typename Function>
  void run_parts(int64_t count, int64_t tasks, const Function& function) {
    run(tasks, [&](int64_t task, int /*thread*/) {
      const bool is_alone = tasks == 1;
      function(is_alone ? 0 : part_start(count, tasks, task), is_alone ? count : part_start(count, tasks, task + 1),
               task);
    });
  }

  /// How many values `thread` can take in a run of `tasks`.
  int threads_for(int64_t tasks) const { return tasks == 1 ? 1 : threads_; }

  /// True while the calling thread runs a task that other threads may share a job with.
  static bool in_task();

 private:
  struct Work {
    void (*call)(const void* context, int64_t task, int thread) = nullptr;
    const void* context = nullptr;
    int64_t tasks = 0;
  };
  class Crew;

  void run_work(const Work& job);

  int threads_;
  std::unique_ptr<Crew> crew_;
  std::atomic<bool> busy_ = false;
};

/// The number of processors that this process may run on.
int available_processors();

constexpr int64_t ceil_divide(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_divide(a, multiple) * multiple; }

/// Bytes in a cache line, which is also the alignment of scratch memory.
inline constexpr int64_t kLineBytes = 64;

}  // namespace refluent::kernels::cpu
