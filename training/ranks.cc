#include "training/ranks.h"

#include <sched.h>
#include <sys/utsname.h>

#include "base/memory.h"
#include "graph/messages.h"
#include "kernels/communicator.h"

namespace refluent::training {

using kernels::communicator;

bool leads() { return communicator().rank() == 0; }

std::string share_failure(const std::string& message) {
  return communicator().share_failure(leads() ? message
                                              : fmt::format("on rank {}, {}", communicator().rank(), message));
}

void on_every_rank(const std::function<void()>& work) {
  try {
    work();
    communicator().meet(DType::kBool, 0);
  } catch (const SharedError&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw SharedError(share_failure("out of memory"));
  } catch (const std::exception& error) {
    throw SharedError(share_failure(error.what()));
  }
}

void require_agreement(const Description& description) {
  on_every_rank([&] {
    const auto found = differences(description, kernels::first_text(communicator(), to_text(description)));
    if (found.empty()) return;
    ir::fail("the job has {}, but on rank 0 it has {}. Every rank needs the same files and options.", found[0].first,
             found[0].second);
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
  return std::max(
      1, ir::processor_limit(CPU_COUNT(&allowed)) / static_cast<int>(std::ranges::count(all.values<int64_t>(), own)));
}

}  // namespace refluent::training
