#include "nn/recurrent.h"

#include <functional>

#include "control_flow/control_flow.h"
#include "nn/arguments.h"
#include "nn/linear.h"
#include "ops/ops.h"

namespace refluent::nn {
namespace {

using internal::allow_weight;

/// The next states, from the states and from this step's projected input. The first state is the step's output.
using Cell = std::function<Variables(const Variables& states, const Variable& projected)>;

void require_layer(const Variable& xs, const Variable& w_ih, const Variable& w_hh, int64_t gates) {
  internal::require_float("xs", xs);
  internal::require_rank("xs", xs, 2, 3, "[time, batch, in] or [time, in]");
  internal::require_rank("w_hh", w_hh, 2, 2, fmt::format("[{} * hidden, hidden]", gates));
  const int64_t hidden = w_hh.shape()[1];
  internal::require_weight("w_hh", w_hh, xs, {hidden == kUnknown ? kUnknown : gates * hidden, hidden});
  internal::require_weight("w_ih", w_ih, xs, {w_hh.shape()[0], xs.shape().back()});
}

Variable initial_state(std::string_view what, const Variable& given, const Variable& xs, const Variable& w_hh) {
  Sizes sizes = xs.sizes();
  sizes.erase(sizes.begin());
  sizes.back() = w_hh.size(1);
  if (!given.valid()) return zeros(xs.program(), sizes, result_type({xs, w_hh}));
  Shape shape;
  for (const Size& size : sizes) shape.push_back(size.known().value_or(kUnknown));
  internal::require_weight(what, given, xs, given.shape());
  internal::require_broadcasts_to(what, given, shape);
  return broadcast_to(given, sizes);
}

/// Bools [time, batch, 1]: whether each step is within its row's length.
Variable live_steps(const Variable& xs, const Variable& lengths) {
  internal::require_integer("lengths", lengths);
  internal::require_shape("lengths", lengths, Shape(xs.shape().begin() + 1, xs.shape().end() - 1));
  const Program program = xs.program();
  const Variable fits = (lengths >= 0) & (lengths <= xs.size(0).in(program));
  const Sizes sizes = xs.sizes();
  const Variable for_rows = internal::with_sizes(lengths, 0, Sizes(sizes.begin() + 1, sizes.end() - 1),
                                                 "there must be one length for each row");
  const Variable checked = check(for_rows, fits, "a length is negative, or greater than the number of steps.");
  const Variable steps = arange(program, xs.size(0));
  return expand_dims((lengths.rank() == 0 ? steps : expand_dims(steps, 1)) < checked, -1);
}

/// Scans `cell` over the projection of all the steps, which is one product outside the loop.
LoopValues recur(const Variable& xs, const Variable& w_ih, const Variable& bias, const Variables& initial,
                 const Cell& cell, const RecurrentOptions& options) {
  const bool ragged = options.lengths.valid();
  const Variable live = ragged ? live_steps(xs, options.lengths) : Variable();
  // A NaN past the end of a row would reach the gradient of w_ih through the product.
  Variables sequences = {linear(ragged ? where(live, xs, 0) : xs, w_ih, bias)};
  if (ragged) sequences.push_back(live);

  const auto step = [&, source = ir::Site::current()](const Variables& states, const Variables& slices) -> LoopValues {
    const ir::Site site(source);
    Variables next = cell(states, slices[0]);
    if (!ragged) return {next, {next[0]}};
    const Variable output = where(slices[1], next[0], 0);
    for (size_t i = 0; i < next.size(); ++i) next[i] = where(slices[1], next[i], states[i]);
    return {next, {output}};
  };
  return scan(xs.program(), step, initial, sequences, {.reverse = options.reverse});
}

}  // namespace

LstmValues lstm(const Input& xs, const Variable& h0, const Variable& c0, const Variable& w_ih, const Variable& w_hh,
                const Variable& bias, const RecurrentOptions& options) {
  const ir::Site site("lstm", xs.location);
  require_layer(xs, w_ih, w_hh, 4);
  allow_weight("the bias", bias, xs, {w_hh.shape()[0]});
  const Variables initial = {initial_state("h0", h0, xs, w_hh), initial_state("c0", c0, xs, w_hh)};
  const Variable recurrent = matrix_transpose(w_hh);
  const auto cell = [&](const Variables& states, const Variable& projected) {
    const Variables gates = split(projected + matmul(states[0], recurrent), 4, -1);
    const Variable kept = sigmoid(gates[1]) * states[1];
    const Variable c = kept + sigmoid(gates[0]) * tanh(gates[2]);
    return Variables{sigmoid(gates[3]) * tanh(c), c};
  };
  const LoopValues values = recur(xs, w_ih, bias, initial, cell, options);
  return {values.outputs[0], values.carries[0], values.carries[1]};
}

GruValues gru(const Input& xs, const Variable& h0, const Variable& w_ih, const Variable& w_hh, const Variable& b_ih,
              const Variable& b_hh, const RecurrentOptions& options) {
  const ir::Site site("gru", xs.location);
  require_layer(xs, w_ih, w_hh, 3);
  allow_weight("b_ih", b_ih, xs, {w_hh.shape()[0]});
  allow_weight("b_hh", b_hh, xs, {w_hh.shape()[0]});
  const Variables initial = {initial_state("h0", h0, xs, w_hh)};
  const Variable recurrent = matrix_transpose(w_hh);
  const auto cell = [&](const Variables& states, const Variable& projected) {
    const Variable product = matmul(states[0], recurrent);
    const Variables from_input = split(projected, 3, -1);
    const Variables from_state = split(b_hh.valid() ? product + b_hh : product, 3, -1);
    const Variable reset = sigmoid(from_input[0] + from_state[0]);
    const Variable update = sigmoid(from_input[1] + from_state[1]);
    const Variable candidate = tanh(from_input[2] + reset * from_state[2]);
    return Variables{candidate + update * (states[0] - candidate)};
  };
  const LoopValues values = recur(xs, w_ih, b_ih, initial, cell, options);
  return {values.outputs[0], values.carries[0]};
}

}  // namespace refluent::nn
