// Between a graph and the message of proto/program.proto. program/program_file.cc turns the message into bytes.
#pragma once

#include "graph/ir.h"
#include "proto/program.pb.h"

namespace refluent::ir {

/// Ids index a table, so a file that defines `count` values may use only ids below this. The gaps are values that
/// left the program.
constexpr size_t id_limit(size_t count) { return (16 * count) + 65536; }

/// Everything that is reachable from the root, without the fields that frame a file.
proto::Program serialize(const Graph& graph);

/// Rewrites a message of an earlier format version as one of today's.
void migrate(proto::Program& message);

/// Fills a new graph from a message of any origin, and verifies it.
void deserialize(const proto::Program& message, Graph& graph);

}  // namespace refluent::ir
