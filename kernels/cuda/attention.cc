// How the prelude's attention is launched.
#include <bit>

#include "kernels/attention_call.h"
#include "kernels/cuda/compile.h"

namespace refluent::kernels::cuda {
namespace {

constexpr int64_t kTileLanes = 16;
// A block holds so many of a result's columns in registers. A wider result has several blocks for each tile.
constexpr int64_t kWidestSlab = 128;

class AttentionLaunches {
 public:
  AttentionLaunches(Launches& launches, const Request& request)
      : launches_(launches),
        call_(request),
        layouts_(request.inputs),
        pointers_(launches.operands()),
        outputs_(static_cast<int>(request.inputs.size())),
        // Shared memory has room for a tile of 64 x 64 only in float32.
        side_(request.output().dtype == DType::kFloat32 ? 64 : 32) {
    layouts_.insert(layouts_.end(), request.outputs.begin(), request.outputs.end());
  }

  void add() {
    if (call_.gradient < 0) {
      return launch("attention", call_.queries, call_.value_width,
                    fmt::format("forward(tile, slab, {}, {})", matrix(outputs_), matrix(outputs_ + 1)));
    }
    const std::string means = fmt::format("p{}", pointers_.size());
    pointers_.push_back(launches_.scratch(layouts_[0].dtype, element_count(call_.batch) * call_.queries));
    launch("attention_means", call_.queries, 1,
           fmt::format("find_means(tile, {}, {}, {})", matrix(call_.gradient), matrix(call_.result), means));
    const auto backward = [&](bool by_keys) {
      return fmt::format("backward<{}>(tile, slab, {}, {}, {}, {}, {})", by_keys, matrix(call_.gradient),
                         matrix(call_.statistics), means, matrix(outputs_ + (by_keys ? 1 : 0)), matrix(outputs_ + 2));
    };
    launch("attention_by_queries", call_.queries, call_.width, backward(false));
    launch("attention_by_keys", call_.keys, std::max(call_.width, call_.value_width), backward(true));
  }

 private:
  /// The prelude's `Strided`, for the block's member of the batch.
  std::string matrix(int operand) const {
    const Layout& layout = layouts_[operand];
    const auto step = [&](int64_t from_end) {
      const bool is_broadcast = from_end > std::ssize(layout.shape) || layout.shape.end()[-from_end] == 1;
      return is_broadcast ? 0 : layout.strides.end()[-from_end];
    };
    std::string first = fmt::format("p{}", operand);
    for (int64_t axis = 0; axis < std::ssize(call_.batch); ++axis)
      first += fmt::format(" + (i{} * {})", axis, argument(step(std::ssize(call_.batch) + 2 - axis)));
    return fmt::format("strided({}, {}, {})", first, argument(step(2)), step(1) == 1 ? "1" : argument(step(1)));
  }

  /// With a block for each member, each tile of so many rows, and each slab of so many columns.
  void launch(const std::string& name, int64_t rows, int64_t width, const std::string& work) const {
    const auto held = static_cast<int64_t>(std::bit_ceil<uint64_t>(std::clamp(width, kTileLanes, kWidestSlab)));
    const int64_t slabs = ceil_divide(width, held);
    const int64_t tiles = ceil_divide(rows, side_);
    std::string body =
        fmt::format("  const int64_t slab = block % {0}, tile = block / {0} % {1}, member = block / {0} / {1};\n",
                    argument(slabs), argument(tiles));
    for (int64_t axis = 0; axis < std::ssize(call_.batch); ++axis) {
      body += fmt::format("  const int64_t i{} = member / {} % {};\n", axis,
                          launches_.size(extent(call_.batch, axis + 1, std::ssize(call_.batch))),
                          launches_.size(call_.batch[axis]));
    }
    const bool is_masked = call_.mask >= 0;
    const std::string dropout = call_.random_key < 0
                                    ? "{}"
                                    : fmt::format("{{*p{}, from_bits<float>({}), from_bits<double>({})}}",
                                                  call_.random_key, argument(std::bit_cast<int32_t>(call_.dropout)),
                                                  argument(std::bit_cast<int64_t>(call_.kept_scale)));
    body += fmt::format("  const Attention<{}, {}, {}, {}, {}, {}> attention{{\n", type_name(layouts_[0].dtype),
                        side_ / kTileLanes, held / kTileLanes, is_masked, call_.is_causal,
                        is_masked ? type_name(layouts_[call_.mask].dtype) : "bool");
    body += fmt::format(
        "      member, {{{}, {}, {}, {}}},\n      {},\n      {},\n      {},\n      {}, {}}};\n  attention.{};\n",
        argument(call_.queries), argument(call_.keys), argument(call_.width), argument(call_.value_width), matrix(0),
        matrix(1), matrix(2), is_masked ? matrix(call_.mask) : "{}", dropout, work);
    launches_.generated(name, element_count(call_.batch) * tiles * slabs, kBlockThreads, pointers_, body);
  }

  Launches& launches_;
  AttentionCall call_;
  std::vector<Layout> layouts_;
  std::vector<Pointer> pointers_;
  int outputs_;  // The place of the first among the operands.
  int64_t side_;
};

}  // namespace

void add_attention(Launches& launches, Request& request) {
  // Any strides would do, but neighbouring threads read along a row.
  for (Layout& factor : std::span(request.inputs).first(3)) {
    if (factor.shape.back() > 1 && factor.strides.back() != 1) factor.strides = dense_strides(factor.shape);
  }
  AttentionLaunches(launches, request).add();
}

}  // namespace refluent::kernels::cuda
