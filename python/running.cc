#include "python/running.h"

#include <nanobind/nanobind.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "base/interruption.h"
#include "base/messages.h"
#include "program/builder.h"

namespace refluent::python {
namespace {

namespace nb = nanobind;

std::atomic<uint64_t> main_thread = 0;  // Python runs signals' handlers on no other.
std::atomic<int> unlocked_threads = 0;
std::atomic<int> parked_threads = 0;
std::atomic<bool> is_exiting = false;
thread_local int unlocked_depth = 0;

[[noreturn]] void park() {
  if (unlocked_depth > 0) ++parked_threads;
  while (true) pause();
}

// Once Python is exiting, it ends any daemon thread that asks for the lock, by an unwinding that C++ does not survive.
template <typename Acquire>
auto acquire_or_park(const Acquire& acquire) {
  if (is_exiting && PyThread_get_thread_ident() != main_thread) park();
  try {
    return acquire();
  } catch (...) {
    park();
  }
}

// Daemon threads must be out of the library before its static objects are destroyed.
void wait_for_daemons() {
  is_exiting = true;
  if (unlocked_threads == 0) return;
  nb::set_leak_warnings(false);  // Their frames still hold objects.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  while (parked_threads < unlocked_threads && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

void poll_interpreter() {
  if (PyThread_get_thread_ident() != main_thread) {
    if (is_exiting) park();
    return;
  }
  const Locked lock;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

class Unlocked {
 public:
  Unlocked() {
    if (unlocked_depth++ == 0) ++unlocked_threads;
    thread_ = PyEval_SaveThread();
  }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() {
    acquire_or_park([&] { PyEval_RestoreThread(thread_); });
    if (--unlocked_depth == 0) --unlocked_threads;
  }

 private:
  PyThreadState* thread_;
};

}  // namespace

void watch_interpreter() {
  main_thread = nb::cast<uint64_t>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] {
    main_thread = PyThread_get_thread_ident();
    unlocked_threads = unlocked_depth > 0 ? 1 : 0;
  });
  Py_AtExit(wait_for_daemons);
}

void call_unlocked(const std::function<void()>& work) {
  const Unlocked release;
  ir::interruptibly(poll_interpreter, work);
}

Locked::Locked() : state_(acquire_or_park(PyGILState_Ensure)) {}

Locked::~Locked() { PyGILState_Release(static_cast<PyGILState_STATE>(state_)); }

Program snapshot_of(const Program& program) {
  struct Snapshot {
    uint64_t revision;
    Program copy;
  };
  static const auto kOwner = std::make_shared<bool>();
  ir::Graph& graph = *ir::Access::graph(program);
  if (graph.open.size() > 1) ir::fail("cannot run a program while a branch or a loop of it is being built");
  std::shared_ptr<void>& kept = graph.dependents[kOwner];
  if (!kept || static_cast<Snapshot*>(kept.get())->revision != graph.revision) {
    kept = std::make_shared<Snapshot>(graph.revision, program.clone());
  }
  return static_cast<Snapshot*>(kept.get())->copy;
}

}  // namespace refluent::python
