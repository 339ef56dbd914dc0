#include "graph/op_table.h"
#include "kernels/attention_call.h"
#include "kernels/cuda/compile.h"
#include "kernels/plugin.h"

namespace refluent::kernels::cuda {
namespace {

using enum ir::OpKind;

/// What a device's kernels call besides generated source.
struct Libraries {
  PluginOptions options;
  std::unique_ptr<Library> cublas = nullptr, cudnn = nullptr;
};

template <auto kAdd>
void generated(Launches& launches, Request& request, Libraries& /*libraries*/) {
  make_dense(request);
  kAdd(launches, request);
}

template <auto kLibrary, auto kStart>
void product(Launches& launches, Request& request, Libraries& libraries) {
  // Neither library takes an empty array. A sum of no terms is zero.
  if (std::ranges::any_of(request.inputs, [](const Layout& input) { return element_count(input.shape) == 0; })) {
    make_dense(request);
    return add_fill(launches, launches.operands()[2], element_count(request.output().shape), Array::scalar(0));
  }
  std::unique_ptr<Library>& library = libraries.*kLibrary;
  if (!library) library = kStart(launches.stream(), libraries.options.allow_tf32);
  library->add(launches, request);
}

void all_reduce(Launches& launches, Request& request, Libraries& libraries) {
  make_dense(request);
  add_all_reduce(launches, request, *libraries.options.ranks);
}

void fused(Launches& launches, Request& request, Libraries& libraries) {
  if (request.attributes.text("name").starts_with("fused_attention")) return add_attention(launches, request);
  generated<add_rows>(launches, request, libraries);
}

struct Entry {
  ir::OpKind kind;
  /// It changes the request's strides to those that its launches need.
  void (*add)(Launches&, Request&, Libraries&);
};

// Elementwise ops, rearrangements and reductions come as regions.
constexpr auto kKernels = std::to_array<Entry>({
    {kIota, generated<add_iota>},
    {kRandom, generated<add_random>},
    {kCheck, generated<add_check>},
    {kArgMax, generated<add_arg_extreme>},
    {kArgMin, generated<add_arg_extreme>},
    {kCumulativeSum, generated<add_cumulative>},
    {kCumulativeProd, generated<add_cumulative>},
    {kSort, generated<add_sort>},
    {kSearchSorted, generated<add_search_sorted>},
    {kGather, generated<add_gather>},
    {kScatterAdd, generated<add_scatter>},
    {kAddAt, generated<add_update>},
    {kSetAt, generated<add_update>},
    {kWrapIndex, generated<add_wrap_index>},
    {kLastOccurrence, generated<add_last_occurrence>},
    {kMatmul, product<&Libraries::cublas, start_cublas>},
    {kConv, product<&Libraries::cudnn, start_cudnn>},
    {kConvInputGradient, product<&Libraries::cudnn, start_cudnn>},
    {kConvFilterGradient, product<&Libraries::cudnn, start_cudnn>},
    {kWindowArgMax, generated<add_window_arg_max>},
    {kCholesky, generated<add_cholesky>},
    {kLu, generated<add_lu>},
    {kQr, generated<add_qr>},
    {kEigh, generated<add_eigh>},
    {kSvd, generated<add_svd>},
    {kSolveTriangular, generated<add_solve>},
    {kSolve, generated<add_solve>},
    {kAllReduce, all_reduce},
    {kFused, fused},
});

// One block might be as quick at it as a library, or one thread at each of its first axis's members.
bool is_small_product(const Request& request) {
  constexpr int64_t kFewTerms = 1 << 18;
  constexpr int64_t kFewTermsOfMember = 1 << 8;
  const int64_t depth = request.kind == kMatmul ? request.inputs[0].shape.back() : 0;
  const Shape& shape = request.output().shape;
  return depth > 0 && element_count(shape) <= std::max(kFewTerms, kFewTermsOfMember * shape[0]) / depth;
}

// `request` has the strides that its own `launches` chose.
Recipe recipe_for(const Entry& entry, const Request& request, const Launches& launches) {
  if (is_small_product(request)) return [request](Launches& again) { add_plain_product(again, request); };
  // A product with an empty operand is the only one that needs no library.
  const auto is_empty = [](const Layout& input) { return element_count(input.shape) == 0; };
  if (!launches.is_all_work() ||
      (has(request.kind, ir::Trait::kBilinear) && std::ranges::none_of(request.inputs, is_empty)))
    return nullptr;
  return [add = entry.add, request](Launches& again) {
    Request same = request;
    Libraries none;
    add(again, same, none);
  };
}

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(const PluginOptions& options)
      : stream_(std::make_shared<GpuStream>(Gpu::open(options.ranks->local_rank()))), libraries_{options} {}

  Stream* stream() override { return stream_.get(); }

  bool has_kernel(const ir::Signature& call) const override {
    return has_row_kernel(call) || is_attention_of_many(call);
  }

  bool has_narrow_product(ir::OpKind /*kind*/, const ir::Signature& /*product*/) const override { return true; }

  Compiled compile(const Region& region) override {
    std::vector<Layout> operands = region.inputs;
    for (const Region::Output& output : region.outputs) operands.push_back(output.layout);
    Launches launches(stream_, operands);
    add_region(launches, region, launches.operands());
    return launches.finish(region.inputs.size(),
                           [region](Launches& again) { add_region(again, region, again.operands()); });
  }

  Compiled compile(const Request& given) override {
    Request request = given;
    std::vector<Layout> operands = request.inputs;
    operands.insert(operands.end(), request.outputs.begin(), request.outputs.end());
    Launches launches(stream_, operands, request.source);
    const auto* found = std::ranges::find(kKernels, request.kind, &Entry::kind);
    if (found == kKernels.end()) ir::fail("the device 'cuda' has no kernel for {}", ir::info(request.kind).name);
    // It is copied once, before the loop, so that neighbouring threads read neighbours at every step.
    if (is_small_product(request) && request.invariant.size() > 1 && request.invariant[1])
      request.inputs[1].strides = dense_strides(request.inputs[1].shape);
    found->add(launches, request, libraries_);
    Compiled compiled = launches.finish(request.inputs.size(), recipe_for(*found, request, launches));
    for (const Layout& input : request.inputs) compiled.input_strides.push_back(input.strides);
    for (const Layout& output : request.outputs) compiled.output_strides.push_back(output.strides);
    return compiled;
  }

 private:
  std::shared_ptr<GpuStream> stream_;
  Libraries libraries_;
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
