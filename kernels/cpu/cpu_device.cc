#include "kernels/cpu/cpu_device.h"

#include <hwy/targets.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "kernels/attention_call.h"
#include "kernels/cpu/compile.h"
#include "kernels/cpu/machine/machine.h"
#include "kernels/cpu/products/narrow_matmul.h"
#include "kernels/plugin.h"
#include "kernels/reference/reference.h"

namespace refluent::kernels {
namespace cpu {
namespace {

using enum ir::OpKind;

constexpr int kMostThreads = 1024;

/// Whatever has no kernel of its own runs on the reference. That takes arrays, whose shapes would be allocated at each
/// call, so it keeps those of its last few sets of addresses.
class ReferenceKernel final : public Kernel {
 public:
  explicit ReferenceKernel(Request request) : request_(std::move(request)) {}

  void run(std::byte* const* pointers) override {
    const std::span<const Array> arrays = arrays_at(pointers);
    const size_t inputs = request_.inputs.size();
    reference::evaluate_into(request_.kind, arrays.first(inputs), request_.attributes, arrays.subspan(inputs));
  }

 private:
  const std::vector<Array>& arrays_at(std::byte* const* pointers) {
    const std::span addresses(pointers, request_.inputs.size() + request_.outputs.size());
    for (const std::vector<Array>& arrays : recent_) {
      if (std::ranges::equal(arrays, addresses, {}, &Array::bytes)) return arrays;
    }
    std::vector<Array>& arrays = recent_[misses_++ % recent_.size()];
    arrays.clear();
    for (const std::vector<Layout>* layouts : {&request_.inputs, &request_.outputs}) {
      for (const Layout& layout : *layouts) arrays.emplace_back(layout.dtype, layout.shape, addresses[arrays.size()]);
    }
    return arrays;
  }

  Request request_;
  std::array<std::vector<Array>, 8> recent_;
  size_t misses_ = 0;
};

template <auto kCompile>
std::optional<Compiled> for_any_type(const Request& request, const Pool& pool, const native::Target& target) {
  if constexpr (requires { kCompile(request, pool, target); }) {
    return kCompile(request, pool, target);
  } else {
    return kCompile(request, pool);
  }
}

template <auto kCompile>
std::optional<Compiled> for_floats(const Request& request, const Pool& pool, const native::Target& target) {
  if (!is_float(request.inputs[0].dtype)) return std::nullopt;
  return for_any_type<kCompile>(request, pool, target);
}

Compiled compile_call(const Request& request, const Pool& pool) {
  return request.attributes.has("causal") ? compile_attention(request, pool) : compile_rows(request, pool);
}

struct Entry {
  ir::OpKind kind;
  /// Gives nothing for a request that it leaves to the reference.
  std::optional<Compiled> (*compile)(const Request&, const Pool&, const native::Target&);
};

constexpr auto kKernels = std::to_array<Entry>({
    {kRandom, for_any_type<compile_random>},
    {kGather, for_any_type<compile_gather>},
    {kScatterAdd, for_any_type<compile_scatter_add>},
    {kAddAt, for_any_type<compile_add_at>},
    {kSetAt, for_any_type<compile_set_at>},
    {kMatmul, for_floats<compile_matmul>},
    {kConv, for_floats<compile_convolution>},
    {kConvInputGradient, for_floats<compile_convolution>},
    {kConvFilterGradient, for_floats<compile_convolution>},
    {kWindowArgMax, for_floats<compile_window_arg_max>},
    {kFused, for_floats<compile_call>},
});

class CpuDevice final : public Device {
 public:
  CpuDevice(int threads, const native::Target& target)
      : pool_(std::make_shared<ThreadPool>(threads)), target_(target) {}

  Compiled compile(const Region& region) override { return compile_region(region, pool_, target_); }

  Compiled compile(const Request& request) override {
    if (has(request.kind, ir::Trait::kMatrix)) {
      return on_dense_arrays(request, compile_with_lapack(request, pool_->threads()));
    }
    if (request.kind == kMatmul && is_narrow(request.output().dtype)) return compile_narrow_matmul(request, pool_);
    std::optional<Compiled> compiled = compile_fast(request);
    return compiled ? std::move(*compiled) : on_dense_arrays(request, std::make_unique<ReferenceKernel>(request));
  }

  bool has_kernel(const ir::Signature& call) const override {
    return has_row_kernel(call) || is_attention_of_many(call);
  }
  bool has_narrow_product(ir::OpKind kind, const ir::Signature& product) const override {
    return kind == kMatmul && has_narrow_matmul(product);
  }
  ThreadPool& pool() const { return *pool_; }
  bool reads_pieces() const override { return true; }
  native::Target native_target() const override { return target_; }
  std::unique_ptr<native::Code> assemble(const native::Routine& routine) override {
    return cpu::assemble(routine, target_);
  }

 private:
  std::optional<Compiled> compile_fast(const Request& request) const {
    const auto is_empty = [](const Layout& layout) { return element_count(layout.shape) == 0; };
    if (is_empty(request.output()) || std::ranges::any_of(request.inputs, is_empty)) return {};
    const auto* found = std::ranges::find(kKernels, request.kind, &Entry::kind);
    return found == kKernels.end() ? std::nullopt : found->compile(request, pool_, target_);
  }

  Pool pool_;
  native::Target target_;
};

/// Lets one machine stand in for an older one.
void limit_instruction_set() {
  const char* const most = std::getenv("REFLUENT_MAX_ISA");
  if (most == nullptr || *most == '\0') return;
  if (std::string_view(most) != "avx2")
    throw Error("REFLUENT_MAX_ISA is '" + std::string(most) + "', and can only be 'avx2'");
  // Better targets have lower bits.
  [[maybe_unused]] static const bool kIsLimited = (hwy::DisableTargets(HWY_AVX2 - 1), limit_onednn_to_avx2(), true);
}

}  // namespace

Compiled on_dense_arrays(const Request& request, Compiled compiled) {
  for (const Layout& output : request.outputs) compiled.output_strides.push_back(dense_strides(output.shape));
  for (const Layout& input : request.inputs) compiled.input_strides.push_back(dense_strides(input.shape));
  return compiled;
}

}  // namespace cpu

std::unique_ptr<Device> make_cpu_device(int threads, bool generates_code) {
  if (threads < 0 || threads > cpu::kMostThreads) {
    throw Error("cannot run on " + std::to_string(threads) + " threads: ask for 1 to " +
                std::to_string(cpu::kMostThreads) + ", or 0 for one on each processor");
  }
  cpu::limit_instruction_set();
  return std::make_unique<cpu::CpuDevice>(threads == 0 ? cpu::available_processors() : threads,
                                          generates_code ? cpu::host_target() : native::Target());
}

void touch_pages(Device& cpu, const Array& fresh) {
  constexpr int64_t kPageBytes = 4096;
  constexpr int64_t kTaskBytes = int64_t{4} << 20U;
  cpu::ThreadPool& pool = dynamic_cast<cpu::CpuDevice&>(cpu).pool();
  const auto bytes = static_cast<int64_t>(fresh.byte_size());
  if (pool.threads() == 1 || bytes < 2 * kTaskBytes) return;
  pool.run_parts(bytes, bytes / kTaskBytes, [&](int64_t begin, int64_t end, int64_t /*task*/) {
    for (int64_t at = begin; at < end; at += kPageBytes) fresh.bytes()[at] = {};
  });
}

}  // namespace refluent::kernels
