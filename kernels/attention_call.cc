#include "kernels/attention_call.h"

namespace refluent::kernels {

bool is_attention_of_many(const ir::Signature& call) {
  return call.attributes.text("name").starts_with("fused_attention") && call.operands[0].shape.end()[-2] != 1;
}

AttentionCall::AttentionCall(const Request& request)
    : batch(request.output().shape.begin(), request.output().shape.end() - 2),
      queries(request.inputs[0].shape.end()[-2]),
      keys(request.inputs[1].shape.end()[-2]),
      width(request.inputs[0].shape.back()),
      value_width(request.inputs[2].shape.back()),
      is_causal(request.attributes.flag("causal")) {
  const auto rate = request.attributes.array("dropout").item<double>();
  dropout = static_cast<float>(rate);
  kept_scale = rate < 1 ? 1 / (1 - rate) : 1;
  int next = 3;
  if (request.attributes.flag("masked")) mask = next++;
  if (rate > 0) random_key = next++;
  if (next == std::ssize(request.inputs)) return;
  gradient = next;
  result = next + 1;
  statistics = next + 2;
}

}  // namespace refluent::kernels
