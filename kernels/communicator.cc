#include "kernels/communicator.h"

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <mutex>
#include <optional>

#include "graph/messages.h"
#include "kernels/mpi_plugin.h"

namespace refluent::kernels {
namespace {

struct Launch {
  const char* launcher;
  const char* variable;
  int size = 0;
};

// An MPI that does not speak a launcher's protocol reports one rank and no error, so the launcher's own word is needed.
// Slurm comes last: mpirun inside an allocation starts its daemons as a step of another size. SLURM_NTASKS will not do,
// because a batch script has it too.
std::optional<Launch> find_launch() {
  constexpr auto kLaunchers = std::to_array<Launch>({
      {"Open MPI's mpirun", "OMPI_COMM_WORLD_SIZE"},
      {"the launcher", "PMI_SIZE"},
      {"srun", "SLURM_STEP_NUM_TASKS"},
  });
  for (Launch launch : kLaunchers) {
    const char* size = std::getenv(launch.variable);
    if (size == nullptr) continue;
    launch.size = static_cast<int>(std::strtol(size, nullptr, 10));
    return launch.size > 1 ? std::optional(launch) : std::nullopt;
  }
  return std::nullopt;
}

const RefluentMpi& load_mpi(const Launch& launch) {
  const char* chosen = std::getenv("REFLUENT_MPI_PLUGIN");
  // Open MPI's own plug-ins look for its symbols in the global scope.
  void* library = dlopen(chosen != nullptr ? chosen : "librefluent_mpi.so", RTLD_NOW | RTLD_GLOBAL);
  const void* table = library != nullptr ? dlsym(library, "refluent_mpi_1") : nullptr;
  if (table == nullptr) {
    ir::fail(
        "{} started {} processes, but the MPI plug-in cannot be loaded: {}\n  It needs MPICH, or another MPI that has "
        "libmpi.so.12, on LD_LIBRARY_PATH. For any other MPI, build the plug-in as docs/distributed.md says, and name "
        "it in REFLUENT_MPI_PLUGIN.",
        launch.launcher, launch.size, dlerror());
  }
  return *static_cast<const RefluentMpi*>(table);
}

class Ranks final : public Communicator {
 public:
  Ranks() {
    const std::optional<Launch> launch = find_launch();
    if (!launch) return;
    mpi_ = &load_mpi(*launch);
    place_ = mpi_->join();
    if (place_.size != launch->size) {
      ir::fail(
          "{} started {} processes, but MPI sees {}, so each would work alone. The launcher does not belong to this "
          "MPI, which is {}.\n  Use that MPI's mpirun, or srun --mpi=pmi2, or build the plug-in for your MPI as "
          "docs/distributed.md says. If separate jobs are meant, unset {}.",
          launch->launcher, launch->size, place_.size, place_.library, launch->variable);
    }
    on_exit([](int status, void* self) { static_cast<Ranks*>(self)->end(status); }, this);
  }

  int rank() const override { return place_.rank; }
  int size() const override { return place_.size; }
  int local_rank() const override { return place_.local_rank; }

  void all_reduce(const Array& array) override {
    if (mpi_ == nullptr) return;
    const std::scoped_lock lock(mutex_);
    mpi_->all_reduce(array.bytes(), array.size(), is_float(array.dtype()), static_cast<int>(size_of(array.dtype())));
  }

  void broadcast(std::span<std::byte> bytes, int root) override {
    if (mpi_ == nullptr) return;
    const std::scoped_lock lock(mutex_);
    mpi_->broadcast(bytes.data(), std::ssize(bytes), root);
  }

  void leave() override { end(0); }

 private:
  void end(int status) const {
    // A forked child inherits the handler, but is no rank.
    if (mpi_ != nullptr && getpid() == process_) mpi_->leave(status);
  }

  const RefluentMpi* mpi_ = nullptr;
  RefluentPlace place_ = {.rank = 0, .size = 1, .local_rank = 0, .library = ""};
  const pid_t process_ = getpid();
  std::mutex mutex_;
};

}  // namespace

Communicator& communicator() {
  // Never destroyed, because it is needed while the process exits.
  static auto* const ranks = new Ranks();
  return *ranks;
}

std::string first_text(Communicator& ranks, std::string text) {
  const Array all = Array::zeros(DType::kInt64, {ranks.size()});
  const std::span<int64_t> lengths = all.values<int64_t>();
  lengths[ranks.rank()] = std::ssize(text);
  ranks.all_reduce(all);
  const auto first = std::ranges::find_if(lengths, [](int64_t length) { return length > 0; });
  if (first == lengths.end()) return {};
  text.resize(*first);
  ranks.broadcast(std::as_writable_bytes(std::span(text)), static_cast<int>(first - lengths.begin()));
  return text;
}

}  // namespace refluent::kernels
