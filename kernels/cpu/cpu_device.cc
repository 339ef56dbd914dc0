#include "kernels/cpu/cpu_device.h"

#include <algorithm>

#include "base/error.h"
#include "kernels/cpu/compile.h"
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

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : pool_(std::make_shared<ThreadPool>(threads)) {}

  Compiled compile(const Region& region) override { return compile_region(region, pool_); }

  Compiled compile(const Request& request) override {
    std::optional<Compiled> compiled = compile_fast(request);
    return compiled ? std::move(*compiled) : compile_reference(request);
  }

 private:
  std::optional<Compiled> compile_fast(const Request& request) const {
    const auto is_empty = [](const Layout& layout) { return element_count(layout.shape) == 0; };
    if (request.inputs.empty() || is_empty(request.output()) || std::ranges::any_of(request.inputs, is_empty))
      return {};
    if (request.kind == kGather) return compile_gather(request, pool_);
    if (request.kind == kRandom) return compile_random(request, pool_);
    if (!is_float(request.inputs[0].dtype)) return {};
    switch (request.kind) {
      case kMatmul:
        return compile_matmul(request, pool_);
      case kConv:
      case kConvInputGradient:
      case kConvFilterGradient:
        return compile_convolution(request, pool_);
      case kScatterAdd:
        return compile_scatter_add(request, pool_);
      case kWindowArgMax:
        return compile_window_arg_max(request, pool_);
      default:
        return {};
    }
  }

  Pool pool_;
};

}  // namespace

Compiled on_dense_arrays(const Request& request, std::unique_ptr<Kernel> kernel) {
  Compiled compiled{.kernel = std::move(kernel)};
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
