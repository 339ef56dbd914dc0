// The program is specialised with every size known but the count of rows. An axis of unknown size is then the axis of
// rows, and one pass over the ops can tell how each value depends on them. Whatever it cannot follow is unknown.
#include "transforms/reduction.h"

#include <optional>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "graph/dependencies.h"
#include "graph/edits.h"
#include "graph/op_table.h"
#include "passes/specialize.h"
#include "program/builder.h"

namespace refluent::transforms {
namespace {

using ir::Op;
using ir::Value;
using enum ir::OpKind;

enum class Form : uint8_t {
  kZero,
  kFixed,    // The rows have no say in it.
  kRows,     // A part for each row, which depends on that row alone.
  kShares,   // Likewise, but divided by a total, so that the parts add up to a mean.
  kCount,    // In proportion to the number of rows.
  kOfCount,  // Some other function of that number.
  kTotal,    // A sum over the rows.
  kInverse,  // A fixed value over a count or a total.
  kAverage,
  kOther,
};
using enum Form;

struct Meaning {
  Form form = kFixed;
  bool learns = false;  // A parameter's gradient may pass through it.

  bool operator==(const Meaning&) const = default;
};

bool is_fixed(Form form) { return form == kZero || form == kFixed; }
bool is_additive(Form form) { return form == kCount || form == kTotal; }
bool is_size(Form form) { return is_fixed(form) || form == kCount || form == kOfCount; }
int64_t unknown_axes(const Value* value) { return std::ranges::count(value->type.shape, kUnknown); }

// The form of a sum, and of a choice that the rows have no say in.
Form join(Form a, Form b) {
  if (a > b) std::swap(a, b);
  if (a == kZero || a == b) return b;
  if (a == kFixed && (b == kRows || b == kAverage)) return b;
  if (is_size(a) && is_size(b)) return kOfCount;
  return a == kCount && b == kTotal ? kTotal : kOther;
}

Form product(Form a, Form b) {
  if (a > b) std::swap(a, b);
  if (is_fixed(a)) return std::max(b, kFixed);
  if (a == kRows && b == kRows) return kRows;
  if (a == kRows && (b == kShares || b == kInverse)) return kShares;
  if (is_additive(a) && b == kInverse) return kAverage;
  return is_size(a) && is_size(b) ? kOfCount : kOther;
}

// The user's calls that built a batch norm.
using Calls = std::unordered_set<const ir::Source*>;

// The axis along which an op combines or moves elements, if it has one.
std::optional<int64_t> working_axis(const Op& op) {
  if (op.attributes.has("axis")) return op.attributes.integer("axis");
  return op.kind == kSetAt || op.kind == kLastOccurrence || op.kind == kSearchSorted ? std::optional(0) : std::nullopt;
}

class Analysis {
 public:
  Analysis(const ir::Graph& function, Calls batch_norms)
      : meanings_(function.values.size()), batch_norms_(std::move(batch_norms)) {}

  Meaning& operator[](const Value* value) { return meanings_[value->id]; }

  void run(const ir::Block& block) {
    for (const Op* op : block.ops) {
      if (op->kind == kCond) {
        run_cond(*op);
      } else if (ir::is_loop(op->kind)) {
        run_loop(ir::Loop(*op));
      } else {
        const bool learns = std::ranges::any_of(op->inputs, [&](const Value* input) { return (*this)[input].learns; });
        const Form shared = form_of(*op);
        for (const Value* output : op->outputs) (*this)[output] = {shared, learns && is_float(output->type.dtype)};
      }
    }
  }

  /// The tags of the divisors that are totals.
  std::vector<int64_t> totals;

 private:
  Form form(const Value* value) { return (*this)[value].form; }
  Meaning either(const Value* a, const Value* b) {
    return {join(form(a), form(b)), (*this)[a].learns || (*this)[b].learns};
  }

  bool is_of_batch_norm(const Op& op) const {
    const ir::Source* source = op.source.get();
    while (source->forward) source = source->forward.get();
    return batch_norms_.contains(source);
  }

  Form form_of(const Op& op) {
    if (const Array* constant = ir::constant_of(op.output())) {
      return *constant == Array::zeros(constant->dtype(), constant->shape()) ? kZero : kFixed;
    }
    if (op.kind == kCheck) return form(op.inputs[0]);
    if (op.kind == kAllReduce) return kFixed;
    const auto all = [&](std::span<Value* const> values, auto test) {
      return std::ranges::all_of(values, [&](const Value* value) { return test(form(value)); });
    };
    if (all(op.inputs, is_fixed)) return op.kind == kBroadcastTo ? form(op.inputs[0]) : kFixed;
    if (!all(op.inputs, [](Form form) { return form != kOther; }) || !all(op.size_operands(), is_size)) return kOther;
    if (op.kind == kShapeOf) return kCount;

    const int64_t axes = unknown_axes(op.output());
    // Its statistics are per rank by definition.
    if (is_of_batch_norm(op)) return axes > 0 ? kRows : kFixed;
    if (axes > 1 || mixes_rows(op)) return kOther;
    if (axes == 1 && all(op.operands(), [](Form form) { return is_fixed(form) || form == kRows; })) return kRows;

    const Form found = arithmetic(op);
    if (axes == 1) return found == kShares ? kShares : kOther;
    if (found != kRows && found != kShares) return found == kOther && all(op.inputs, is_size) ? kOfCount : found;
    if (op.kind != kSum && op.kind != kReduceTo && op.kind != kMatmul) return kOther;
    return found == kRows ? kTotal : kAverage;
  }

  // Such as a slice, a sort or a running sum along the rows.
  bool mixes_rows(const Op& op) {
    if (has(op.kind, ir::Trait::kMatrix)) {
      const Shape& matrices = op.inputs[0]->type.shape;
      return matrices.back() == kUnknown || matrices.end()[-2] == kUnknown;
    }
    if (!working_axis(op)) return false;
    const Shape& shape = op.inputs[0]->type.shape;
    const int64_t axis = *working_axis(op);
    if (op.kind != kConcat) return axis < std::ssize(shape) && shape[axis] == kUnknown;
    const auto has_rows = [&](const Value* piece) { return piece->type.shape[axis] == kUnknown; };
    return std::ranges::any_of(op.inputs, has_rows) && !std::ranges::all_of(op.inputs, has_rows);
  }

  Form arithmetic(const Op& op) {
    const Value* x = op.inputs[0];
    const bool is_exact = is_float(op.output()->type.dtype) || !is_float(x->type.dtype);
    if (has(op.kind, ir::Trait::kLinear) && op.operands().size() == 1)
      return is_exact && op.output()->type.dtype != DType::kBool ? form(x) : kOther;
    switch (op.kind) {
      case kAdd:
      case kSubtract:
      case kConcat: {
        Form all = kZero;
        for (const Value* input : op.inputs) all = join(all, form(input));
        return all;
      }
      case kWhere:
        return is_fixed(form(x)) ? join(form(op.inputs[1]), form(op.inputs[2])) : kOther;
      case kMultiply:
      case kMatmul:
        return product(form(x), form(op.inputs[1]));
      case kDivide:
        return product(form(x), inverse(op.inputs[1]));
      default:
        return kOther;
    }
  }

  Form inverse(const Value* divisor) {
    const auto [found, learns] = (*this)[divisor];
    if (is_fixed(found) || found == kRows) return found;
    if (!is_additive(found) || learns) return kOther;
    if (found == kCount) return kInverse;
    totals.push_back(divisor->op->attributes.integer("tag"));
    return kInverse;
  }

  void run_cond(const Op& op) {
    for (const ir::Block* branch : op.blocks) run(*branch);
    for (const Value* output : op.outputs) {
      (*this)[output] = either(op.blocks[0]->results[output->index], op.blocks[1]->results[output->index]);
      if (!is_fixed(form(op.inputs[0]))) (*this)[output].form = kOther;
    }
  }

  void run_loop(const ir::Loop& loop) {
    // In a loop over the rows each step has one row, so a slice is as good as fixed.
    const bool over_rows = !loop.op.size_operands().empty() && !is_fixed(form(loop.op.size_operands()[0]));
    bool is_known = !over_rows || (loop.carries == 0 && form(loop.op.size_operands()[0]) == kCount);
    for (size_t i = 0; i < loop.carries; ++i) (*this)[loop.carry(i)] = (*this)[loop.initial(i)];
    for (size_t i = 0; i < loop.sequences; ++i) {
      Meaning& slice = (*this)[loop.slice(i)] = (*this)[loop.sequence(i)];
      if (over_rows) slice.form = slice.form == kRows ? kFixed : kOther;
    }
    for (bool changed = true; std::exchange(changed, false);) {
      run(loop.body);
      for (size_t i = 0; i < loop.carries; ++i) {
        const Meaning both = either(loop.carry(i), loop.next(i));
        changed |= std::exchange((*this)[loop.carry(i)], both) != both;
      }
    }
    if (loop.op.kind == kWhile) is_known &= is_fixed(form(loop.carry(0)));
    for (size_t i = 0; i < loop.carries; ++i) (*this)[loop.last(i)] = (*this)[loop.carry(i)];
    for (size_t i = 0; i < loop.outputs; ++i) {
      Meaning& stacked = (*this)[loop.stacked(i)] = (*this)[loop.output(i)];
      if (over_rows) stacked.form = is_fixed(stacked.form) ? kRows : kOther;
    }
    for (const Value* output : loop.op.outputs) {
      if (!is_known || (unknown_axes(output) > 1 && !is_fixed(form(output)))) (*this)[output].form = kOther;
    }
  }

  std::vector<Meaning> meanings_;
  Calls batch_norms_;
};

// Specialising renumbers values. A barrier before each divisor carries its number across.
void tag_divisors(ir::Graph& graph, ir::Block& block) {
  ir::rewrite(block, [&](ir::Rewrite& visit) {
    Op& op = visit.op;
    for (ir::Block* inner : op.blocks) tag_divisors(graph, *inner);
    if (op.kind != kDivide) return;
    op.inputs[1] = graph.append(&block, kBarrier, {op.inputs[1]}, {{"tag", op.inputs[1]->id}}, op.source)->output();
  });
}

}  // namespace

bool is_batch_norm(const Op& op) { return op.kind == kCall && op.attributes.text("name") == "batch_norm"; }

Reduced find_reduction(const Program& program, const Value* value, const Inputs& inputs, const ir::Values& alike) {
  // In a test clone a parameter keeps its first version, so one step's rows have no say in the next step's weights.
  const Program clone = program.clone({.for_test = true});
  ir::Graph& graph = *ir::Access::graph(clone);
  passes::Fragment fragment{.graph = &graph, .results = {&graph.values[value->id]}};
  std::vector<passes::Fact> facts;
  std::vector<Meaning> given;
  // As arguments, these hide what they were computed from.
  ir::Replacements arguments;
  for (const Value* same : alike) {
    arguments[&graph.values[same->id]] = fragment.arguments.emplace_back(graph.add_argument(graph.root(), same->type));
    facts.push_back({same->type});
    given.push_back({kFixed, true});
  }
  replace_uses(*graph.root(), arguments);
  replace(fragment.results, arguments);
  tag_divisors(graph, *graph.root());

  const ir::Liveness live(graph, fragment.results);
  bool has_fixed_rows = false;
  for (Op* op : graph.root()->ops) {
    if (!live.contains(op)) continue;
    if (!has(op->kind, ir::Trait::kGiven)) {
      fragment.ops.push_back(op);
      continue;
    }
    passes::Fact& fact = facts.emplace_back(fragment.arguments.emplace_back(op->output())->type);
    given.push_back(
        {kFixed, op->kind == kParameter && graph.parameters[graph.parameter_places[op->output()]].trainable});
    const std::string name = op->kind == kData ? op->attributes.text("name") : "";
    if (const auto split = inputs.split.find(name); split != inputs.split.end() && op->kind == kData) {
      has_fixed_rows |= fact.type.shape[0] != kUnknown;
      fact.type.shape = split->second;
      fact.type.shape[0] = kUnknown;
      given.back().form = kRows;
    } else if (const auto fixed = inputs.fixed.find(name); fixed != inputs.fixed.end() && op->kind == kData) {
      fact.type.shape = fixed->second.shape();
      if (!is_float(fact.type.dtype)) fact.value = fixed->second.astype(fact.type.dtype);
    }
  }

  passes::Function function;
  try {
    function = passes::specialize(fragment, facts, {.simplifies = false});
  } catch (const Error&) {
    return {};  // The first step will say what is wrong, with the sizes that it really has.
  }
  const ir::Block& root = *function->root();
  Calls batch_norms;
  ir::walk(*graph.root(), [&](const Op& op) {
    if (is_batch_norm(op)) batch_norms.insert(op.source.get());
  });
  Analysis analysis(*function, std::move(batch_norms));
  for (const Value* argument : root.arguments) analysis[argument] = given[argument->index];
  analysis.run(root);

  const Form form = analysis[root.results[0]].form;
  // Where the count of rows is built into the program, a mean looks like a sum times a constant.
  if (form == kRows || is_additive(form)) return {has_fixed_rows ? Reduction::kUnknown : Reduction::kSum};
  if (!is_fixed(form) && form != kAverage && form != kShares) return {};
  Reduced mean{Reduction::kMean};
  for (const int64_t id : analysis.totals) mean.totals.push_back(&ir::Access::graph(program)->values[id]);
  return mean;
}

}  // namespace refluent::transforms
