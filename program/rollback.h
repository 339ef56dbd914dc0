// Makes each call by the user a transaction: if it throws, the programs that it built on are as they were before it.
#pragma once

#include <memory>

#include "graph/ir.h"

namespace refluent::ir {

class Site;

/// These bracket the life of an outermost site. Transactions nest, where a call runs a function of the user's.
void begin_transaction(const Site& site);
/// Rolls back if an exception is on its way out. It does nothing for a site that began no transaction.
void end_transaction(const Site& site);

/// Call it before building on a graph. It notes the graph's state for each transaction that has not yet seen it.
void checkpoint(const std::shared_ptr<Graph>& graph);

/// Changes a parameter's newest version, in a way that can be rolled back.
void set_latest(Graph& graph, size_t parameter, Value* version);

}  // namespace refluent::ir
