#pragma once

#include <span>

#include "kernels/native/routine.h"

namespace refluent::kernels::cpu {

/// When each value of an ordered routine is used, as positions in its code. A value from outside a loop lives until
/// the loop's end.
class Lifetimes {
 public:
  explicit Lifetimes(const native::Routine& routine);

  int position(int node) const { return positions_[node]; }
  /// Where the block's results are used.
  int end(int block) const { return ends_[block]; }
  /// Negative if nothing uses it.
  int last_use(int node) const { return last_uses_[node]; }
  /// One that only a loop's next step will make counts as far off.
  int next_use(int node, int after) const;
  /// The values that die as the block ends, besides its results.
  const std::vector<int>& outlasting(int block) const { return outlasting_[block]; }

 private:
  void number(int block, int& position);
  template <typename Visit>
  void for_each_use(int block, const Visit& visit) const;

  const native::Routine& routine_;
  std::vector<int> positions_, ends_, last_uses_;
  std::vector<int> starts_, uses_;  // The uses of node i are from starts_[i] up to the next start.
  std::vector<std::vector<int>> outlasting_;
};

}  // namespace refluent::kernels::cpu
