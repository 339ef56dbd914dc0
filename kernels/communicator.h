// The processes of one job, each of which is a rank.
#pragma once

#include <span>
#include <string>

#include "base/array.h"

namespace refluent::kernels {

/// Every rank must make the same calls, in the same order and with the same sizes. Each blocks until the others have.
/// If they make different ones, or one has failed or left, the call is an error on all that made it.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Its place among the ranks on this machine, which chooses its GPU.
  virtual int local_rank() const = 0;

  /// Replaces an array of numbers, in host memory, by the sum of every rank's.
  virtual void all_reduce(const Array& array) = 0;
  /// The same in two calls, between which the sum travels. `slot` pairs them. It takes fewer than 2^31 elements, and a
  /// job of several ranks.
  virtual void begin_all_reduce(int64_t slot, const Array& array) = 0;
  virtual void finish_all_reduce(int64_t slot, const Array& sum) = 0;
  /// Replaces the bytes by those of the rank `root`.
  virtual void broadcast(std::span<std::byte> bytes, int root) = 0;

  /// Comes before a sum that something else makes, such as a GPU, and fails as `all_reduce` would.
  virtual void meet(DType dtype, int64_t count) = 0;

  /// Makes the call that the other ranks are in, or make next, fail with this message. Returns the first failure, which
  /// is the same on every rank. A rank whose last call failed that way only gets it back.
  virtual std::string share_failure(const std::string& message) = 0;

  /// Ends the job on all ranks together. A process that exits with a failure before this call takes the others with it.
  virtual void leave() = 0;
};

/// This process's. The first call joins the job that `mpirun` or `srun` started; without those, it is the only rank.
/// A plug-in must be handed it, since its own copy of this function would join again.
Communicator& communicator();

/// The text of the first rank whose text is not empty, on every rank.
std::string first_text(Communicator& ranks, std::string text);

}  // namespace refluent::kernels
