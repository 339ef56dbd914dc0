#pragma once

#include <string>

#include "backward/paths.h"

namespace refluent::ir {

enum class Verdict : uint8_t {
  kExists,  // Perhaps as true zeros.
  kNotFloat,
  kLost,         // Some differentiable path runs through an assign, or a custom gradient's capture.
  kCut,          // Every path is cut, and not all of them by stop_gradient.
  kStopped,      // Every path is cut by stop_gradient.
  kUnconnected,  // No path, unless through an earlier update of a parameter.
};

Verdict verdict_of(const Paths& paths, const Value* input);

/// Says whether the targets have a gradient with respect to an input and, if not, why.
class Diagnosis {
 public:
  Diagnosis(const Graph& graph, Values targets) : graph_(graph), targets_(std::move(targets)), paths_(targets_) {}

  Verdict verdict(const Value* input) const { return verdict_of(paths_, input); }
  /// The op that the verdict blames, or null.
  const Op* culprit(const Value* input) const;
  /// For any verdict but kExists: the reason in a few words, and the whole message with its remedy.
  std::string reason(const Value* input) const;
  std::string message(const Value* input) const;

  const Paths& paths() const { return paths_; }

 private:
  std::string remedy(const Value* input) const;
  std::string nearest_float(const Value* input) const;
  std::string actual_dependencies() const;

  const Graph& graph_;
  Values targets_;
  Paths paths_;
};

}  // namespace refluent::ir
