#include "inspect/outline.h"

#include <optional>
#include <set>
#include <utility>

#include "backward/diagnosis.h"
#include "graph/messages.h"
#include "graph/op_table.h"
#include "graph/users.h"

namespace refluent::inspect {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Source;
using ir::Value;
using Role = Outline::Role;

const Source* origin(const Op& op) {
  const Source* source = op.source.get();
  while (source->forward) source = source->forward.get();
  return source;
}

// "∇ tanh", with one sign for each order.
std::string title_of(const Source& source) {
  std::string signs;
  const Source* call = &source;
  for (; call->forward; call = call->forward.get()) signs += "∇";
  return signs + (signs.empty() ? "" : " ") + call->function;
}

std::string place_of(const Op& op) { return origin(op)->file.empty() ? "" : place(*origin(op)); }

std::string joined(const std::string& a, const std::string& b) { return a.empty() || b.empty() ? a + b : a + "  " + b; }

bool is_repetition(const Op& op) { return !op.outputs.empty() && op.output()->repeats != nullptr; }

// False for a composite, such as softmax or lstm, all of whose ops come from one call.
bool holds_other_calls(const Op& owner) {
  bool found = false;
  for (const ir::Block* block : owner.blocks) walk(*block, [&](const Op& op) { found |= origin(op) != origin(owner); });
  return found;
}

// True of an optimizer's assignments, and false of the user's own, which at most convert what they are given.
bool computes_what_it_assigns(const Op& assign) {
  const Op* maker = assign.inputs[0]->op;
  const auto is_own = [&] { return maker != nullptr && maker->source == assign.source; };
  while (is_own() && maker->operands().size() == 1) maker = maker->inputs[0]->op;
  return is_own() && !maker->operands().empty();
}

class Outliner {
 public:
  explicit Outliner(const ir::Graph& graph) : graph_(graph), live_(graph, values_to_show(graph)) {
    for (const ir::Parameter& parameter : graph.parameters) {
      if (parameter.optimizer_state) optimizer_state_.insert(parameter.name());
    }
    used_.insert(graph.outputs.begin(), graph.outputs.end());
    walk(*graph.root(), [&](const Op& op) {
      if (op.kind == OpKind::kGradient) passes_.insert(op.source.get());
      if (op.kind == OpKind::kAssign && !op.attributes.flag("statistic") && computes_what_it_assigns(op)) {
        optimizers_.insert(op.source.get());
      }
      note_uses(op);
    });
    for (const ir::NamedGradient& entry : graph.gradients) {
      if (graph.parameter_places.contains(entry.of)) gradient_of_[entry.gradient] = entry.of;
    }
    add_block(*graph.root(), 0);
  }

  Outline finish(const ir::Values& targets) {
    mark_cuts(targets);
    for (size_t node = 0; node < members_.size(); ++node) connect(node);
    connect_to_targets();
    return std::move(outline_);
  }

 private:
  struct Members {
    const Source* source;
    std::vector<const Value*> inputs;
    bool has_arrow_in = false;
  };

  static ir::Values values_to_show(const ir::Graph& graph) {
    ir::Values values;
    const std::function<void(const ir::Block&)> gather = [&](const ir::Block& block) {
      for (const Op* op : block.ops) {
        if (op->source->forward || is_repetition(*op)) continue;
        values.insert(values.end(), op->outputs.begin(), op->outputs.end());
        for (const ir::Block* inner : op->blocks) gather(*inner);
      }
    };
    gather(*graph.root());
    return values;
  }

  bool is_optimizer_state(const Op& op) const { return optimizer_state_.contains(op.attributes.text("name")); }

  void note_uses(const Op& op) {
    for (const ir::Block* block : op.blocks) {
      std::ranges::copy_if(block->results, std::inserter(used_, used_.end()),
                           [&](const Value* result) { return result->block == block; });
    }
    if (op.source->forward || op.kind == OpKind::kShapeOf) return;
    for (const ir::Values* values : {&op.inputs, &op.captures}) {
      std::ranges::copy_if(*values, std::inserter(used_, used_.end()),
                           [&](const Value* value) { return value->block == op.parent; });
    }
  }

  // An integer that follows from shapes and constants alone.
  bool is_size(const Op& op) const {
    if (op.kind == OpKind::kShapeOf) return true;
    if (!op.blocks.empty() || is_float(op.output()->type.dtype) || op.output()->type.rank() > 1) return false;
    if (op.inputs.empty()) return op.kind != OpKind::kData && op.kind != OpKind::kParameter;
    return std::ranges::all_of(op.inputs, [&](const Value* input) { return hidden_.contains(input); });
  }

  // The bookkeeping of a backward pass or an optimizer. Arrows pass through it.
  bool is_plumbing(const Op& op) const {
    if (op.source->forward) return structural_.contains(origin(op));
    return passes_.contains(op.source.get()) || optimizers_.contains(op.source.get());
  }

  size_t add_node(Role role, size_t box, const Op& op, std::string title) {
    outline_.nodes.push_back({.role = role, .box = box, .title = std::move(title), .detail = place_of(op)});
    members_.push_back({op.source.get()});
    return members_.size() - 1;
  }

  void add_to(size_t node, const Op& op) {
    std::vector<const Value*>& inputs = members_[node].inputs;
    const std::span<Value* const> read =
        op.kind == OpKind::kGradient || op.kind == OpKind::kAssign ? op.operands().first(1) : op.operands();
    inputs.insert(inputs.end(), read.begin(), read.end());
    inputs.insert(inputs.end(), op.captures.begin(), op.captures.end());
    for (const Value* output : op.outputs) node_of_[output] = node;
    // Of a sort's two results, the user may have only the second.
    const auto shown = std::ranges::find_if(op.outputs, [&](const Value* output) { return is_used(output); });
    if (!op.outputs.empty()) label(node, op, shown != op.outputs.end() ? *shown : op.output());
  }

  // A call's last op gives its result.
  void label(size_t place, const Op& op, const Value* result) {
    Outline::Node& node = outline_.nodes[place];
    if (node.role == Role::kGradient || node.role == Role::kUpdate) return;
    node.detail = joined(to_string(result->type), node.role == Role::kCall ? place_of(op) : "");
    if (!result->names.empty() && (node.role == Role::kCall || node.role == Role::kPort)) node.name = name_of(result);
  }

  // The node of an op that shares it with no other.
  std::optional<size_t> add_single(const Op& op, size_t box) {
    if (op.kind == OpKind::kData || op.kind == OpKind::kParameter) {
      return add_node(op.kind == OpKind::kData ? Role::kInput : Role::kParameter, box, op, op.attributes.text("name"));
    }
    if (op.kind == OpKind::kGradient) {
      const auto of = gradient_of_.find(op.output());
      const std::string title = of != gradient_of_.end() ? name_of(of->second) + "@GRAD" : op.source->function;
      return add_node(Role::kFinishedGradient, box, op, op.output()->names.empty() ? title : name_of(op.output()));
    }
    if (op.kind == OpKind::kAssign && !is_optimizer_state(op) && !op.attributes.flag("statistic")) {
      return add_node(is_plumbing(op) ? Role::kUpdate : Role::kCall, box, op, "update " + op.attributes.text("name"));
    }
    const Value* argument = op.kind == OpKind::kIdentity && op.inputs[0]->op == nullptr ? op.inputs[0] : nullptr;
    if (argument == nullptr || is_plumbing(op)) return std::nullopt;
    const Op& owner = *argument->block->owner;
    if (!ir::is_loop(owner.kind)) return add_node(Role::kPort, box, op, "argument");
    structural_.insert(origin(op));
    const bool is_carry = std::cmp_less_equal(argument->index, ir::Loop(owner).carries);
    const std::string generic = is_carry ? "carry" : "slice";
    return add_node(Role::kPort, box, op, op.source == owner.source ? generic : op.source->function);
  }

  bool is_hidden(const Op& op) const {
    if (op.outputs.empty() || !live_.contains(&op) || is_repetition(op) || is_size(op)) return true;
    // A while loop's own flag and count.
    const Op* owner = op.parent->owner;
    const bool is_control = owner != nullptr && owner->kind == OpKind::kWhile && op.kind == OpKind::kIdentity &&
                            op.inputs[0]->op == nullptr && op.inputs[0]->block == op.parent && op.inputs[0]->index <= 2;
    return is_control || (op.kind == OpKind::kParameter && is_optimizer_state(op));
  }

  void add_block(const ir::Block& block, size_t box) {
    std::optional<size_t> current;
    for (const Op* op : block.ops) {
      if (is_hidden(*op)) {
        hidden_.insert(op->outputs.begin(), op->outputs.end());
      } else if (holds_other_calls(*op)) {
        add_box(*op, box);
        current.reset();
      } else if (const std::optional<size_t> single = add_single(*op, box)) {
        add_to(*single, *op);
        current.reset();
      } else if (!is_plumbing(*op) && (op->kind != OpKind::kConstant || op->output()->type.rank() != 0)) {
        if (!current || members_[*current].source != op->source.get()) {
          current = add_node(op->source->forward ? Role::kGradient : Role::kCall, box, *op, title_of(*op->source));
        }
        add_to(*current, *op);
      }
    }
  }

  void add_box(const Op& op, size_t parent) {
    const bool is_gradient = op.source->forward || passes_.contains(op.source.get());
    const auto open = [&](size_t outer, std::string title) {
      outline_.boxes.push_back({outer, std::move(title), is_gradient});
      return outline_.boxes.size() - 1;
    };
    structural_.insert(origin(op));
    const size_t box = open(parent, joined(title_of(*op.source), place_of(op)));
    if (op.kind != OpKind::kCond) {
      add_block(*op.blocks[0], box);
    } else {
      add_block(*op.blocks[0], open(box, "true"));
      add_block(*op.blocks[1], open(box, "false"));
    }
    if (is_gradient) return;
    for (const Value* output : op.outputs) {
      const bool is_stacked = ir::is_loop(op.kind) && std::cmp_greater_equal(output->index, ir::Loop(op).carries);
      if (!is_used(output) || (op.kind == OpKind::kWhile && output->index < 2)) continue;
      const std::string title = !ir::is_loop(op.kind) ? "result" : is_stacked ? "stacked" : "last";
      const size_t node = node_of_[output] = add_node(Role::kPort, box, op, title);
      label(node, op, output);
      members_[node].inputs = sources_of(output);
      if (op.kind == OpKind::kCond) members_[node].inputs.push_back(op.inputs[0]);
    }
  }

  // Whether the user has any use for one of the results of a loop or a branch.
  bool is_used(const Value* output) const { return !output->names.empty() || used_.contains(output); }

  static std::vector<const Value*> sources_of(const Value* value) {
    const Op* op = value->op;
    if (op != nullptr && !op->blocks.empty() && op->kind != OpKind::kCond)
      return {op->blocks[0]->results[value->index]};
    if (op != nullptr && op->kind == OpKind::kCond) {
      return {op->blocks[0]->results[value->index], op->blocks[1]->results[value->index]};
    }
    std::vector<const Value*> sources;
    for_each_source(value, [&](const Value* source, ir::Edge edge, const Op& /*op*/) {
      if (edge != ir::Edge::kShape && edge != ir::Edge::kPrevious) sources.push_back(source);
    });
    return sources;
  }

  void mark_cuts(const ir::Values& targets) {
    const ir::Diagnosis diagnosis(graph_, targets);
    ir::Values parameters;
    for (const ir::Parameter& parameter : graph_.parameters) {
      const ir::Verdict verdict = diagnosis.verdict(parameter.initial);
      const bool is_cut =
          verdict == ir::Verdict::kCut || verdict == ir::Verdict::kStopped || verdict == ir::Verdict::kLost;
      if (is_cut && parameter.trainable) parameters.push_back(parameter.initial);
    }
    const ir::Users users(targets);
    for (const Value* value : users.smoothly_after(parameters)) {
      if (diagnosis.verdict(value) == ir::Verdict::kExists) continue;
      cut_.insert(value);
      mark(value, Outline::Cut::kOnPath);
      for (const ir::Users::Use& use : users.of(value)) {
        if (!use.is_smooth() && diagnosis.verdict(value) != ir::Verdict::kUnconnected)
          mark(use.user, Outline::Cut::kHere);
      }
    }
  }

  void mark(const Value* value, Outline::Cut cut) {
    // A value inside a composite has the composite's node.
    while (!node_of_.contains(value) && value->block->owner != nullptr && !holds_other_calls(*value->block->owner)) {
      value = value->block->owner->output();
    }
    const auto node = node_of_.find(value);
    if (node != node_of_.end()) outline_.nodes[node->second].cut = std::max(outline_.nodes[node->second].cut, cut);
  }

  // A gradient's arrows show only how gradients flow. What it reads of the forward pass would double their number.
  bool is_worth_drawing(size_t tail, size_t head) const {
    const Role from = outline_.nodes[tail].role;
    const Source& a = *members_[tail].source;
    const Source& b = *members_[head].source;
    switch (outline_.nodes[head].role) {
      case Role::kGradient:
      case Role::kFinishedGradient:
        return from == Role::kGradient && a.function == b.function && a.file == b.file && a.line == b.line;
      case Role::kUpdate:
        return from != Role::kParameter && from != Role::kUpdate;
      default:
        return true;
    }
  }

  void connect(size_t head) {
    std::set<const Value*> seen;
    std::deque<std::pair<const Value*, bool>> pending;
    for (const Value* input : members_[head].inputs) pending.emplace_back(input, false);
    for (; !pending.empty(); pending.pop_front()) {
      const auto [value, to_next_step] = pending.front();
      if (hidden_.contains(value) || !seen.insert(value).second) continue;
      if (const auto tail = node_of_.find(value); tail != node_of_.end()) {
        if (tail->second == head || !is_worth_drawing(tail->second, head)) continue;
        const bool is_cut = cut_.contains(value) && outline_.nodes[head].cut != Outline::Cut::kNo;
        outline_.arrows.try_emplace({tail->second, head}, to_next_step, is_cut);
        members_[head].has_arrow_in = true;
        continue;
      }
      const Op* owner = value->op == nullptr ? value->block->owner : nullptr;
      const bool is_carry = owner != nullptr && ir::is_loop(owner->kind) && value->index > 0 &&
                            std::cmp_less_equal(value->index, ir::Loop(*owner).carries);
      for (const Value* source : sources_of(value)) {
        pending.emplace_back(source, to_next_step || (is_carry && source != owner->inputs[value->index - 1]));
      }
    }
  }

  // The first gradient op of a pass hangs from the call that it differentiates.
  void connect_to_targets() {
    std::unordered_map<const Source*, size_t> latest_node;
    for (size_t head = 0; head < members_.size(); ++head) {
      const auto tail = latest_node.find(members_[head].source->forward.get());
      if (outline_.nodes[head].role == Role::kGradient && !members_[head].has_arrow_in && tail != latest_node.end()) {
        outline_.arrows.try_emplace({tail->second, head});
      }
      latest_node[members_[head].source] = head;
    }
  }

  const ir::Graph& graph_;
  const ir::Liveness live_;
  std::unordered_set<std::string_view> optimizer_state_;
  std::unordered_set<const Value*> used_;  // By the user's own calls.
  std::set<const Source*> passes_;
  std::set<const Source*> optimizers_;
  std::set<const Source*> structural_;  // The calls that are boxes, or their ports.
  std::unordered_map<const Value*, const Value*> gradient_of_;
  std::unordered_map<const Value*, size_t> node_of_;
  std::unordered_set<const Value*> hidden_;
  std::unordered_set<const Value*> cut_;
  std::vector<Members> members_;  // By node.
  Outline outline_;
};

}  // namespace

Outline outline(const ir::Graph& graph, const ir::Values& targets) { return Outliner(graph).finish(targets); }

}  // namespace refluent::inspect
