#include "kernels/communicator.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <optional>
#include <utility>

#include "graph/messages.h"
#include "kernels/launch.h"
#include "kernels/meeting.h"
#include "kernels/transfers.h"

namespace refluent::kernels {
namespace {

const RefluentMpi& load_mpi(const Launch& launch) {
  const char* chosen = std::getenv("REFLUENT_MPI_PLUGIN");
  // Open MPI's own plug-ins look for its symbols in the global scope.
  void* library = dlopen(chosen != nullptr ? chosen : "librefluent_mpi.so", RTLD_NOW | RTLD_GLOBAL);
  const void* table = library != nullptr ? dlsym(library, "refluent_mpi_2") : nullptr;
  if (table == nullptr) {
    ir::fail(
        "{}, but the MPI plug-in cannot be loaded: {}\n  It needs MPICH, or another MPI that has "
        "libmpi.so.12, on LD_LIBRARY_PATH. For any other MPI, build the plug-in as docs/distributed.md says, and name "
        "it in REFLUENT_MPI_PLUGIN. If separate jobs are meant, unset {}.",
        launch.describe(), dlerror(), launch.variable);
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
    if (launch->is_exact ? place_.size != launch->size : place_.size < launch->size) {
      ir::fail(
          "{}, but MPI sees {}, so each would work alone. The launcher does not belong to this "
          "MPI, which is {}.\n  Use that MPI's mpirun, or srun --mpi=pmi2, or build the plug-in for your MPI as "
          "docs/distributed.md says. If separate jobs are meant, unset {}.",
          launch->describe(), place_.size, place_.library, launch->variable);
    }
    if (place_.size == 1) {
      ir::warn(fmt::format("{}, and MPI sees no other. If there are others, the launcher does not belong to {}.",
                           launch->describe(), place_.library));
    }
    meetings_.emplace(*mpi_, place_);
    transfers_.emplace(*mpi_, place_.allows_thread, mutex_);
    on_exit([](int status, void* self) { static_cast<Ranks*>(self)->end(status); }, this);
  }

  int rank() const override { return place_.rank; }
  int size() const override { return place_.size; }
  int local_rank() const override { return place_.local_rank; }

  void all_reduce(const Array& array) override {
    if (mpi_ == nullptr) return;
    const std::scoped_lock lock(mutex_);
    attend({Purpose::Kind::kSum, array.dtype(), array.size()});
    mpi_->all_reduce(array.bytes(), array.size(), is_float(array.dtype()), static_cast<int>(size_of(array.dtype())));
  }

  void begin_all_reduce(int64_t slot, const Array& array) override {
    const std::scoped_lock lock(mutex_);
    transfers().prepare(slot, array);
    attend({Purpose::Kind::kSumInBackground, array.dtype(), array.size()});
    transfers().begin(slot);
  }

  void finish_all_reduce(int64_t slot, const Array& sum) override {
    const std::scoped_lock lock(mutex_);
    transfers().finish(slot, sum);
  }

  void broadcast(std::span<std::byte> bytes, int root) override {
    if (mpi_ == nullptr) return;
    const std::scoped_lock lock(mutex_);
    attend({.kind = Purpose::Kind::kBroadcast, .count = std::ssize(bytes)});
    mpi_->broadcast(bytes.data(), std::ssize(bytes), root);
  }

  void meet(DType dtype, int64_t count) override {
    if (mpi_ == nullptr) return;
    const std::scoped_lock lock(mutex_);
    attend({Purpose::Kind::kSum, dtype, count});
  }

  std::string share_failure(const std::string& message) override {
    if (mpi_ == nullptr) return message;
    const std::scoped_lock lock(mutex_);
    if (!failure_) failure_ = meetings_->attend({}, message);
    return std::exchange(failure_, std::nullopt).value();
  }

  void leave() override { end(0); }

 private:
  Transfers& transfers() {
    if (!transfers_) ir::fail("only the ranks of a job can sum in the background");
    return *transfers_;
  }

  void attend(const Purpose& purpose) {
    failure_ = meetings_->attend(purpose);
    if (failure_) throw Error(*failure_);
  }

  void end(int status) {
    // A forked child inherits the handler, but is no rank.
    if (mpi_ == nullptr || getpid() != process_ || std::exchange(has_left_, true)) return;
    transfers_->stop();
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (status == 0 && (!lock || meetings_->is_abandoned())) status = 1;
    // Ranks that still have something to exchange learn that this one never will.
    while (status == 0 && meetings_->attend({})) {
    }
    if (status == 0) transfers_->wait_for_all();
    mpi_->leave(status);
  }

  const RefluentMpi* mpi_ = nullptr;
  RefluentPlace place_ = {.rank = 0, .size = 1, .local_rank = 0, .library = ""};
  const pid_t process_ = getpid();
  std::recursive_mutex mutex_;  // A signal's handler may come in during a wait.
  std::optional<Meetings> meetings_;
  std::optional<Transfers> transfers_;
  std::optional<std::string> failure_;  // Of the last call.
  bool has_left_ = false;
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
