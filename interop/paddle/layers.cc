// Image layers, normalisation and recurrent layers.
#include <cmath>

#include "interop/grid_sample.h"
#include "interop/norms.h"
#include "interop/paddle/node.h"
#include "interop/paddle/windows.h"
#include "nn/recurrent.h"
#include "nn/resampling.h"
#include "nn/resize.h"

namespace refluent::importers::paddle {
namespace {

bool has_channels_last(const Node& n) {
  return is_listed(n.text(n.has("data_layout") ? "data_layout" : "data_format", "NCHW"), "NLC NWC NHWC NDHWC");
}

/// Gives `kLayer` its input with the channels on axis 1, wherever the op has them.
template <Variable (*kLayer)(const Node&, const Variable&)>
Variable on_images(const Node& n) {
  const Variable x = n.given("Input") ? n["Input"] : n.x();
  require(x.rank() >= 2, "the input needs a batch axis and a channel axis");
  return has_channels_last(n) ? moveaxis(kLayer(n, moveaxis(x, -1, 1)), 1, -1) : kLayer(n, x);
}

nn::internal::Resampling resampling_of(const Node& n) {
  using enum nn::internal::Coordinates;
  using enum nn::internal::Filter;
  using enum nn::internal::Rounding;
  const auto filter = n.op.type.starts_with("nearest") ? kNearest : n.op.type.starts_with("bicubic") ? kCubic : kLinear;
  if (n.flag("align_corners", true)) return {filter, kAlignCorners, kHalfUp};
  if (filter == kCubic) return {filter, kHalfPixel};
  if (filter == kLinear && n.integer("align_mode", 1) == 0) return {filter, kHalfPixelOrFirst};
  return {.filter = filter, .coordinates = kAsymmetric, .multiplies = true};
}

/// The scales that space the samples. Paddle copies an image whose every size stays, whatever they are.
Variables unless_same_size(Facts& facts, const Variable& images, const Sizes& sizes, Variables scales) {
  Variable stays = ir::scalar(images.program(), true, DType::kBool);
  for (size_t axis = 0; axis < scales.size(); ++axis) {
    const std::optional<Array> known = facts.constant(scales[axis]);
    if (known && std::floor(known->item<double>()) != 1) return scales;
    stays = stays & (sizes[axis].in(images.program()) == to_operand(images.size(2 + static_cast<int>(axis))));
  }
  for (Variable& scale : scales) scale = where(stays, 1, scale);
  return scales;
}

Variable interpolate(const Node& n, const Variable& images) {
  const int axes = images.rank() - 2;
  const bool aligned = n.flag("align_corners", true);
  Sizes sizes = n.sizes({"SizeTensor", "OutSize"}, "");
  Variables scales;
  if (sizes.empty() && (n.given("Scale") || (!n.reals("scale").empty() && n.reals("scale")[0] > 0))) {
    const Variable listed = n.given("Scale") ? n["Scale"] : n.program.constant(Array::of(n.reals("scale")));
    scales = unstack(broadcast_to(cast(listed, DType::kFloat32), {axes}));
    for (int axis = 0; axis < axes; ++axis) sizes.push_back(scaled_size(n.facts, images.size(2 + axis), scales[axis]));
  } else if (sizes.empty()) {
    for (const char* name : {"out_d", "out_h", "out_w"}) sizes.emplace_back(n.integer(name, -1));
    sizes.erase(sizes.begin(), sizes.end() - std::min(axes, 3));
  }
  require(std::ssize(sizes) == axes, "it needs one size for each spatial axis");
  const bool spaced_by_scale = !scales.empty() && !aligned && n.op.type.ends_with("_v2");
  if (spaced_by_scale) scales = unless_same_size(n.facts, images, sizes, scales);
  const nn::internal::Resampling how = resampling_of(n);
  Variable x = images;
  for (int axis = axes - 1; axis >= 0; --axis) {
    Variable scale = spaced_by_scale ? n.facts.folded(scales[axis]) : Variable();
    // A lone cubic sample lies on the image's first edge, where an infinite scale puts it.
    if (how.filter == nn::internal::Filter::kCubic && !aligned && !(sizes[axis].known() > 1)) {
      const Variable size = as_scalar(sizes[axis], x);
      const Variable usual = scale.valid() ? cast(scale, x.dtype()) : size / as_scalar(x.size(2 + axis), x);
      scale = where(size > 1, usual, kInfinity);
    }
    x = nn::internal::resize_axis(x, 2 + axis, {sizes[axis], scale}, how);
  }
  return x;
}

// pad2d lists its axes from the first, and pad3d from the last.
Variable pad_images(const Node& n, const Variable& x) {
  const Sizes pads = n.sizes({"Paddings"}, "paddings");
  std::vector<PadWidth> widths(2);
  for (size_t i = 0; i + 1 < pads.size(); i += 2) {
    widths.insert(n.op.type == "pad2d" ? widths.end() : widths.begin() + 2, {pads[i], pads[i + 1]});
  }
  const std::string mode = n.text("mode", "constant");
  if (mode == "constant") return pad_or_crop(x, widths, {.value = n.real(n.has("value") ? "value" : "pad_value", 0)});
  return pad_or_crop(x, widths,
                     {mode == "reflect"    ? PadMode::kReflect
                      : mode == "circular" ? PadMode::kWrap
                                           : PadMode::kEdge});
}

double epsilon(const Node& n) { return n.real("epsilon", 1e-5); }

Variable per_channel(const Node& n, const Variable& x) { return affine(x, n.maybe("Scale"), n.maybe("Bias"), 1); }

// Paddle's predictor, too, uses the running statistics whatever mode the model was saved in.
Variable batch_norm(const Node& n, const Variable& x) {
  return batch_normalized(x, n.maybe("Scale"), n.maybe("Bias"), n["Mean"], n["Variance"], epsilon(n));
}

Variable group_norm(const Node& n, const Variable& x) {
  return group_normalized(x, n.integer("groups"), n.maybe("Scale"), n.maybe("Bias"), epsilon(n));
}

Variable instance_norm(const Node& n, const Variable& x) {
  return instance_normalized(x, n.maybe("Scale"), n.maybe("Bias"), epsilon(n));
}

Variable layer_norm(const Node& n) {
  const Variable x = n.x();
  const int first = axis_of(x, n.integer("begin_norm_axis", 1));
  // Paddle's weights are flat.
  const auto shaped = [&](const char* slot) {
    if (!n.given(slot) || first == x.rank() - 1) return n.maybe(slot);
    return reshape(n[slot], ops::sizes_along(x, axis_range(first, x.rank())));
  };
  return layer_normalized(x, first, shaped("Scale"), shaped("Bias"), epsilon(n));
}

Variable pixel_shuffle(const Node& n, const Variable& x) {
  return nn::pixel_shuffle(x, n.integer("upscale_factor", 1));
}

Variable shuffle_channel(const Node& n) {
  const Variable x = n.x();
  const int64_t groups = n.integer("group", 1);
  return ops::merged(moveaxis(reshape(x, {x.size(0), groups, x.size(1) / groups, x.size(2), x.size(3)}), 1, 2), 1, 3);
}

// The list holds two weights for each layer and direction, and after all of those two biases for each.
Variables recurrent(const Node& n) {
  const bool is_lstm = n.text("mode") == "LSTM";
  const int64_t sides = n.flag("is_bidirec") ? 2 : 1;
  const Variables weights = n.list("WeightList");
  const Variables initial = n.list("PreState");
  const int64_t cells = std::ssize(weights) / 4;
  require(cells > 0 && cells / sides == n.integer("num_layers", 1) && initial.size() == (is_lstm ? 2 : 1),
          "its weights and states do not fit its layers");
  Variable x = n["Input"];
  Variables outputs;
  Variables last_h;
  Variables last_c;
  for (int64_t cell = 0; cell < cells; ++cell) {
    const nn::RecurrentOptions options{n.maybe("SequenceLength"), cell % sides == 1};
    const Variable* w = &weights[2 * cell];
    const Variable* b = &weights[2 * (cells + cell)];
    const Variable h = index(initial[0], {cell});
    if (is_lstm) {
      const nn::LstmValues values = nn::lstm(x, h, index(initial[1], {cell}), w[0], w[1], b[0] + b[1], options);
      outputs.push_back(values.hs);
      last_h.push_back(values.h);
      last_c.push_back(values.c);
    } else {
      const nn::GruValues values = nn::gru(x, h, w[0], w[1], b[0], b[1], options);
      outputs.push_back(values.hs);
      last_h.push_back(values.h);
    }
    if (std::ssize(outputs) == sides) x = concat(std::exchange(outputs, {}), -1);
  }
  return is_lstm ? Variables{x, stack(last_h), stack(last_c)} : Variables{x, stack(last_h)};
}

#define REFLUENT_WINDOW "data_format padding_algorithm=EXPLICIT|SAME|VALID paddings strides"
#define REFLUENT_CONV REFLUENT_WINDOW " Input Filter dilations groups"

constexpr const char* kPool =
    REFLUENT_WINDOW " X adaptive ceil_mode exclusive global_pooling ksize pooling_type=max|avg";
constexpr const char* kTransposed = REFLUENT_CONV " output_padding output_size";
constexpr const char* kInterpolate =
    "X OutSize Scale SizeTensor align_corners align_mode data_layout interp_method out_d out_h out_w scale";
constexpr const char* kBatchNorm =
    "X Scale Bias Mean Variance MomentumTensor data_layout epsilon momentum trainable_statistics use_global_stats";
constexpr const char* kPad =
    "X Paddings data_format mode=constant|reflect|replicate|edge|circular pad_value paddings value";

constexpr Rule<Node> kRules[] = {
    {"affine_channel", "X Scale Bias data_layout", on_images<per_channel>},
    {"batch_norm", kBatchNorm, on_images<batch_norm>},
    {"bicubic_interp_v2", kInterpolate, on_images<interpolate>},
    {"bilinear_interp", kInterpolate, on_images<interpolate>},
    {"bilinear_interp_v2", kInterpolate, on_images<interpolate>},
    {"conv2d", REFLUENT_CONV, on_images<conv>},
    {"conv2d_transpose", kTransposed, on_images<conv_transpose>},
    {"conv3d", REFLUENT_CONV, on_images<conv>},
    {"depthwise_conv2d", REFLUENT_CONV, on_images<conv>},
    {"depthwise_conv2d_transpose", kTransposed, on_images<conv_transpose>},
    {"grid_sampler", "X Grid align_corners mode=bilinear|nearest padding_mode=zeros|border|reflection",
     [](const Node& n) {
       return grid_sample(n.x(), n["Grid"], n.text("mode", "bilinear"), n.text("padding_mode", "zeros"),
                          n.flag("align_corners", true));
     }},
    {"group_norm", "X Scale Bias data_layout epsilon groups", on_images<group_norm>},
    {"instance_norm", "X Scale Bias data_format epsilon momentum", on_images<instance_norm>},
    {"layer_norm", "X Scale Bias begin_norm_axis epsilon", layer_norm},
    {"linear_interp_v2", kInterpolate, on_images<interpolate>},
    {"nearest_interp", kInterpolate, on_images<interpolate>},
    {"nearest_interp_v2", kInterpolate, on_images<interpolate>},
    {"pad2d", kPad, on_images<pad_images>},
    {"pad3d", kPad, on_images<pad_images>},
    {"pixel_shuffle", "X data_format upscale_factor", on_images<pixel_shuffle>},
    {"pool2d", kPool, on_images<pool>},
    {"pool3d", kPool, on_images<pool>},
    {"rnn",
     "Input PreState SequenceLength WeightList dropout_prob hidden_size input_size is_bidirec mode=LSTM|GRU num_layers "
     "seed",
     recurrent},
    {"shuffle_channel", "X group", shuffle_channel},
    {"sync_batch_norm", kBatchNorm, on_images<batch_norm>},
    {"trilinear_interp_v2", kInterpolate, on_images<interpolate>},
};

#undef REFLUENT_CONV
#undef REFLUENT_WINDOW

}  // namespace

Table layer_rules() { return kRules; }

}  // namespace refluent::importers::paddle
