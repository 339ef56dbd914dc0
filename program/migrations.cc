// Brings a file of an earlier format version up to today's, so that the rest of the library knows only that.
#include <algorithm>

#include "program/serialization.h"

namespace refluent::ir {
namespace {

proto::Attribute* find_attribute(proto::Op& op, std::string_view name) {
  const auto found = std::ranges::find(*op.mutable_attributes(), name, &proto::Attribute::name);
  return found == op.mutable_attributes()->end() ? nullptr : &*found;
}

using Definitions = std::map<int, const proto::Value*>;

Definitions values_by_id(const proto::Program& message) {
  Definitions values;
  for (const proto::Block& block : message.blocks()) {
    for (const proto::Value& argument : block.arguments()) values[argument.id()] = &argument;
    for (const proto::Op& op : block.ops()) {
      for (const proto::Value& output : op.outputs()) values[output.id()] = &output;
    }
  }
  return values;
}

// "argsort" gave only the places. A damaged one is left for the reader to refuse.
void sort_with_values(proto::Op& op, Definitions& values) {
  if (op.inputs_size() != 1 || op.outputs_size() != 1 || !values.contains(op.inputs(0))) return;
  const int largest = values.rbegin()->first;
  if (largest == std::numeric_limits<int>::max()) return;
  const proto::Value& x = *values[op.inputs(0)];
  proto::Value& sorted = *op.add_outputs();
  sorted.set_id(largest + 1);
  sorted.set_dtype(x.dtype());
  *sorted.mutable_shape() = x.shape();
  values[sorted.id()] = &sorted;
  op.mutable_outputs()->SwapElements(0, 1);
  op.set_kind("sort");
}

// Only the name of the call that built an assignment told that it stores a running statistic.
void mark_statistic(const proto::Program& message, proto::Op& op) {
  if (!op.has_source() || op.source() < 0 || op.source() >= message.sources_size()) return;
  const std::string_view function = message.sources(op.source()).function();
  if (function != "batch_norm" && function != "instance_norm") return;
  proto::Attribute& flag = *op.add_attributes();
  flag.set_name("statistic");
  flag.set_integer(1);
}

// A "recompute" of 2 marked a loop over chunks.
void mark_chunks(proto::Op& op) {
  proto::Attribute* flag = find_attribute(op, "recompute");
  if (flag == nullptr || flag->integer() != 2) return;
  flag->set_name("chunks");
  flag->set_integer(1);
}

void from_version_1(proto::Program& message) {
  Definitions values = values_by_id(message);
  for (proto::Block& block : *message.mutable_blocks()) {
    for (proto::Op& op : *block.mutable_ops()) {
      if (op.kind() == "argsort") sort_with_values(op, values);
      if (op.kind() == "assign") mark_statistic(message, op);
      if (op.kind() == "scan") mark_chunks(op);
    }
  }
}

}  // namespace

void migrate(proto::Program& message) {
  if (message.version() <= 1) from_version_1(message);
}

}  // namespace refluent::ir
