// Where a run's arguments come from: the feed, the scope and initial values.
#pragma once

#include "executor/executor.h"
#include "graph/ir.h"

namespace refluent::execution {

/// Refuses a feed that names no input of the program.
void check_feed_names(const ir::Graph& graph, const Feed& feed);

/// The feed for an input, as it was given. Refuses one that is missing, or of the wrong shape.
const Array& fed_array(const ir::Value* input, const Feed& feed);

/// The same, in the input's type.
Array fed_value(const ir::Value* input, const Feed& feed);

/// Refuses a stored value that is not of the parameter's type.
void check_stored(const ir::Parameter& parameter, const Array& stored);

/// Whether the value fits but for being float32 where the parameter is narrow, or the other way round.
bool differs_only_in_storage(const ir::Parameter& parameter, const Array& stored);
/// Such a value in the parameter's type. It is an error if that changes any element.
Array in_storage_of(const ir::Parameter& parameter, const Array& stored);

/// A parameter's first value, which depends on the seed and its name alone.
Array initial_value(const ir::Parameter& parameter, int64_t seed);

/// What a fetch of the value gives: for a parameter, the version that the run stores.
ir::Value* latest_version(const ir::Graph& graph, ir::Value* value);

/// The name of the scope's counter of the runs that drew random numbers.
std::string random_counter_name(const ir::Graph& graph);

/// That counter's next value. It wraps around.
inline int64_t next_draw(int64_t count) { return static_cast<int64_t>(static_cast<uint64_t>(count) + 1); }

}  // namespace refluent::execution
