#include "nn/linear.h"

#include "nn/arguments.h"
#include "ops/elementwise.h"
#include "ops/linear_algebra.h"

namespace refluent::nn {

Variable linear(const Input& x, const Variable& weight, const Variable& bias) {
  const ir::Site site("linear", x.location);
  internal::require_rank("the input", x, 1, kMaxRank, "[..., in]");
  internal::require_rank("the weight", weight, 1, 2, "[out, in] or [in]");
  Shape shape = weight.shape();
  shape.back() = x.shape().back();
  internal::require_weight("the weight", weight, x, shape);
  Variable product = matmul(x, weight.rank() == 2 ? matrix_transpose(weight) : weight);
  if (!bias.valid()) return product;
  internal::require_weight("the bias", bias, product, bias.shape());
  internal::require_broadcasts_to("the bias", bias, product.shape());
  return product + bias;
}

}  // namespace refluent::nn
