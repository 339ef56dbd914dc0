// oneDNN has the code for each processor's bfloat16 instructions, which add up in float32.
#include "kernels/cpu/products/narrow_matmul.h"

#include <algorithm>

#include "base/error.h"
#include "graph/symbols.h"
#include "kernels/cpu/onednn.h"

namespace refluent::kernels::cpu {
namespace {

using Description = dnnl::memory::desc;
constexpr auto kBFloat16 = dnnl::memory::data_type::bf16;

bool multiplies_bfloat16() {
  constexpr auto kNeeded = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & kNeeded) == kNeeded;
}

bool has_few_vectors(const Shape& left, const Shape& right, ir::Symbols& sizes) {
  constexpr int64_t kFewVectors = 4;
  return left.size() == 2 && (!sizes.less(kFewVectors, left[0]) || !sizes.less(kFewVectors, right[1]));
}

/// Dense, with each matrix by columns if it lay so.
Strides packed_strides(const Layout& layout) {
  Strides strides = dense_strides(layout.shape);
  const int64_t rows = layout.shape.end()[-2];
  if (layout.strides.end()[-2] == 1 && layout.strides.back() != 1 && rows > 1 && layout.shape.back() > 1) {
    strides.end()[-2] = 1;
    strides.back() = rows;
  }
  return strides;
}

/// The layout's own strides if they are those of a dense array in some order of its axes, with rows or columns
/// contiguous. oneDNN's fast code takes few others.
Strides usable_strides(const Layout& layout) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) axes.emplace_back(layout.strides[axis], layout.shape[axis]);
  std::ranges::sort(axes);
  int64_t extent = 1;
  for (const auto& [stride, size] : axes) {
    if (stride != extent || size == 1) return packed_strides(layout);
    extent *= size;
  }
  return layout.strides.back() == 1 || layout.strides.end()[-2] == 1 ? layout.strides : packed_strides(layout);
}

/// One of oneDNN's primitives, on a kernel's pointers.
class Primitive final : public Kernel {
 public:
  struct Argument {
    int role;
    Description description;
    int pointer;
  };

  Primitive(const dnnl::primitive_desc_base& description, const std::vector<Argument>& arguments, const Pool& pool)
      : threads_(pool),
        stream_(dnnl::threadpool_interop::make_stream(onednn::engine(), &threads_)),
        primitive_(description.get()) {
    for (const auto& [role, layout, pointer] : arguments) {
      if (layout.get_size() == 0) continue;
      bindings_.emplace_back(arguments_[role] = dnnl::memory(layout, onednn::engine(), DNNL_MEMORY_NONE), pointer);
    }
  }

  void run(std::byte* const* pointers) override {
    const onednn::Concurrency concurrency(threads_.get_num_threads());
    try {
      for (const auto& [memory, pointer] : bindings_) memory.set_data_handle(pointers[pointer]);
      primitive_.execute(stream_, arguments_);
    } catch (const dnnl::error& error) {
      throw Error(std::string("oneDNN failed in a product: ") + error.what());
    }
  }

 private:
  onednn::Threads threads_;
  dnnl::stream stream_;
  dnnl::primitive primitive_;
  std::unordered_map<int, dnnl::memory> arguments_;
  std::vector<std::pair<dnnl::memory, int>> bindings_;
};

Compiled compile_with_onednn(const Request& request, const Pool& pool) {
  enum : uint8_t { kLeft, kRight, kResult, kScratch, kPrepared };
  const bool packs_once = request.invariant.size() > 1 && request.invariant[1] && request.output().shape.size() == 2;
  Compiled compiled{.output_strides = {dense_strides(request.output().shape)}};
  const Description result(request.output().shape, kBFloat16, compiled.output_strides[0]);
  Description left;
  Description right;
  const auto describe = [&](Strides (*strides_of)(const Layout&)) {
    compiled.input_strides = {strides_of(request.inputs[0]), strides_of(request.inputs[1])};
    left = {request.inputs[0].shape, kBFloat16, compiled.input_strides[0]};
    right = {request.inputs[1].shape, kBFloat16, compiled.input_strides[1]};
    const Description any(request.inputs[1].shape, kBFloat16, dnnl::memory::format_tag::any);
    return dnnl::matmul::primitive_desc(onednn::engine(), left, packs_once ? any : right, result,
                                        onednn::with_own_scratch());
  };
  const auto runs_as = [](const dnnl::matmul::primitive_desc& product, std::string_view kind) {
    return std::string_view(product.impl_info_str()).starts_with(kind);
  };
  dnnl::matmul::primitive_desc product = describe(usable_strides);
  if (!runs_as(product, "brg")) product = describe(packed_strides);
  if (runs_as(product, "ref")) compiled.fallback = "oneDNN has no fast bfloat16 product of these shapes";

  const Description weights = product.weights_desc();
  const bool prepares = weights != right && packs_once;
  compiled.kernel = std::make_unique<Primitive>(product,
                                                std::vector<Primitive::Argument>{
                                                    {DNNL_ARG_SRC, left, kLeft},
                                                    {DNNL_ARG_WEIGHTS, weights, prepares ? kPrepared : kRight},
                                                    {DNNL_ARG_DST, result, kResult},
                                                    {DNNL_ARG_SCRATCHPAD, product.scratchpad_desc(), kScratch},
                                                },
                                                pool);
  compiled.scratch_bytes = product.scratchpad_desc().get_size();
  if (!prepares) return compiled;
  const dnnl::reorder::primitive_desc packing(onednn::engine(), right, onednn::engine(), weights);
  compiled.prepare = std::make_unique<Primitive>(
      packing, std::vector<Primitive::Argument>{{DNNL_ARG_FROM, right, kRight}, {DNNL_ARG_TO, weights, kPrepared}},
      pool);
  compiled.prepared_bytes = weights.get_size();
  return compiled;
}

}  // namespace

bool has_narrow_matmul(const ir::Signature& product) {
  // Small matrices are widened within the cache, and would not repay the code that oneDNN writes for each shape.
  constexpr int64_t kLargeMatrix = int64_t{1} << 14U;
  ir::Symbols& sizes = ir::or_numbers(product.symbols);
  const bool has_instructions = product.operands[0].dtype == DType::kBFloat16 && multiplies_bfloat16();
  if (!has_instructions && !has_few_vectors(product.operands[0].shape, product.operands[1].shape, sizes)) return false;
  return std::ranges::any_of(product.operands, [&](const ir::Type& factor) {
    return !sizes.less(sizes.product(factor.shape.end()[-2], factor.shape.back()), kLargeMatrix);
  });
}

Compiled compile_narrow_matmul(const Request& request, const Pool& pool) {
  if (has_few_vectors(request.inputs[0].shape, request.inputs[1].shape, ir::or_numbers(nullptr)))
    return compile_narrow_vectors(request, pool);
  try {
    const onednn::Concurrency concurrency(pool->threads());
    return compile_with_onednn(request, pool);
  } catch (const dnnl::error& error) {
    throw Error(std::string("oneDNN has no bfloat16 product of these shapes: ") + error.what());
  }
}

void limit_onednn_to_avx2() { dnnl::set_max_cpu_isa(dnnl::cpu_isa::avx2); }

}  // namespace refluent::kernels::cpu
