// The type rules of matrix products, convolutions and pooling windows.
#include "graph/messages.h"
#include "graph/type_rules.h"

namespace refluent::ir::rules {
namespace {

using refluent::to_string;

// Keeps the window arithmetic below far from overflow.
constexpr int64_t kMaxWindowNumber = int64_t{1} << 30U;

const Integers& window_numbers(const Signature& op, std::string_view name, size_t count, int64_t least) {
  const Integers& numbers = op.attributes.integers(name);
  if (numbers.size() != count) fail("it needs {} numbers for {}, not {}", count, name, numbers.size());
  for (const int64_t number : numbers) {
    if (number < least || number > kMaxWindowNumber) fail("{} cannot include {}", name, number);
  }
  return numbers;
}

void require_image(const Type& x) {
  if (x.rank() < 3 || x.rank() > 5) fail("it needs [batch, channels, 1 to 3 spatial axes], not {}", to_string(x));
}

// The shape of `x`, with each spatial size replaced by the number of places that the window takes.
Shape slide(const Signature& op, const Shape& x, std::span<const int64_t> extent) {
  const size_t axes = x.size() - 2;
  const Integers& strides = window_numbers(op, "strides", axes, 1);
  const Integers& dilations = window_numbers(op, "dilations", axes, 1);
  const Integers& padding = window_numbers(op, "padding", 2 * axes, 0);
  Symbols& sizes = symbols_of(op);
  Shape shape = x;
  for (size_t i = 0; i < axes; ++i) {
    int64_t& size = shape[2 + i];
    if (extent[i] == 0 || sizes.less(kMaxWindowNumber, extent[i])) fail("a window cannot have size {}", extent[i]);
    if (size == kUnknown || extent[i] == kUnknown) {
      size = kUnknown;
      continue;
    }
    const int64_t padded = sizes.sum(sizes.count({size}), padding[i] + padding[axes + i]);
    const int64_t span = sizes.sum(sizes.product(sizes.sum(extent[i], -1), dilations[i]), 1);
    if (sizes.less(padded, span))
      fail("the window spans {}, but axis {} of {} has {} with its padding", span, 2 + i, to_string(x), padded);
    size = sizes.for_axis(sizes.sum(sizes.quotient(sizes.difference(padded, span), strides[i]), 1));
  }
  return shape;
}

int64_t groups_of(const Signature& op) {
  const int64_t groups = op.attributes.integer("groups");
  if (groups < 1 || groups > kMaxWindowNumber) fail("it cannot have {} groups", groups);
  return groups;
}

void require_images(const Signature& op) {
  require(op.operands[0], Accepts::kFloats);
  require_same_dtype(op.operands[0], op.operands[1]);
  require_image(op.operands[0]);
  if (op.operands[0].rank() != op.operands[1].rank()) {
    fail("{} and {} differ in rank", to_string(op.operands[0]), to_string(op.operands[1]));
  }
}

Type convolved(const Signature& op, const Type& x, const Type& filter) {
  const int64_t groups = groups_of(op);
  Symbols& sizes = symbols_of(op);
  if (filter.shape[0] != kUnknown &&
      !sizes.equal(sizes.product(sizes.quotient(filter.shape[0], groups), groups), filter.shape[0])) {
    fail("{} output channels do not divide into {} groups", filter.shape[0], groups);
  }
  if (x.shape[1] != kUnknown && filter.shape[1] != kUnknown &&
      !sizes.equal(x.shape[1], sizes.count({filter.shape[1], groups}))) {
    fail("the input {} has {} channels, but the filter {} in {} group(s) takes {}", to_string(x.shape), x.shape[1],
         to_string(filter.shape), groups, sizes.product(filter.shape[1], groups));
  }
  Type type{x.dtype, slide(op, x.shape, std::span(filter.shape).subspan(2))};
  type.shape[1] = filter.shape[0];
  return type;
}

Type with_spatial_sizes(const Signature& op, int64_t first, int64_t second) {
  Type type{op.operands[0].dtype, sizes_of(op)};
  type.shape.insert(type.shape.begin(), {first, second});
  if (type.rank() != op.operands[0].rank()) fail("it needs one size for each spatial axis");
  return type;
}

void require_convolution(const Signature& op, const Type& x, const Type& filter, const Type& gradient) {
  const Type output = convolved(op, x, filter);
  if (!symbols_of(op).compatible(output, gradient)) {
    fail("convolving {} with {} gives {}, not {}", to_string(x.shape), to_string(filter.shape), to_string(output.shape),
         to_string(gradient.shape));
  }
}

}  // namespace

Type matmul(const Signature& op) {
  const Shape& a = op.operands[0].shape;
  const Shape& b = op.operands[1].shape;
  require(op.operands[0], Accepts::kNumbers);
  require_same_dtype(op.operands[0], op.operands[1]);
  if (a.size() < 2 || a.size() != b.size())
    fail("{} and {} must have one rank, of 2 or more", to_string(a), to_string(b));
  const int64_t rows = b[b.size() - 2];
  if (a.back() != kUnknown && rows != kUnknown && !symbols_of(op).equal(a.back(), rows)) {
    fail("cannot multiply {} by {}: {} columns meet {} rows", to_string(a), to_string(b), a.back(), rows);
  }
  Shape shape = broadcast_shapes({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2}, op.symbols);
  shape.insert(shape.end(), {a[a.size() - 2], b.back()});
  return {op.operands[0].dtype, shape};
}

Type conv(const Signature& op) {
  require_images(op);
  return convolved(op, op.operands[0], op.operands[1]);
}

Type conv_input_gradient(const Signature& op) {
  require_images(op);
  const Type& gradient = op.operands[0];
  const Type& filter = op.operands[1];
  const int64_t channels =
      filter.shape[1] == kUnknown ? kUnknown : symbols_of(op).count({filter.shape[1], groups_of(op)});
  Type x = with_spatial_sizes(op, gradient.shape[0], channels);
  require_convolution(op, x, filter, gradient);
  return x;
}

Type conv_filter_gradient(const Signature& op) {
  require_images(op);
  const Type& x = op.operands[0];
  const Type& gradient = op.operands[1];
  Symbols& sizes = symbols_of(op);
  const int64_t channels =
      x.shape[1] == kUnknown ? kUnknown : sizes.for_axis(sizes.quotient(x.shape[1], groups_of(op)));
  Type filter = with_spatial_sizes(op, gradient.shape[1], channels);
  require_convolution(op, x, filter, gradient);
  return filter;
}

Type window_argmax(const Signature& op) {
  const Type& x = op.operands[0];
  require_image(x);
  return {DType::kInt64, slide(op, x.shape, window_numbers(op, "extent", x.rank() - 2, 1))};
}

}  // namespace refluent::ir::rules
