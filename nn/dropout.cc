#include "nn/dropout.h"

#include <algorithm>

#include "nn/arguments.h"
#include "nn/building.h"
#include "ops/elementwise.h"
#include "ops/random.h"

namespace refluent::nn {
namespace {

/// Dropout that makes one draw for all of the last `shared_axes` axes.
Variable drop(const Variable& x, double p, const DropoutOptions& options, int shared_axes) {
  internal::require_float("the input", x);
  internal::require(0 <= p && p <= 1, "the dropout probability is {}, but must be from 0 to 1.", p);
  if (!options.training || p == 0) return identity(x);
  const auto dropped = [&] {
    Sizes sizes = x.sizes();
    std::fill(sizes.end() - shared_axes, sizes.end(), 1);
    // The draws are float32 whatever x is, so a program has the same masks in either precision.
    return where(random::uniform(x.program(), sizes, {.dtype = DType::kFloat32}) >= p, x * (p < 1 ? 1 / (1 - p) : 1),
                 0);
  };
  return either(internal::is_training(x.program()), dropped, [&] { return x; });
}

}  // namespace

Variable dropout(const Input& x, double p, const DropoutOptions& options) {
  const ir::Site site("dropout", x.location);
  return drop(x, p, options, 0);
}

Variable dropout1d(const Input& x, double p, const DropoutOptions& options) {
  const ir::Site site("dropout1d", x.location);
  internal::require_rank("the input", x, 2, 3, "[batch, channels, length] or [channels, length]");
  return drop(x, p, options, 1);
}

Variable dropout2d(const Input& x, double p, const DropoutOptions& options) {
  const ir::Site site("dropout2d", x.location);
  internal::require_rank("the input", x, 3, 4, "[batch, channels, height, width] or [channels, height, width]");
  return drop(x, p, options, 2);
}

Variable dropout3d(const Input& x, double p, const DropoutOptions& options) {
  const ir::Site site("dropout3d", x.location);
  internal::require_rank("the input", x, 4, 5,
                         "[batch, channels, depth, height, width] or [channels, depth, height, width]");
  return drop(x, p, options, 3);
}

Variable is_training(const Program& program, Location location) {
  const ir::Site site("is_training", location);
  return internal::is_training(program);
}

}  // namespace refluent::nn
