#include "training/attached_loss.h"

#include "graph/builder.h"
#include "graph/messages.h"
#include "graph/names.h"
#include "nn/losses.h"
#include "ops/ops.h"

namespace refluent::training {
namespace {

using ir::Access;
using ir::Op;
using enum ir::OpKind;

Shape with_any_rows(Shape shape) {
  shape[0] = kUnknown;
  return shape;
}

bool fits(const Shape& a, const Shape& b) { return ir::compatible({DType::kBool, a}, {DType::kBool, b}); }

Shape without_axis(Shape shape, int axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

Variable input_for(const Variable& output, const std::string& name, const Shape& shape, DType dtype) {
  const Program program = output.program();
  ir::Value* declared = ir::find_declared(*Access::graph(program), name);
  if (declared != nullptr && declared->op->kind == kData) return Access::variable(program, declared);
  return program.data(name, shape, dtype);
}

[[noreturn]] void refuse_shapes(const Variable& output, const std::string& name, const Shape& shape,
                                std::string_view wanted) {
  ir::refuse(fmt::format("'{}' has the shape {}, but the output '{}' has {}. It must {}.", name, to_string(shape),
                         output.name(), to_string(output.shape()), wanted));
}

struct Scores {
  Variable logits;
  std::optional<int> class_axis = std::nullopt;
};

// A second softmax would still train, but slowly, and to a loss that means nothing.
Scores scores_of(const Variable& output) {
  const ir::Value* value = Access::value(output);
  bool reshaped = false;
  while (value->op != nullptr && (value->op->kind == kIdentity || value->op->kind == kReshape)) {
    reshaped |= value->op->kind == kReshape;
    value = value->op->inputs[0];
  }
  const Op* call = value->op;
  if (call == nullptr || call->kind != kCall || call->attributes.text("name") != "softmax") return {output};

  const Variable logits = Access::variable(output.program(), call->inputs[0]);
  int axis = logits.rank() - 1;
  for (const Op* op : call->blocks[0]->ops) {
    if (op->kind == kSum) axis = static_cast<int>(op->attributes.integers("axes")[0]);
  }
  // Where the axis went in a reshape, only the labels' shape can tell.
  return reshaped ? Scores{reshape(logits, output.sizes())} : Scores{logits, axis};
}

}  // namespace

AttachedLoss attach_cross_entropy(const Variable& output, const std::string& name, const formats::StoredArray& labels) {
  if (output.rank() < 2) refuse_shapes(output, name, labels.shape, "have an axis for rows and one for classes");
  const auto [scores, known_axis] = scores_of(output);
  const Shape shape = with_any_rows(labels.shape);
  const int last = output.rank() - 1;
  const auto with_classes_second = [](const Variable& x, int axis) { return axis == 1 ? x : moveaxis(x, axis, 1); };

  if (fits(shape, output.shape())) {
    const int axis = known_axis.value_or(1);
    if (output.shape()[axis] == 1) refuse_shapes(output, name, labels.shape, "have a score for each of the classes");
    const Variable logits = with_classes_second(scores, axis);
    const Variable targets = with_classes_second(input_for(output, name, shape, output.dtype()), axis);
    return {nn::cross_entropy(logits, astype(targets, logits.dtype())),
            mean(argmax(logits, {.axis = 1}) == argmax(targets, {.axis = 1}))};
  }
  for (const int axis : {known_axis.value_or(1), known_axis.value_or(last)}) {
    // Labels are often saved as a column.
    const bool is_column = std::ssize(shape) == output.rank() && shape[axis] == 1;
    if (!fits(is_column ? without_axis(shape, axis) : shape, without_axis(output.shape(), axis))) continue;
    const Variable logits = with_classes_second(scores, axis);
    // Class numbers may come as floats, as they do from a text file.
    const Variable given = input_for(output, name, shape, labels.is_float() ? DType::kFloat64 : DType::kInt64);
    Variable classes = astype(given, DType::kInt64);
    if (is_float(given.dtype())) classes = check(classes, given == floor(given), "a label is not a whole number");
    if (is_column) classes = squeeze(classes, axis);
    const Variable counted = classes != nn::CrossEntropyOptions().ignore_index;
    const auto count = [](const Variable& flags) { return sum(astype(flags, DType::kFloat64)); };
    return {nn::cross_entropy(logits, classes), count(argmax(logits, {.axis = 1}) == classes) / count(counted)};
  }
  refuse_shapes(output, name, labels.shape, "hold class numbers, without the axis of classes, or probabilities");
}

AttachedLoss attach_mse(const Variable& output, const std::string& name, const formats::StoredArray& targets) {
  const Shape shape = with_any_rows(targets.shape);
  // [n] against [n, 1] must not broadcast to every pair.
  const auto without_ones = [](Shape sizes) {
    if (!sizes.empty()) sizes.erase(std::remove(sizes.begin() + 1, sizes.end(), 1), sizes.end());
    return sizes;
  };
  if (!fits(shape, output.shape()) && !fits(without_ones(shape), without_ones(output.shape()))) {
    refuse_shapes(output, name, targets.shape, "have the output's shape");
  }
  const Variable given = astype(input_for(output, name, shape, output.dtype()), output.dtype());
  return {nn::mse_loss(output, reshape(given, output.sizes()))};
}

}  // namespace refluent::training
