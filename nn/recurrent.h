// One layer in one direction, over xs[time, batch, in], with PyTorch's weight layout. An initial state broadcasts to
// [batch, hidden]. Pass `{}` for a state or a bias of zeros.
#pragma once

#include "program/variable.h"

namespace refluent::nn {

struct RecurrentOptions {
  /// Integers, [batch]. Past its length a row's inputs are ignored, its state stands still and its outputs are zero.
  Variable lengths = {};
  /// Reads each row from its last step to its first. Outputs stay in the inputs' order.
  bool reverse = false;
};

struct LstmValues {
  Variable hs;  // [time, batch, hidden]
  Variable h;   // After each row's last step.
  Variable c;
};

/// w_ih[4 * hidden, in], w_hh[4 * hidden, hidden] and bias[4 * hidden] stack the input, forget, cell and output gates.
LstmValues lstm(const Input& xs, const Variable& h0, const Variable& c0, const Variable& w_ih, const Variable& w_hh,
                const Variable& bias = {}, const RecurrentOptions& options = {});

struct GruValues {
  Variable hs;  // [time, batch, hidden]
  Variable h;   // After each row's last step.
};

/// w_ih[3 * hidden, in], w_hh[3 * hidden, hidden] and both biases [3 * hidden] stack the reset, update and new gates.
GruValues gru(const Input& xs, const Variable& h0, const Variable& w_ih, const Variable& w_hh,
              const Variable& b_ih = {}, const Variable& b_hh = {}, const RecurrentOptions& options = {});

}  // namespace refluent::nn
