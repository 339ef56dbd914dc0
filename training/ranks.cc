#include "training/ranks.h"

#include <sched.h>
#include <sys/utsname.h>

#include "graph/messages.h"
#include "kernels/communicator.h"

namespace refluent::training {

using kernels::communicator;

bool leads() { return communicator().rank() == 0; }

void on_every_rank(const std::function<void()>& work) {
  std::string message;
  try {
    work();
  } catch (const Error& error) {
    message = leads() ? error.what() : fmt::format("on rank {}, {}", communicator().rank(), error.what());
  }
  message = kernels::first_text(communicator(), message);
  if (!message.empty()) throw SharedError(message);
}

void require_agreement(const std::string& description) {
  const std::string first = kernels::first_text(communicator(), description);
  on_every_rank([&] {
    if (description == first) return;
    ir::fail("the job has {}, but on rank 0 it has {}. Every rank needs the same files and options.", description,
             first);
  });
}

int threads_for_rank() {
  utsname machine{};
  cpu_set_t allowed{};
  uname(&machine);
  sched_getaffinity(0, sizeof(allowed), &allowed);
  const std::string place = std::string(machine.nodename).append(reinterpret_cast<char*>(&allowed), sizeof(allowed));

  const Array all = Array::zeros(DType::kInt64, {communicator().size()});
  const auto own = all.values<int64_t>()[communicator().rank()] = static_cast<int64_t>(std::hash<std::string>()(place));
  communicator().all_reduce(all);
  return std::max(1, CPU_COUNT(&allowed) / static_cast<int>(std::ranges::count(all.values<int64_t>(), own)));
}

void leave_together() {
  // A launcher may end the job as soon as one rank has exited, and rank 0 may still be writing.
  communicator().all_reduce(Array::scalar<int32_t>(0));
  communicator().leave();
}

}  // namespace refluent::training
