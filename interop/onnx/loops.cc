// Branches, loops and recurrent layers.
#include "control_flow/control_flow.h"
#include "interop/onnx/node.h"
#include "nn/activations.h"

namespace refluent::importers::onnx {
namespace {

Variables part(const Variables& all, size_t first, size_t end) {
  require(first <= end && end <= all.size(), "its inputs do not fit its body");
  return {all.begin() + static_cast<ptrdiff_t>(first), all.begin() + static_cast<ptrdiff_t>(end)};
}

Variables joined(Variables first, const Variables& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Variables if_node(const Node& n) {
  const std::optional<Array> flag = n.facts.constant(n[0]);
  return flag ? n.build(flag->item<bool>() ? "then_branch" : "else_branch") : n.branch(n.scalar(0));
}

/// The first carries are the step's number and the condition.
Variables loop(const Node& n) {
  const Variable zero = ir::scalar(n.program, 0, DType::kInt64);
  const Variable proceeds = n.given(1) ? n.scalar(1) : ir::scalar(n.program, true, DType::kBool);
  const Variables initial =
      joined({zero, proceeds}, part(n.inputs, std::min<size_t>(2, n.inputs.size()), n.inputs.size()));
  const auto body = [&, source = ir::Site::current()](const Variables& carries) -> LoopValues {
    const ir::Site site(source);
    Variables results = joined({carries[0] + 1}, n.build("body", carries));
    require(results.size() >= carries.size(), "its body gives too few outputs");
    results[1] = reshape(results[1], {});
    return {part(results, 0, carries.size()), part(results, carries.size(), results.size())};
  };
  require(n.given(0) || n.given(1), "it has neither a trip count nor a condition, so it would never end");
  const std::optional<Size> count = n.given(0) ? std::optional(Size::max(n.size(0), 0)) : std::nullopt;
  const LoopValues values =
      n.given(1) ? while_loop(n.program, [](const Variables& carries) { return carries[1]; }, body, initial, {count})
                 : scan(n.program, [&](const Variables& carries, const Variables&) { return body(carries); }, initial,
                        {}, {count});
  return joined(part(values.carries, 2, initial.size()), values.outputs);
}

Variables scan_over(const Node& n, const Variables& inputs) {
  const auto setting = [&](const char* name, size_t i) {
    const Integers list = n.integers(name);
    require(list.empty() || i < list.size(), "a list of axes or directions is too short");
    return list.empty() ? 0 : list[i];
  };
  const size_t states = inputs.size() - n.integer("num_scan_inputs");
  Variables sequences = part(inputs, states, inputs.size());
  for (size_t i = 0; i < sequences.size(); ++i) {
    sequences[i] = ops::moved(sequences[i], axis_of(sequences[i], setting("scan_input_axes", i)), 0);
    if (setting(n.op.opset < 9 ? "directions" : "scan_input_directions", i) != 0) sequences[i] = flip(sequences[i], 0);
  }
  const auto body = [&, source = ir::Site::current()](const Variables& carries, const Variables& slices) -> LoopValues {
    const ir::Site site(source);
    const Variables results = n.build("body", joined(carries, slices));
    return {part(results, 0, states), part(results, states, results.size())};
  };
  LoopValues values = scan(n.program, body, part(inputs, 0, states), sequences);
  for (size_t i = 0; i < values.outputs.size(); ++i) {
    Variable& output = values.outputs[i];
    if (setting("scan_output_directions", i) != 0) output = flip(output, 0);
    output = ops::moved(output, 0, axis_of(output, setting("scan_output_axes", i)));
  }
  return joined(values.carries, values.outputs);
}

// In opset 8, every input has a batch axis first.
Variables scan_node(const Node& n) {
  if (n.op.opset >= 9) return scan_over(n, n.inputs);
  require(!n.given(0), "sequence_lens is not supported");
  const auto row = [&, source = ir::Site::current()](const Variables&, const Variables& slices) -> LoopValues {
    const ir::Site site(source);
    return {{}, scan_over(n, slices)};
  };
  return scan(n.program, row, {}, part(n.inputs, 1, n.inputs.size())).outputs;
}

using Activation = std::function<Variable(const Variable&)>;

/// Each takes the next alpha and the next beta, if it has a use for them.
std::vector<Activation> listed_activations(const Node& n, const Names& names) {
  const auto taker = [&](const char* attribute) {
    return [numbers = n.reals(attribute), next = size_t{0}](double fallback) mutable {
      return next < numbers.size() ? numbers[next++] : fallback;
    };
  };
  auto alpha = taker("activation_alpha");
  auto beta = taker("activation_beta");
  const auto make = [&](std::string name) -> Activation {
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    using X = const Variable&;
    if (name == "sigmoid") return [](X x) { return sigmoid(x); };
    if (name == "tanh") return [](X x) { return tanh(x); };
    if (name == "relu") return [](X x) { return relu(x); };
    if (name == "softsign") return [](X x) { return nn::softsign(x); };
    if (name == "softplus") return [](X x) { return nn::softplus(x, {.threshold = kInfinity}); };
    if (name == "elu") return [a = alpha(1)](X x) { return nn::elu(x, a); };
    if (name == "leakyrelu") return [a = alpha(0.01)](X x) { return nn::leaky_relu(x, a); };
    if (name == "thresholdedrelu") return [a = alpha(1)](X x) { return where(x > a, x, 0); };
    if (name == "affine") return [a = alpha(1), b = beta(0)](X x) { return x * a + b; };
    if (name == "scaledtanh") return [a = alpha(1), b = beta(1)](X x) { return tanh(x * b) * a; };
    if (name == "hardsigmoid") return [a = alpha(0.2), b = beta(0.5)](X x) { return nn::hardtanh(x * a + b, 0, 1); };
    refuse("ONNX has no activation '" + name + "'");
  };
  std::vector<Activation> activations;
  for (const std::string& name : names) activations.push_back(make(name));
  return activations;
}

/// One direction of an RNN, GRU or LSTM.
struct Direction {
  /// Clips `x`, and applies the layer's activation number `i`.
  Variable activate(size_t i, const Variable& x) const {
    return activations[i](n.has("clip") ? clip(x, {-n.real("clip"), n.real("clip")}) : x);
  }

  const Node& n;
  std::span<const Activation> activations;
  Variable recurrent;  // [hidden, gates * hidden]
  Variable recurrent_bias;
  Variable peepholes;
};

/// The next states, from the states and from this step's projected input.
using Cell = Variables (*)(const Direction&, const Variables&, const Variable&);

Variables rnn_cell(const Direction& d, const Variables& states, const Variable& input) {
  return {d.activate(0, input + matmul(states[0], d.recurrent))};
}

Variables gru_cell(const Direction& d, const Variables& states, const Variable& input) {
  const Variable& h = states[0];
  const bool resets_last = d.n.flag("linear_before_reset");
  const Variables inputs = split(input, 3, 1);
  const Variables weights = split(d.recurrent, 3, 1);
  const Variables products = resets_last ? split(affine(matmul(h, d.recurrent), {}, d.recurrent_bias), 3, 1)
                                         : Variables{matmul(h, weights[0]), matmul(h, weights[1])};
  const Variable update = d.activate(0, inputs[0] + products[0]);
  const Variable reset = d.activate(0, inputs[1] + products[1]);
  const Variable candidate =
      d.activate(1, inputs[2] + (resets_last ? reset * products[2] : matmul(reset * h, weights[2])));
  return {candidate + update * (h - candidate)};
}

// The gates are stacked as input, output, forget and cell.
Variables lstm_cell(const Direction& d, const Variables& states, const Variable& input) {
  const Variables gates = split(input + matmul(states[0], d.recurrent), 4, 1);
  const auto gate = [&](size_t i, const Variable& c) {
    return d.activate(0, d.peepholes.valid() ? gates[i] + c * split(d.peepholes, 3)[i] : gates[i]);
  };
  const Variable admitted = gate(0, states[1]);
  const Variable kept = d.n.flag("input_forget") ? 1 - admitted : gate(2, states[1]);
  const Variable c = kept * states[1] + admitted * d.activate(1, gates[3]);
  // The clip applies to the gates, and not to the cell's state.
  return {gate(1, c) * d.activations[2](c), c};
}

/// The outputs of every step, then the last states.
Variables run_direction(const Node& n, Cell cell, size_t state_count, std::span<const Activation> activations,
                        int64_t side, bool reverse) {
  const bool batch_first = n.flag("layout");
  const auto own = [&](size_t i) { return n.given(i) ? index(n[i], {side}) : Variable(); };
  Variable xs = batch_first ? ops::moved(n[0], 1, 0) : n[0];
  Direction direction{n, activations, matrix_transpose(index(n[2], {side})), {}, own(7)};
  const Size hidden = direction.recurrent.size(0);
  if (n.has("hidden_size"))
    xs = ops::require_equal(xs, hidden, n.integer("hidden_size"), "hidden_size does not fit the weights");
  Variable bias;
  if (n.given(3)) {
    const Variables halves = split(own(3), 2);
    if (n.flag("linear_before_reset")) direction.recurrent_bias = halves[1];
    bias = n.flag("linear_before_reset") ? halves[0] : halves[0] + halves[1];
  }
  Variables initial;
  for (size_t i = 5; i < 5 + state_count; ++i) {
    const Sizes sizes = {xs.size(1), hidden};
    initial.push_back(n.given(i) ? reshape(index(batch_first ? ops::moved(n[i], 1, 0) : n[i], {side}), sizes)
                                 : zeros(n.program, sizes, xs.dtype()));
  }
  const Variable live = n.given(4) ? along(arange(n.program, xs.size(0)), 0, 3) < along(n[4], 1, 3) : Variable();
  // A NaN past the end of a row would reach the weights' gradient through the product.
  Variables sequences = {
      affine(matmul(live.valid() ? where(live, xs, 0) : xs, matrix_transpose(index(n[1], {side}))), {}, bias)};
  if (live.valid()) sequences.push_back(live);
  const auto step = [&, source = ir::Site::current()](const Variables& states, const Variables& slices) -> LoopValues {
    const ir::Site site(source);
    Variables next = cell(direction, states, slices[0]);
    if (!live.valid()) return {next, {next[0]}};
    const Variable output = where(slices[1], next[0], 0);
    for (size_t i = 0; i < next.size(); ++i) next[i] = where(slices[1], next[i], states[i]);
    return {next, {output}};
  };
  const LoopValues values = scan(n.program, step, initial, sequences, {.reverse = reverse});
  return joined(values.outputs, values.carries);
}

Variables recurrent(const Node& n, Cell cell, size_t state_count, const Names& defaults) {
  require(n[0].rank() == 3 && n[1].rank() == 3 && n[2].rank() == 3, "its input and its weights must have rank 3");
  const std::string direction = n.text("direction", "forward");
  const std::vector<Activation> listed =
      listed_activations(n, n.texts("activations").empty() ? defaults : n.texts("activations"));
  std::vector<Variables> sides(1 + state_count);
  for (int64_t side = 0; side < (direction == "bidirectional" ? 2 : 1); ++side) {
    const size_t first = n.texts("activations").empty() ? 0 : side * defaults.size();
    require(first + defaults.size() <= listed.size(), "it lists too few activations");
    const std::span<const Activation> activations = std::span(listed).subspan(first, defaults.size());
    const Variables results =
        run_direction(n, cell, state_count, activations, side, side == 1 || direction == "reverse");
    for (size_t i = 0; i < results.size(); ++i) sides[i].push_back(results[i]);
  }
  Variables outputs;
  for (const Variables& both : sides) {
    const Variable output = stack(both, -3);
    outputs.push_back(n.flag("layout") ? moveaxis(output, -2, 0) : output);
  }
  return outputs;
}

#define REFLUENT_RECURRENT                             \
  "activations activation_alpha activation_beta clip " \
  "direction=forward|reverse|bidirectional hidden_size layout"

constexpr Rule<Node> kRules[] = {
    {"GRU", REFLUENT_RECURRENT " linear_before_reset",
     [](const Node& n) { return recurrent(n, gru_cell, 1, {"Sigmoid", "Tanh"}); }},
    {"If", "then_branch else_branch", if_node},
    {"LSTM", REFLUENT_RECURRENT " input_forget",
     [](const Node& n) { return recurrent(n, lstm_cell, 2, {"Sigmoid", "Tanh", "Tanh"}); }},
    {"Loop", "body", loop},
    {"RNN", REFLUENT_RECURRENT, [](const Node& n) { return recurrent(n, rnn_cell, 1, {"Tanh"}); }},
    {"Scan",
     "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
     scan_node},
};

#undef REFLUENT_RECURRENT

}  // namespace

Table loop_rules() { return kRules; }

}  // namespace refluent::importers::onnx
