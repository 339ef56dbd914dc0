// Fourier transforms, as products with their basis, and window functions.
#include <numbers>

#include "interop/onnx/node.h"

namespace refluent::importers::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

/// Transforms x[..., samples, 1 or 2], as a signal of `length`, into its first `bins` frequencies: [..., bins, 2].
Variable transformed(const Variable& x, const Size& length, const Size& bins, bool inverse) {
  const int64_t parts = x.shape().back();
  require(parts == 1 || parts == 2, "the signal's last axis must be known to have size 1 or 2");
  const Program program = x.program();
  const Size samples = Size::min(x.size(-2), length);
  // Reducing the phase in integers keeps long transforms exact.
  const Variable phases = expand_dims(arange(program, samples), 1) * arange(program, bins) % to_operand(length);
  const Variable angles = cast(phases, DType::kFloat64) * (inverse ? kTurn : -kTurn) / to_operand(length);
  const Variable cosines = cast(cos(angles), x.dtype());
  const Variable sines = cast(sin(angles), x.dtype());
  const Variables signal = unstack(ops::sliced(x, x.rank() - 2, 0, samples), -1);
  Variable real = matmul(signal[0], cosines);
  Variable imaginary = matmul(signal[0], sines);
  if (parts == 2) {
    real = real - matmul(signal[1], sines);
    imaginary = imaginary + matmul(signal[1], cosines);
  }
  const Variable result = stack({real, imaginary}, -1);
  return inverse ? result / as_scalar(length, x) : result;
}

Variable dft_along(const Node& n, int axis) {
  const int last = n[0].rank() - 2;
  const Variable x = ops::moved(n[0], axis, last);
  const bool inverse = n.flag("inverse");
  const bool onesided = n.flag("onesided");
  const Size given = x.size(last);
  const Size length = n.given(1) ? n.size(1) : inverse && onesided ? (given - 1) * 2 : given;
  if (!inverse || !onesided)
    return ops::moved(transformed(x, length, onesided ? (length / 2) + 1 : length, inverse), last, axis);
  // Each frequency stands for its mirror image too, unless it is its own.
  const Variable doubled = arange(n.program, given) * 2;
  const Variable copies =
      where((doubled == 0) | (doubled == to_operand(length)), 1, where(doubled < to_operand(length), 2, 0));
  const Variable signal = transformed(x * expand_dims(cast(copies, x.dtype()), 1), length, length, true);
  return ops::moved(ops::sliced(signal, last + 1, 0, 1), last, axis);
}

Variable dft(const Node& n) {
  const Size axis = n.given(2) ? n.size(2) : Size(n.integer("axis", n.op.opset < 20 ? 1 : -2));
  return on_axis(axis, n[0].rank(), n[0].rank() - 1, [&](int known) { return dft_along(n, known); });
}

Variable stft(const Node& n) {
  const Variable signal = n[0].rank() == 2 ? expand_dims(n[0], 2) : n[0];
  const Size step = n.size(1);
  const Size length = n.given(3) ? n.size(3) : n[2].size(0);
  const Variable starts = arange(n.program, ((signal.size(1) - length) / step) + 1) * to_operand(step);
  const Variable frames = take(signal, expand_dims(starts, 1) + arange(n.program, length), 1);
  return transformed(affine(frames, n.maybe(2), {}, 2), length, n.flag("onesided", true) ? (length / 2) + 1 : length,
                     false);
}

Variable cosine_window(const Node& n, double constant, double first, double second) {
  const Size size = n.size(0);
  const Variable steps = cast(arange(n.program, size), DType::kFloat64);
  const Variable angles = steps * kTurn / as_scalar(n.flag("periodic", true) ? size : size - 1, steps);
  return cast(constant - cos(angles) * first + cos(angles * 2) * second, n.dtype("output_datatype", DType::kFloat32));
}

constexpr Rule<Node> kRules[] = {
    {"BlackmanWindow", "output_datatype periodic", [](const Node& n) { return cosine_window(n, 0.42, 0.5, 0.08); }},
    {"DFT", "axis inverse onesided", dft},
    {"HammingWindow", "output_datatype periodic",
     [](const Node& n) { return cosine_window(n, 25.0 / 46, 21.0 / 46, 0); }},
    {"HannWindow", "output_datatype periodic", [](const Node& n) { return cosine_window(n, 0.5, 0.5, 0); }},
    {"STFT", "onesided", stft},
};

}  // namespace

Table signal_rules() { return kRules; }

}  // namespace refluent::importers::onnx
