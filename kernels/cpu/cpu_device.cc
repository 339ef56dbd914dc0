#include "kernels/cpu/cpu_device.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/cpu/compile.h"
#include "kernels/plugin.h"
#include "kernels/reference/reference.h"

namespace refluent::kernels {
namespace cpu {
namespace {

using enum ir::OpKind;

constexpr int kMostThreads = 1024;

/// Whatever has no kernel of its own runs on the reference.
Compiled compile_reference(const Request& request) {
  return on_dense_arrays(request, make_kernel([request](std::byte* const* pointers) {
                           std::vector<Array> inputs;
                           inputs.reserve(request.inputs.size());
                           for (const Layout& input : request.inputs) {
                             inputs.emplace_back(input.dtype, input.shape, pointers[inputs.size()]);
                           }
                           std::vector<Array> outputs;
                           for (const Layout& output : request.outputs) {
                             outputs.emplace_back(output.dtype, output.shape, pointers[inputs.size() + outputs.size()]);
                           }
                           reference::evaluate_into(request.kind, inputs, request.attributes, outputs);
                         }));
}

template <auto kCompile>
std::optional<Compiled> for_any_type(const Request& request, const Pool& pool) {
  return kCompile(request, pool);
}

template <auto kCompile>
std::optional<Compiled> for_floats(const Request& request, const Pool& pool) {
  if (!is_float(request.inputs[0].dtype)) return std::nullopt;
  return kCompile(request, pool);
}

struct Entry {
  ir::OpKind kind;
  /// Gives nothing for a request that it leaves to the reference.
  std::optional<Compiled> (*compile)(const Request&, const Pool&);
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
    {kFused, for_floats<compile_rows>},
});

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : pool_(std::make_shared<ThreadPool>(threads)) {}

  Compiled compile(const Region& region) override { return compile_region(region, pool_); }

  Compiled compile(const Request& request) override {
    if (has(request.kind, ir::Trait::kMatrix)) {
      return on_dense_arrays(request, compile_with_lapack(request, pool_->threads()));
    }
    std::optional<Compiled> compiled = compile_fast(request);
    return compiled ? std::move(*compiled) : compile_reference(request);
  }

  bool has_kernel(const ir::Signature& call) const override { return has_row_kernel(call); }

 private:
  std::optional<Compiled> compile_fast(const Request& request) const {
    const auto is_empty = [](const Layout& layout) { return element_count(layout.shape) == 0; };
    if (is_empty(request.output()) || std::ranges::any_of(request.inputs, is_empty)) return {};
    const auto* found = std::ranges::find(kKernels, request.kind, &Entry::kind);
    return found == kKernels.end() ? std::nullopt : found->compile(request, pool_);
  }

  Pool pool_;
};

}  // namespace

Compiled on_dense_arrays(const Request& request, Compiled compiled) {
  for (const Layout& output : request.outputs) compiled.output_strides.push_back(dense_strides(output.shape));
  for (const Layout& input : request.inputs) compiled.input_strides.push_back(dense_strides(input.shape));
  return compiled;
}

}  // namespace cpu

std::unique_ptr<Device> make_cpu_device(int threads) {
  if (threads < 0 || threads > cpu::kMostThreads) {
    throw Error("cannot run on " + std::to_string(threads) + " threads: ask for 1 to " +
                std::to_string(cpu::kMostThreads) + ", or 0 for one on each processor");
  }
  return std::make_unique<cpu::CpuDevice>(threads == 0 ? cpu::available_processors() : threads);
}

}  // namespace refluent::kernels
