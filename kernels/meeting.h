// Ranks meet before they exchange anything. That is how they learn that one has failed, has left, or is about to do
// something else, where MPI alone would wait for ever or add up what does not belong together.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "base/type.h"
#include "kernels/mpi_plugin.h"

namespace refluent::kernels {

/// What a rank comes to a meeting for.
struct Purpose {
  enum class Kind : uint8_t { kLeave, kBroadcast, kSum, kSumInBackground };

  Kind kind = Kind::kLeave;
  DType dtype = DType::kBool;
  int64_t count = 0;
};

/// How many seconds a rank waits for the others before it says so.
double patience();

class Meetings {
 public:
  Meetings(const RefluentMpi& mpi, const RefluentPlace& place);

  /// Waits for every rank. Returns what keeps them from going on, which is the same on all: the `failure` of the first
  /// that brings one, or how their purposes differ.
  std::optional<std::string> attend(const Purpose& purpose, const std::optional<std::string>& failure = std::nullopt);

  /// This rank was interrupted as it waited, so it can attend no other.
  bool is_abandoned() const { return is_waiting_; }

 private:
  void wait(bool complains);
  void listen();
  void complain(double seconds) const;

  const RefluentMpi& mpi_;
  RefluentPlace place_;
  double patience_;  // In seconds.
  std::array<int64_t, 3> numbers_ = {};
  bool is_waiting_ = false;
  int64_t meeting_ = 0;
  std::vector<int64_t> waiting_at_;  // The last meeting at which each rank has said that it waits.
};

}  // namespace refluent::kernels
