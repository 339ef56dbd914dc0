#include "tests/program/sample_program.h"

#include "program/builder.h"

namespace refluent::testing {

Program sample_program() {
  using enum ir::OpKind;
  using ir::Access;
  using ir::Value;

  const ir::Site site("model", "model.py", 12);
  const Program program({.name = "sample", .seed = -7});
  ir::Graph& graph = *Access::graph(program);
  const auto append = [&](ir::Block* block, ir::OpKind kind, ir::Values inputs, ir::Attributes attributes = {},
                          std::vector<ir::Block*> blocks = {}) {
    return graph.append(block, kind, std::move(inputs), std::move(attributes), ir::Site::current(), std::move(blocks))
        ->output();
  };
  ir::Block* root = graph.root();
  const ir::Type row{DType::kFloat32, {2}};

  Value* x = Access::value(program.data("x", {kUnknown, 2}));
  const Initializer normal(
      [](const Shape&) { return InitialValue{.kind = InitialValue::Kind::kNormal, .first = 0, .second = 0.1}; });
  const Variable weights = program.parameter("w", {2}, {.init = normal});
  Value* w = Access::value(weights);
  program.parameter("table", {1, 2}, {.trainable = false});
  program.parameter("count", {}, {.dtype = DType::kInt32, .init = 3, .trainable = false});
  graph.parameters.back().optimizer_state = true;
  Value* flag = Access::value(program.constant(Array::scalar(true)));
  Value* length = append(root, kShapeOf, {x}, {{"axis", 0}});

  // As a block whose building failed would, this one leaves a name and a gap in the ids.
  Value* abandoned = append(graph.new_block(root), kNegative, {w});
  graph.add_name(abandoned, "abandoned");

  ir::Block* body = graph.new_block(root);
  graph.add_argument(body, {DType::kInt64, {}});
  Value* carry = graph.add_argument(body, row);
  Value* slice = graph.add_argument(body, row);
  ir::Block* yes = graph.new_block(body);
  yes->results = {append(yes, kMultiply, {slice, w})};
  ir::Block* no = graph.new_block(body);
  no->results = {carry};
  Value* chosen = append(body, kCond, {flag}, {}, {yes, no});
  body->results = {append(body, kTanh, {chosen})};
  Value* last = append(root, kScan, {w, x, length},
                       {{"carries", 1}, {"reverse", 1}, {"sizes", ir::Integers{ir::kFromOperand}}}, {body});
  graph.add_name(last, "h");
  graph.add_name(last, "state \"α\"\n");
  Value* loss = append(root, kSum, {last}, {{"axes", ir::Integers{0}}});
  graph.add_name(loss, "loss");
  body->results.push_back(chosen);
  graph.add_output(last->op, {DType::kFloat32, {kUnknown, 2}});

  const ir::Site backward(std::make_shared<const ir::Source>(ir::Source{"minimize", "model.py", 20, loss->op->source}));
  Value* gradient = Access::value(program.constant(Array::of<float>({0.1F, -0.0F})));
  append(root, kIdentity, {last})->repeats = last;
  graph.gradients = {{1, w, gradient}, {1, abandoned, gradient}};
  assign(weights, Access::variable(program, gradient));
  graph.outputs = {loss};
  graph.backward_passes = 1;
  graph.random_streams = 5;
  graph.optimizer_counts["SGD"] = 2;
  return program;
}

}  // namespace refluent::testing
