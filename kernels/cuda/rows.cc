// How the prelude's softmax and norms are launched.
#include <algorithm>
#include <array>
#include <bit>

#include "kernels/cuda/compile.h"
#include "kernels/row_calls.h"

namespace refluent::kernels::cuda {
namespace {

using enum ir::OpKind;

// A longer row takes a whole block.
constexpr int64_t kLongestForWarp = 1024;
constexpr int64_t kCyclesOfRow = 600;
constexpr int64_t kCyclesOfElement = 150;

void add_launch(Launches& launches, const Request& request, const std::string& function,
                const std::vector<Pointer>& pointers) {
  const RowCall call(request);
  const auto lanes = call.length > kLongestForWarp
                         ? kBlockThreads
                         : static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(call.length, kWarp)));
  std::string arguments = fmt::format("Row((int64_t{{block}} * kBlockThreads) + threadIdx.x, {}, {}, {})",
                                      launches.size(lanes), launches.number(call.rows), launches.number(call.length));
  for (size_t i = 0; i < pointers.size(); ++i) arguments += fmt::format(", p{}", i);
  if (request.attributes.has("eps"))
    arguments += fmt::format(", from_bits<double>({})", integer_literal(std::bit_cast<int64_t>(call.eps + 0.0)));
  launches.add({"rows", ceil_divide(call.rows * lanes, kBlockThreads), pointers,
                fmt::format("  {}({});\n", function, arguments),
                kCyclesOfRow + (kCyclesOfElement * ceil_divide(call.length, lanes))});
}

void add_by_name(Launches& launches, const Request& request) {
  add_launch(launches, request, request.attributes.text("name"), launches.operands());
}

// The weights' gradients are sums over the rows, which a region adds up in a fixed order.
template <bool kCentres>
void add_norm_backward(Launches& launches, const Request& request) {
  constexpr int kMoments = 4;
  const RowCall call(request);
  const std::vector<Pointer>& operands = launches.operands();
  const DType dtype = request.output().dtype;
  const Pointer moments = launches.scratch(dtype, kMoments * call.rows);
  add_launch(launches, request, fmt::format("norm_backward<{}>", kCentres),
             {operands[0], operands[1], operands[2], operands[3], moments});

  Region region{.shape = {call.rows, call.length}};
  std::vector<Pointer> pointers;
  const auto input = [&](Pointer pointer, const Strides& strides) {
    pointers.push_back(pointer);
    region.inputs.push_back({dtype, region.shape, strides});
    return static_cast<int>(pointers.size()) - 1;
  };
  const int x = input(operands[0], {call.length, 1});
  const int gradient = input(operands[1], {call.length, 1});
  const auto moment = [&](int i) { return input(moments + i, {kMoments, 0}); };
  const auto [pivot, scale, residue, inverse] = std::array{moment(0), moment(1), moment(2), moment(3)};
  const auto apply = [&](ir::OpKind kind, int a, int b) {
    region.instructions.push_back({kind, dtype, {a, b, -1}});
    return static_cast<int>(region.inputs.size() + region.instructions.size()) - 1;
  };
  const int centred = apply(kSubtract, apply(kMultiply, apply(kSubtract, x, pivot), scale), residue);
  const Layout columns{dtype, region.shape, {0, 1}};
  region.outputs.push_back({apply(kMultiply, apply(kMultiply, centred, inverse), gradient), kSum, columns});
  if (kCentres) region.outputs.push_back({gradient, kSum, columns});
  pointers.insert(pointers.end(), operands.begin() + 4, operands.end());
  add_region(launches, region, pointers);
}

struct Entry {
  std::string_view name;
  void (*add)(Launches&, const Request&);
};

constexpr auto kKernels = std::to_array<Entry>({
    {"softmax", add_by_name},
    {"masked_softmax", add_by_name},
    {"softmax_backward", add_by_name},
    {"log_softmax", add_by_name},
    {"log_softmax_backward", add_by_name},
    {"layer_norm", add_by_name},
    {"layer_norm_backward", add_norm_backward<true>},
    {"rms_norm", add_by_name},
    {"rms_norm_backward", add_norm_backward<false>},
});

const Entry* find_kernel(const ir::Attributes& attributes) {
  return std::ranges::find(kKernels, attributes.text("name"), &Entry::name);
}

}  // namespace

bool has_row_kernel(const ir::Signature& call) {
  return find_kernel(call.attributes) != kKernels.end() && is_along_rows(call);
}

void add_rows(Launches& launches, const Request& request) { find_kernel(request.attributes)->add(launches, request); }

}  // namespace refluent::kernels::cuda
