#include "control_flow/hoist.h"

#include <unordered_set>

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

Value* hoist(const OpenBlock& loop, Value* value, std::string_view role) {
  Block& body = *loop.block;
  if (value->block != &body) return value;

  // A parameter's read stays, since it may become a carry. What moves reads the version from before the loop.
  Replacements outer_versions;
  for (const auto& [parameter, read] : loop.parameter_reads) outer_versions[read->output()] = read->inputs[0];
  if (outer_versions.contains(value)) return outer_versions[value];

  std::unordered_set<Op*> moving;
  for (Values pending = {value}; !pending.empty();) {
    const Value* source = pending.back();
    pending.pop_back();
    if (source->block != &body || outer_versions.contains(source)) continue;
    if (source->op == nullptr) refuse(fmt::format("{} cannot be {}: it depends on the step", describe(value), role));
    if (!moving.insert(source->op).second) continue;
    const Op& op = *source->op;
    if (assigns(op)) {
      refuse(fmt::format("{} cannot be {}: {} assigns a parameter at each step. Build it before the loop.",
                         describe(value), role, describe(*op.source)));
    }
    pending.insert(pending.end(), op.inputs.begin(), op.inputs.end() - (folds_index(op, body) ? 1 : 0));
    pending.insert(pending.end(), op.captures.begin(), op.captures.end());
  }

  for (Op* op : body.ops) {
    if (!moving.contains(op)) continue;
    if (folds_index(*op, body)) {
      op->kind = OpKind::kIdentity;
      op->inputs.pop_back();
    }
    op->parent = body.parent;
    for (Value* output : op->outputs) output->block = body.parent;
    for (Block* block : op->blocks) block->parent = body.parent;
    replace_uses(*op, outer_versions);
    body.parent->ops.push_back(op);
  }
  std::erase_if(body.ops, [&](Op* op) { return moving.contains(op); });
  return value;
}

}  // namespace refluent::ir
