#include "nn/linear.h"

#include "nn/arguments.h"
#include "ops/elementwise.h"
#include "ops/linear_algebra.h"
#include "ops/support.h"

namespace refluent::nn {

Variable linear(const Input& input, const Variable& given_weight, const Variable& given_bias) {
  const ir::Site site("linear", input.location);
  const Variable x = beside(beside(input, given_weight), given_bias);
  const Variable weight = beside(given_weight, x);
  const Variable bias = beside(given_bias, x);
  internal::require_rank("the input", x, 1, kMaxRank, "[..., in]");
  internal::require_rank("the weight", weight, 1, 2, "[out, in] or [in]");
  Shape shape = weight.shape();
  shape.back() = x.shape().back();
  internal::require_weight("the weight", weight, x, shape);
  Variable product = matmul(x, weight.rank() == 2 ? matrix_transpose(weight) : weight);
  if (!bias.valid()) return product;
  internal::require_weight("the bias", bias, x, bias.shape());
  internal::require_broadcasts_to("the bias", bias, product.shape());
  return product + bias;
}

}  // namespace refluent::nn
