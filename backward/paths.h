// How values lead to the targets of a backward pass.
#pragma once

#include <array>
#include <functional>
#include <unordered_set>

#include "graph/dependencies.h"
#include "graph/value_table.h"

namespace refluent::ir {

enum class Path : uint8_t {
  kSmooth,           // Differentiable all the way.
  kThroughGradient,  // Differentiable up to something whose gradient the targets use, so that zero is a true answer.
  kCut,              // Through floor, a comparison or the like.
  kStopped,          // Through stop_gradient.
  kStored,           // Through a stop_gradient that is then assigned, as an optimizer's update is.
  kLost,             // Differentiable, but through an assign or a capture that the backward pass cannot follow.
  kToLaterVersion,   // A smooth path that is right for a parameter, but not for one version of it. It is kSmooth too.
};

/// For every value, the kinds of path that lead from it to the targets.
class Paths {
 public:
  /// It goes no further back than a value for which `is_leaf` holds.
  explicit Paths(const Values& targets, const std::function<bool(const Value*)>& is_leaf = nullptr);

  bool has(const Value* from, Path kind) const { return witness(from, kind) != nullptr; }
  /// The op that makes some path of this kind what it is, or null if there is no such path.
  const Op* witness(const Value* from, Path kind) const;
  bool reaches(const Value* from) const { return witnesses_.contains(from); }

  /// The op that keeps the backward pass from giving the whole gradient of a value and nothing else, or null.
  const Op* obstacle(const Value* from) const;

  /// The forward values whose gradient would be wrong, because they or their recomputations have an obstacle.
  std::unordered_set<const Value*> incomplete() const;

 private:
  static constexpr size_t kKinds = 7;
  ValueTable<std::array<const Op*, kKinds>> witnesses_;
};

}  // namespace refluent::ir
