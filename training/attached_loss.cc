#include "training/attached_loss.h"

#include <ranges>

#include "graph/calls.h"
#include "graph/messages.h"
#include "nn/losses.h"
#include "ops/ops.h"
#include "program/builder.h"
#include "program/names.h"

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

bool is_softmax(const Op& op) {
  return op.kind == kCall && ir::find_call(op.attributes.text("name")) == ir::find_call("softmax");
}

int axis_of_softmax(const Op& call) {
  if (call.attributes.has("axis")) return static_cast<int>(call.attributes.integer("axis"));
  // Files of version 1 give their calls no attributes.
  for (const Op* op : call.blocks[0]->ops) {
    if (op->kind == kSum) return static_cast<int>(op->attributes.integers("axes")[0]);
  }
  return call.inputs[0]->type.rank() - 1;
}

// A second softmax would still train, but slowly, and to a loss that means nothing.
Scores scores_of(const Variable& output) {
  const ir::Value* value = Access::value(output);
  std::vector<const Op*> moves;
  for (; value->op != nullptr; value = value->op->inputs[0]) {
    if (value->op->kind == kIdentity) continue;
    if (value->op->kind != kReshape && value->op->kind != kPermute) break;
    moves.push_back(value->op);
  }
  const Op* call = value->op;
  if (call == nullptr || !is_softmax(*call)) return {output};

  Variable logits = Access::variable(output.program(), call->inputs[0]);
  std::optional<int> axis = axis_of_softmax(*call);
  for (const Op* move : std::views::reverse(moves)) {
    if (move->kind == kReshape) {
      logits = reshape(logits, Access::variable(output.program(), move->output()).sizes());
      axis.reset();  // Where it went, only the labels' shape can tell.
    } else {
      const ir::Integers& axes = move->attributes.integers("axes");
      logits = ir::emit(kPermute, {logits}, move->attributes);
      if (axis) axis = static_cast<int>(std::ranges::find(axes, *axis) - axes.begin());
    }
  }
  return {logits, axis};
}

// Labels are often saved as a column.
bool is_column(const Shape& labels, const Variable& output, int axis) {
  return std::ssize(labels) == output.rank() && labels[axis] == 1;
}

// Images have their classes second, and sequences last. The wrong one would train, to nonsense.
int class_axis_for(const Variable& output, const std::string& name, const Shape& labels, std::optional<int> known) {
  const Shape shape = with_any_rows(labels);
  const auto is_possible = [&](int axis) {
    const Shape numbers = is_column(shape, output, axis) ? without_axis(shape, axis) : shape;
    return output.shape()[axis] != 1 &&
           (fits(shape, output.shape()) || fits(numbers, without_axis(output.shape(), axis)));
  };
  const int second = known.value_or(1);
  const int last = known.value_or(output.rank() - 1);
  if (second != last && is_possible(second) && is_possible(last)) {
    ir::refuse(
        fmt::format("the classes of '{}' {} may lie along axis 1 or the last, since '{}' {} fits both. Say which, with "
                    "--class-axis.",
                    output.name(), to_string(output.shape()), name, to_string(labels)));
  }
  if (is_possible(second)) return second;
  if (is_possible(last)) return last;
  if (fits(shape, output.shape())) refuse_shapes(output, name, labels, "have a score for each of the classes");
  refuse_shapes(output, name, labels, "hold class numbers, without the axis of classes, or probabilities");
}

}  // namespace

AttachedLoss attach_cross_entropy(const Variable& output, const std::string& name, const Layout& labels,
                                  std::optional<int> class_axis) {
  if (output.rank() < 2) refuse_shapes(output, name, labels.shape, "have an axis for rows and one for classes");
  if (class_axis && *class_axis < 0) *class_axis += output.rank();
  if (class_axis && (*class_axis < 1 || *class_axis >= output.rank())) {
    ir::refuse(fmt::format("--class-axis must be an axis of '{}' {} after the rows", output.name(),
                           to_string(output.shape())));
  }
  const auto [scores, softmax_axis] = scores_of(output);
  if (class_axis && softmax_axis && class_axis != softmax_axis) {
    ir::refuse(fmt::format("'{}' is a softmax along axis {}, so --class-axis cannot be {}", output.name(),
                           *softmax_axis, *class_axis));
  }
  const int axis = class_axis_for(output, name, labels.shape, class_axis ? class_axis : softmax_axis);
  const Shape shape = with_any_rows(labels.shape);
  const auto with_classes_second = [axis](const Variable& x) { return axis == 1 ? x : moveaxis(x, axis, 1); };
  const Variable logits = with_classes_second(scores);

  if (fits(shape, output.shape())) {
    const Variable targets = with_classes_second(input_for(output, name, shape, output.dtype()));
    return {nn::cross_entropy(logits, astype(targets, logits.dtype())),
            mean(argmax(logits, {.axis = 1}) == argmax(targets, {.axis = 1}))};
  }
  // Class numbers may come as floats, as they do from a text file.
  const Variable given = input_for(output, name, shape, labels.is_float ? DType::kFloat64 : DType::kInt64);
  Variable classes = astype(given, DType::kInt64);
  if (is_float(given.dtype())) classes = check(classes, given == floor(given), "a label is not a whole number");
  if (is_column(shape, output, axis)) classes = squeeze(classes, axis);
  const Variable counted = classes != nn::CrossEntropyOptions().ignore_index;
  const auto count = [](const Variable& flags) { return sum(astype(flags, DType::kFloat64)); };
  return {nn::cross_entropy(logits, classes), count(argmax(logits, {.axis = 1}) == classes) / count(counted)};
}

AttachedLoss attach_mse(const Variable& output, const std::string& name, const Layout& targets) {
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
