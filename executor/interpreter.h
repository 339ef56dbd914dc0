#pragma once

#include <unordered_map>

#include "executor/records.h"
#include "graph/dependencies.h"

namespace refluent::execution {

/// Runs a program as it was written, op by op, with no pass in between.
class Interpreter {
 public:
  /// Computes one primitive, whose "sizes" are all numbers. `indices` are those of the loops that are running.
  using Evaluator = std::function<Arrays(const ir::Op& op, const Arrays& operands, const ir::Attributes& attributes,
                                         const ir::Integers& indices)>;

  /// The wanted values may lie inside blocks.
  Interpreter(Context& context, const ir::Graph& graph, const ir::Values& wanted, Evaluator evaluator);

  /// `given` are the outputs of the ops that stand for feeds, parameters and the random key.
  std::vector<Record> run(const ir::Values& given, const Arrays& arguments);

 private:
  Arrays look_up(std::span<ir::Value* const> values) const;
  Arrays run_block(const ir::Block& block, const Arrays& arguments);
  Arrays run_primitive(const ir::Op& op);
  Arrays run_loop(const ir::Op& op);

  Context& context_;
  const ir::Graph& graph_;
  const ir::Values& wanted_;
  const ir::Liveness live_;
  Evaluator evaluator_;
  Arrays arrays_;
  std::vector<Record> records_;
  // The places in `wanted_` of the values directly in each block, and of those anywhere within each loop.
  std::unordered_map<const ir::Block*, std::vector<size_t>> wanted_in_block_;
  std::unordered_map<const ir::Op*, std::vector<size_t>> wanted_in_loop_;
  ir::Integers indices_;
};

}  // namespace refluent::execution
