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

bool lies_within(const Value* value, const Block* outer) {
  const Block* block = value->block;
  while (block != nullptr && block != outer) block = block->parent;
  return block == outer;
}

}  // namespace

void for_each_gradient_source(const Value* value, const EdgeVisitor& visit) {
  const Op* op = value->op;
  if (op == nullptr || op->kind != OpKind::kCall || op->blocks.size() == 1) {
    for_each_source(value, visit);
    return;
  }
  const auto edge = [&](const Value* source, Edge if_float) {
    return is_float(source->type.dtype) && is_float(value->type.dtype) ? if_float : Edge::kDiscrete;
  };
  for (Value* argument : op->inputs) visit(argument, edge(argument, Edge::kSmooth), *op);
  for (Value* capture : free_values(std::span(op->blocks).first(1)))
    visit(capture, edge(capture, Edge::kAssigned), *op);
}

Paths::Paths(const Values& targets) {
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
    const Op* inherited = witness(value, path);
    for_each_gradient_source(value, [&](const Value* source, Edge edge, const Op& op) {
      const std::optional<Path> longer = extend(path, edge, source);
      // Of several cuts the one nearest the input is blamed: it is where a float turns into a flag or an index.
      const bool blamed = longer != path || (path == Path::kCut && edge == Edge::kDiscrete);
      if (path == Path::kToLaterVersion && edge != Edge::kSmooth && edge != Edge::kPrevious) return;
      if (longer) note(source, *longer, blamed ? &op : inherited);
      if (path == Path::kSmooth && edge == Edge::kPrevious) note(source, Path::kToLaterVersion, &op);
    });
  }
}

const Op* Paths::witness(const Value* from, Path kind) const {
  const auto found = witnesses_.find(from);
  return found == witnesses_.end() ? nullptr : found->second[static_cast<size_t>(kind)];
}

const Op* Paths::obstacle(const Value* from) const {
  if (has(from, Path::kLost) || (from->op != nullptr && from->op->kind == OpKind::kParameter))
    return witness(from, Path::kLost);
  return witness(from, Path::kToLaterVersion);
}

std::unordered_set<const Value*> Paths::incomplete() const {
  std::unordered_set<const Value*> values;
  for (const auto& entry : witnesses_) {
    const Value* value = entry.first;
    if (obstacle(value) != nullptr) values.insert(value->repeats != nullptr ? value->repeats : value);
  }
  return values;
}

Activity::Activity(const Values& targets, const Values& inputs, const Block* within) {
  std::unordered_map<const Value*, std::vector<const Value*>> users;
  std::vector<const Value*> pending;
  for (const Value* target : targets) {
    if (users.try_emplace(target).second) pending.push_back(target);
  }
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (within != nullptr && !lies_within(value, within)) continue;
    for_each_gradient_source(value, [&](const Value* source, Edge edge, const Op& /*op*/) {
      if (edge != Edge::kSmooth && edge != Edge::kPrevious) return;
      const auto [entry, is_new] = users.try_emplace(source);
      entry->second.push_back(value);
      if (is_new) pending.push_back(source);
    });
  }

  pending.assign(inputs.begin(), inputs.end());
  while (!pending.empty()) {
    const auto found = users.find(pending.back());
    pending.pop_back();
    if (found == users.end() || !is_float(found->first->type.dtype) || !active_.insert(found->first).second) continue;
    pending.insert(pending.end(), found->second.begin(), found->second.end());
  }
}

}  // namespace refluent::ir
