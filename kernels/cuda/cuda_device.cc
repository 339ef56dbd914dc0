#include "graph/op_table.h"
#include "kernels/cuda/compile.h"
#include "kernels/plugin.h"

namespace refluent::kernels::cuda {
namespace {

using enum ir::OpKind;

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const PluginOptions& options)
      : options_(options), stream_(std::make_shared<GpuStream>(Gpu::open(options.ranks->local_rank()))) {}

  Stream* stream() override { return stream_.get(); }

  Compiled compile(const Region& region) override {
    std::vector<Layout> operands = region.inputs;
    for (const Region::Output& output : region.outputs) operands.push_back(output.layout);
    Launches launches(stream_, operands);
    add_region(launches, region, launches.operands());
    return launches.finish();
  }

  Compiled compile(const Request& given) override {
    Request request = given;
    std::vector<Layout> operands = request.inputs;
    operands.insert(operands.end(), request.outputs.begin(), request.outputs.end());
    Launches launches(stream_, operands, request.source);
    if (request.kind == kMatmul) {
      add_product(launches, request, cublas_, start_cublas);
    } else if (request.kind == kConv || request.kind == kConvInputGradient || request.kind == kConvFilterGradient) {
      add_product(launches, request, cudnn_, start_cudnn);
    } else {
      make_dense(request);
      add_dense(launches, request);
    }
    Compiled compiled = launches.finish();
    for (const Layout& input : request.inputs) compiled.input_strides.push_back(input.strides);
    for (const Layout& output : request.outputs) compiled.output_strides.push_back(output.strides);
    return compiled;
  }

 private:
  void add_product(Launches& launches, Request& request, std::unique_ptr<Library>& library,
                   decltype(&start_cublas) start) {
    // Neither library takes an empty array. A sum of no terms is zero.
    if (std::ranges::any_of(request.inputs, [](const Layout& input) { return element_count(input.shape) == 0; })) {
      make_dense(request);
      return add_fill(launches, launches.operands()[2], element_count(request.output().shape), Array::scalar(0));
    }
    if (!library) library = start(*stream_, options_.allow_tf32);
    library->add(launches, request);
  }

  void add_dense(Launches& launches, const Request& request) const {
    const std::vector<Pointer>& operands = launches.operands();
    const ir::Attributes& attributes = request.attributes;
    const int64_t count = element_count(request.output().shape);
    switch (request.kind) {
      case kIota:
        return launches.for_each(count, {"iota", operands});
      case kRandom:
        return launches.for_each(count, {"draw", operands});
      case kCheck:
        launches.for_each(element_count(request.inputs[1].shape),
                          {.function = "check", .pointers = {operands[1]}, .error = attributes.text("message")});
        return add_copy(launches, {count}, operands[0], {1}, operands[2], {1});
      case kArgMax:
      case kArgMin:
        return add_arg_extreme(launches, request);
      case kCumulativeSum:
      case kCumulativeProd:
        return add_cumulative(launches, request);
      case kSort:
        return add_sort(launches, operands[0], operands[2], request.output().shape, attributes.integer("axis"),
                        attributes.flag("descending"));
      case kSearchSorted:
        return launches.for_each(count, {"search_sorted", operands,
                                         fmt::format("{}, {}", request.inputs[0].shape[0], attributes.flag("right"))});
      case kGather:
        return add_gather(launches, request);
      case kScatterAdd:
        return add_scatter(launches, request);
      case kWrapIndex:
        return launches.for_each(count, {"wrap_index", operands, "", true});
      case kLastOccurrence:
        add_fill(launches, operands[1], count, Array::scalar(-1));
        return launches.for_each(request.inputs[0].shape[0],
                                 {"last_occurrence", operands, std::to_string(count), true});
      case kWindowArgMax:
        return add_window_arg_max(launches, request);
      case kAllReduce:
        return add_all_reduce(launches, request, *options_.ranks);
      default:
        ir::fail("the device 'cuda' has no kernel for {}", ir::info(request.kind).name);
    }
  }

  PluginOptions options_;
  std::shared_ptr<GpuStream> stream_;
  std::unique_ptr<Library> cublas_, cudnn_;
};

}  // namespace

void make_dense(Request& request) {
  for (Layout& input : request.inputs) input.strides = dense_strides(input.shape);
  for (Layout& output : request.outputs) output.strides = dense_strides(output.shape);
}

}  // namespace refluent::kernels::cuda

refluent::kernels::Device* refluent_make_device(const refluent::kernels::PluginOptions& options) {
  return new refluent::kernels::cuda::CudaDevice(options);
}
