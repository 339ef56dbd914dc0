#include "base/error.h"
#include "kernels/cpu/onednn.h"
#include "kernels/cpu/windows/convolution.h"

namespace refluent::kernels::cpu {
namespace {

using onednn::Concurrency;
using onednn::engine;
using onednn::Threads;
using onednn::with_own_scratch;
using Description = dnnl::memory::desc;
using Sizes = dnnl::memory::dims;
constexpr auto kFloat = dnnl::memory::data_type::f32;

/// The filter as [groups, outputs, inputs, spatial...].
Sizes grouped_filter(const Convolution& c) {
  Sizes sizes(c.filter.shape.begin(), c.filter.shape.end());
  sizes[0] = c.group_outputs();
  sizes.insert(sizes.begin(), c.groups);
  return sizes;
}

/// Empty if oneDNN has no such primitive. It chooses the layout of the filter.
dnnl::primitive_desc describe(const Convolution& c) {
  Sizes strides, gaps, before, after;
  for (const WindowGeometry::Axis& axis : std::span(c.window.axes).last(c.x.shape.size() - 2)) {
    strides.push_back(axis.stride);
    gaps.push_back(axis.dilation - 1);
    before.push_back(axis.before);
    after.push_back(axis.after);
  }
  const Description x(c.x.shape, kFloat, c.x.strides);
  const Description y(c.y.shape, kFloat, c.y.strides);
  const Description filter(grouped_filter(c), kFloat, dnnl::memory::format_tag::any);
  const auto direct = dnnl::algorithm::convolution_direct;
  dnnl::convolution_forward::primitive_desc forward(engine(), dnnl::prop_kind::forward_training, direct, x, filter, y,
                                                    strides, gaps, before, after, with_own_scratch(), true);
  if (!forward || c.kind == ir::OpKind::kConv) return forward;
  if (c.kind == ir::OpKind::kConvInputGradient) {
    return dnnl::convolution_backward_data::primitive_desc(engine(), direct, x, filter, y, strides, gaps, before, after,
                                                           forward, with_own_scratch(), true);
  }
  return dnnl::convolution_backward_weights::primitive_desc(engine(), direct, x, filter, y, strides, gaps, before,
                                                            after, forward, with_own_scratch(), true);
}

class OneDnnKernel final : public Kernel {
 public:
  OneDnnKernel(const Convolution& c, const dnnl::primitive_desc& description, const Pool& pool)
      : threads_(pool),
        stream_(dnnl::threadpool_interop::make_stream(engine(), &threads_)),
        makes_filter_(c.kind == ir::OpKind::kConvFilterGradient),
        convolve_(description) {
    const Description plain(grouped_filter(c), kFloat, dense_strides(grouped_filter(c)));
    const Description blocked = makes_filter_ ? description.diff_weights_desc(0) : description.weights_desc(0);
    const dnnl::reorder::primitive_desc reorder(engine(), makes_filter_ ? blocked : plain, engine(),
                                                makes_filter_ ? plain : blocked, with_own_scratch());
    reorder_ = dnnl::reorder(reorder);
    const int64_t filter_bytes = round_up(static_cast<int64_t>(blocked.get_size()), kLineBytes);
    scratch_bytes_ =
        filter_bytes + std::max(description.scratchpad_desc().get_size(), reorder.scratchpad_desc().get_size());

    const Description x(c.x.shape, kFloat, c.x.strides);
    const Description y(c.y.shape, kFloat, c.y.strides);
    const dnnl::memory filter = bind(blocked, kScratch);
    if (makes_filter_) {
      arguments_ = {{DNNL_ARG_SRC, bind(x, 0)}, {DNNL_ARG_DIFF_DST, bind(y, 1)}, {DNNL_ARG_DIFF_WEIGHTS, filter}};
      reorder_arguments_ = {{DNNL_ARG_FROM, filter}, {DNNL_ARG_TO, bind(plain, 2)}};
    } else {
      if (c.kind == ir::OpKind::kConv) {
        arguments_ = {{DNNL_ARG_SRC, bind(x, 0)}, {DNNL_ARG_WEIGHTS, filter}, {DNNL_ARG_DST, bind(y, 2)}};
      } else {
        arguments_ = {{DNNL_ARG_DIFF_DST, bind(y, 0)}, {DNNL_ARG_WEIGHTS, filter}, {DNNL_ARG_DIFF_SRC, bind(x, 2)}};
      }
      reorder_arguments_ = {{DNNL_ARG_FROM, bind(plain, 1)}, {DNNL_ARG_TO, filter}};
    }
    arguments_[DNNL_ARG_SCRATCHPAD] = bind(description.scratchpad_desc(), kScratch, filter_bytes);
    reorder_arguments_[DNNL_ARG_SCRATCHPAD] = bind(reorder.scratchpad_desc(), kScratch, filter_bytes);
  }

  size_t scratch_bytes() const { return scratch_bytes_; }

  void run(std::byte* const* pointers) override {
    const Concurrency concurrency(threads_.get_num_threads());
    for (const Binding& binding : bindings_) binding.memory.set_data_handle(pointers[binding.pointer] + binding.offset);
    try {
      if (!makes_filter_) reorder_.execute(stream_, reorder_arguments_);
      convolve_.execute(stream_, arguments_);
      if (makes_filter_) reorder_.execute(stream_, reorder_arguments_);
    } catch (const dnnl::error& error) {
      throw Error(std::string("oneDNN failed in a convolution: ") + error.what());
    }
  }

 private:
  static constexpr int kScratch = 3;

  struct Binding {
    dnnl::memory memory;
    int pointer;
    int64_t offset;
  };

  dnnl::memory bind(const Description& description, int pointer, int64_t offset = 0) {
    bindings_.push_back({dnnl::memory(description, engine(), DNNL_MEMORY_NONE), pointer, offset});
    return bindings_.back().memory;
  }

  Threads threads_;
  dnnl::stream stream_;
  bool makes_filter_;
  dnnl::primitive convolve_, reorder_;
  std::unordered_map<int, dnnl::memory> arguments_, reorder_arguments_;
  std::vector<Binding> bindings_;
  size_t scratch_bytes_ = 0;
};

}  // namespace

std::optional<Compiled> compile_onednn_convolution(Convolution& convolution, const Pool& pool) {
  // Its generated code takes every window to touch the image.
  for (const WindowGeometry::Axis& axis : convolution.window.axes) {
    if (std::max(axis.before, axis.after) > (axis.extent - 1) * axis.dilation || axis.dilation > axis.input) return {};
  }
  Convolution changed = convolution;
  make_channels_last(changed.x);
  make_channels_last(changed.y);
  changed.filter.strides = dense_strides(changed.filter.shape);
  try {
    const Concurrency concurrency(pool->threads());
    const dnnl::primitive_desc description = describe(changed);
    if (!description) return std::nullopt;
    const std::string_view implementation = description.impl_info_str();
    if (implementation.starts_with("ref") || implementation.find("gemm:") != std::string_view::npos)
      return std::nullopt;
    auto kernel = std::make_unique<OneDnnKernel>(changed, description, pool);
    const size_t scratch_bytes = kernel->scratch_bytes();
    convolution = changed;
    return Compiled{std::move(kernel), scratch_bytes};
  } catch (const dnnl::error&) {
    return std::nullopt;
  }
}

}  // namespace refluent::kernels::cpu
