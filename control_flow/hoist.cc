#include "control_flow/hoist.h"

#include <algorithm>

#include "graph/copier.h"
#include "graph/edits.h"
#include "graph/messages.h"
#include "program/builder.h"

namespace refluent::ir {
namespace {

bool assigns(const Op& op) {
  return op.kind == OpKind::kAssign || std::ranges::any_of(op.blocks, [](const Block* block) {
           return std::ranges::any_of(block->ops, [](const Op* inner) { return assigns(*inner); });
         });
}

// A random value takes the step's index only because it was built inside the loop. Outside, it is drawn once.
bool folds_index(const Op& op, const Block& body) {
  return op.kind == OpKind::kFoldKey && op.inputs[1] == body.arguments[0];
}

}  // namespace

void Hoister::request(Value* value, std::string_view role) {
  std::unordered_set<const Op*> found;
  for (Values pending = {value}; !pending.empty();) {
    const Value* source = pending.back();
    pending.pop_back();
    if (source->block != &body_) continue;
    if (source->op == nullptr) refuse(fmt::format("{} cannot be {}: it depends on the step", describe(value), role));
    Op& op = *source->op;
    if (marked_.contains(&op) || !found.insert(&op).second) continue;
    if (assigns(op)) {
      refuse(fmt::format("{} cannot be {}: {} assigns a parameter at each step. Build it before the loop.",
                         describe(value), role, describe(*op.source)));
    }
    if (op.kind == OpKind::kShapeOf && outside_.contains(op.inputs[0])) {
      Value* whole = outside_[op.inputs[0]];
      op.attributes.set("axis", op.attributes.integer("axis") + whole->type.rank() - op.inputs[0]->type.rank());
      op.inputs[0] = whole;
    }
    pending.insert(pending.end(), op.inputs.begin(), op.inputs.end() - (folds_index(op, body_) ? 1 : 0));
    pending.insert(pending.end(), op.captures.begin(), op.captures.end());
  }
  marked_.merge(found);
}

Replacements Hoister::finish(const std::map<size_t, Assigned>& assigned) {
  Replacements copies;
  if (marked_.empty()) return copies;
  Copier copier(graph_, Copier::Copies::kIndependent);
  for (const auto& [parameter, versions] : assigned) {
    copier.map(versions.read->output(), copies[versions.read->output()] = versions.before);
    marked_.erase(versions.read);
  }
  const auto changes = [&](const Value* value) { return copies.contains(value); };
  for (Op* op : body_.ops) {
    if (!marked_.contains(op)) continue;
    if (std::ranges::any_of(op->inputs, changes) || std::ranges::any_of(op->captures, changes)) {
      for (Value* output : copier.copy(*op, body_.parent)->outputs) copies[op->outputs[output->index]] = output;
      continue;
    }
    if (folds_index(*op, body_)) {
      op->kind = OpKind::kIdentity;
      op->inputs.pop_back();
    }
    move_to(*body_.parent, *op);
  }
  erase_moved_ops(body_);
  return copies;
}

}  // namespace refluent::ir
