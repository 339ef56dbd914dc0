#include "backward/paths.h"

#include <optional>

namespace refluent::ir {
namespace {

bool is_stopped(const Value* value) {
  while (value->op != nullptr && value->op->kind == OpKind::kIdentity) value = value->op->inputs[0];
  return value->op != nullptr && value->op->kind == OpKind::kStopGradient;
}

// What a path becomes when it is extended backwards by one edge.
std::optional<Path> extend(Path path, Edge edge, const Value* source) {
  const bool differentiable = path == Path::kSmooth || path == Path::kThroughGradient;
  switch (edge) {
    case Edge::kSmooth:
    case Edge::kPrevious:
      return path;
    case Edge::kDiscrete:
      return path == Path::kStopped || path == Path::kStored ? path : Path::kCut;
    case Edge::kStopped:
      return path == Path::kStored ? path : Path::kStopped;
    case Edge::kAssigned:
      if (is_stopped(source)) return Path::kStored;
      return differentiable ? Path::kLost : path;
    case Edge::kTarget:
      return differentiable ? Path::kThroughGradient : path;
    case Edge::kShape:
      break;
  }
  return std::nullopt;
}

}  // namespace

Paths::Paths(const Values& targets, const std::function<bool(const Value*)>& is_leaf) {
  // A smooth path has no op to blame, but a null witness would mean no path.
  static const Op kNoOp;
  std::vector<std::pair<const Value*, Path>> pending;
  const auto note = [&](const Value* value, Path path, const Op* witness) {
    const Op*& known = witnesses_[value][static_cast<size_t>(path)];
    if (known != nullptr) return;
    known = witness;
    pending.emplace_back(value, path);
  };
  for (const Value* target : targets) note(target, Path::kSmooth, &kNoOp);
  while (!pending.empty()) {
    const auto [value, path] = pending.back();
    pending.pop_back();
    if (is_leaf && is_leaf(value)) continue;
    const Op* inherited = witness(value, path);
    for_each_gradient_source(value, [&](const Value* source, Edge edge, const Op& op) {
      const std::optional<Path> longer = extend(path, edge, source);
      // Of several cuts the one nearest the input is blamed: it is where a float turns into a flag or an index.
      const bool blamed = longer != path || (path == Path::kCut && edge == Edge::kDiscrete);
      if (path == Path::kToLaterVersion && !is_differentiable(edge)) return;
      if (longer) note(source, *longer, blamed ? &op : inherited);
      if (path == Path::kSmooth && edge == Edge::kPrevious) note(source, Path::kToLaterVersion, &op);
    });
  }
}

const Op* Paths::witness(const Value* from, Path kind) const {
  const auto* found = witnesses_.find(from);
  return found == nullptr ? nullptr : (*found)[static_cast<size_t>(kind)];
}

const Op* Paths::obstacle(const Value* from) const {
  if (has(from, Path::kLost) || (from->op != nullptr && from->op->kind == OpKind::kParameter))
    return witness(from, Path::kLost);
  return witness(from, Path::kToLaterVersion);
}

std::unordered_set<const Value*> Paths::incomplete() const {
  std::unordered_set<const Value*> values;
  for (const Value* value : witnesses_.keys()) {
    if (obstacle(value) != nullptr) values.insert(value->repeats != nullptr ? value->repeats : value);
  }
  return values;
}

}  // namespace refluent::ir
