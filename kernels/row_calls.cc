#include "kernels/row_calls.h"

namespace refluent::kernels {

bool is_along_rows(const ir::Signature& call) {
  return !call.attributes.has("axis") || call.attributes.integer("axis") == call.operands[0].rank() - 1;
}

RowCall::RowCall(const Request& request) {
  const bool is_norm = request.attributes.has("eps");
  length = is_norm ? element_count(request.inputs.back().shape) : request.inputs[0].shape.back();
  rows = element_count(request.inputs[0].shape) / length;
  if (is_norm) eps = request.attributes.array("eps").item<double>();
}

}  // namespace refluent::kernels
