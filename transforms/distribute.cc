#include "transforms/distribute.h"

#include "control_flow/insert.h"
#include "distributed/distributed.h"
#include "graph/messages.h"
#include "ops/ops.h"
#include "program/builder.h"
#include "program/names.h"
#include "transforms/data_parallel.h"

namespace refluent {
namespace {

using ir::Access;

// The fraction of the batch's rows that this rank is fed. It comes first, so that any op may read it.
Variable share_of_rows(const Program& program, ir::Value* input) {
  ir::Graph& graph = *Access::graph(program);
  std::vector<ir::Op*>& ops = graph.root()->ops;
  const auto declaration = std::ranges::find(ops, input->op);
  std::rotate(ops.begin(), declaration, declaration + 1);
  Variable share;
  ir::insert_ops(graph, *graph.root(), 1, [&] {
    const Variable rows = astype(Access::variable(program, input).size(0).in(program), DType::kFloat64);
    share = rows / maximum(all_reduce(rows), 1);
    return ir::Replacements();
  });
  return share;
}

}  // namespace

Program data_parallel(const Program& program, const Variables& split, const DataParallelOptions& options,
                      Location location) {
  const ir::Site site("data_parallel", location);
  Program copy = program.clone();
  ir::Graph& graph = *Access::graph(copy);
  if (transforms::communicates(graph)) ir::refuse("the program has an all_reduce, so it sees to its own gradients");
  const transforms::SharedValues shared{.gradients = transforms::applied_gradients(graph), .option = "the reduction "};
  if (shared.gradients.empty()) ir::refuse("the program updates nothing from a gradient. Add its optimizer first.");
  if (split.empty()) ir::refuse("it needs the inputs whose rows the ranks share");

  transforms::Inputs inputs;
  ir::Value* input = nullptr;
  for (const Variable& variable : split) {
    input = ir::counterpart(graph, *Access::graph(variable), Access::value(variable));
    if (std::ranges::count(graph.inputs, input) == 0 || input->type.rank() == 0) {
      ir::refuse(describe(input) + " is not an input that has rows");
    }
    inputs.split[input->op->attributes.text("name")] = input->type.shape;
  }
  std::optional<transforms::Reduction> declared;
  if (options.reduction) {
    declared = options.reduction == RowReduction::kSum ? transforms::Reduction::kSum : transforms::Reduction::kMean;
  }
  transforms::make_data_parallel(copy, shared, inputs, share_of_rows(copy, input), declared);
  return copy;
}

}  // namespace refluent
