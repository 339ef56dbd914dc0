#include "training/replay.h"

#include <unordered_set>

#include "distributed/distributed.h"
#include "graph/dependencies.h"
#include "graph/messages.h"
#include "kernels/communicator.h"
#include "ops/ops.h"
#include "program/builder.h"

namespace refluent::training {
namespace {

using ir::Access;
using ir::Value;

// check_numerics looks only for NaN. This follows an infinity back from the watched values to the op that made it.
std::string find_infinity(const Executor& executor, const Variables& watched, const Feed& feed, const Scope& scope,
                          const RunOptions& options) {
  const Program program = watched[0].program();
  const ir::Graph& graph = *Access::graph(program);
  ir::Values starts;
  for (const Variable& variable : watched) starts.push_back(Access::value(variable));
  const ir::Liveness live(graph, starts);
  ir::Values floats;
  for (const ir::Op* op : graph.root()->ops) {
    std::ranges::copy_if(op->outputs, std::back_inserter(floats),
                         [&](const Value* value) { return live.contains(value) && is_float(value->type.dtype); });
  }
  std::vector<Fetch> fetches;
  for (Value* value : floats) fetches.emplace_back(all(isfinite(Access::variable(program, value))));
  const std::vector<Fetched> finite = executor.run(program, feed, fetches, scope, options);
  std::unordered_set<const Value*> infinite;
  for (size_t i = 0; i < floats.size(); ++i) {
    if (!finite[i].item<bool>()) infinite.insert(floats[i]);
  }

  const Value* origin = nullptr;
  for (ir::Values candidates = starts;;) {
    const auto found = std::ranges::find_if(candidates, [&](const Value* value) { return infinite.contains(value); });
    if (found == candidates.end()) break;
    origin = *found;
    candidates = origin->op->inputs;
    candidates.insert(candidates.end(), origin->op->captures.begin(), origin->op->captures.end());
  }
  if (origin == nullptr) return {};
  if (origin->op->kind == ir::OpKind::kData) return "the first infinity is in the feed " + describe(origin);
  if (origin->op->kind == ir::OpKind::kParameter) return "the first infinity is in the parameter " + describe(origin);
  return "the first infinity comes from " + describe(*origin->op->source);
}

}  // namespace

std::string find_cause(const Variables& watched, const Feed& feed, const Scope& scope, ExecutorOptions options,
                       std::optional<int64_t> seed) {
  if (watched.empty()) return {};
  const ir::Site site("train", "", 0);
  const Program program = watched[0].program();
  kernels::Communicator& ranks = kernels::communicator();
  const RunOptions run{.commit = false, .seed = seed};
  std::vector<Fetch> fetches(watched.begin(), watched.end());
  // With an all_reduce among its fetches, the search is one that all ranks make together.
  if (ranks.size() > 1) fetches.emplace_back(all_reduce(program.zeros({})));
  try {
    options.check_numerics = true;
    Executor(options).run(program, feed, fetches, scope, run);
  } catch (const Error& error) {
    return error.what();
  }
  options.check_numerics = false;
  std::string cause = find_infinity(Executor(options), watched, feed, scope, run);
  if (!cause.empty() && ranks.size() > 1) cause = fmt::format("on rank {}, {}", ranks.rank(), cause);
  cause = kernels::first_text(ranks, cause);
  return cause.empty() ? cause : cause + ".";
}

}  // namespace refluent::training
