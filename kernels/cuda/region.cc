// A region becomes one kernel for each set of axes that it reduces. Every size and stride is a constant in the source.
#include <bit>
#include <cstring>
#include <set>

#include "graph/op_table.h"
#include "kernels/cuda/compile.h"

namespace refluent::kernels::cuda {
namespace {

using enum ir::OpKind;

// Enough to fill a large GPU. A reduction with fewer blocks is split, while each thread still has some elements.
constexpr int64_t kEnoughBlocks = 1024;
constexpr int64_t kElementsForThread = 8;

struct Axis {
  int64_t size;
  Strides strides;  // For each of the region's pointers.
};
using Axes = std::vector<Axis>;

int64_t count(const Axes& axes) {
  int64_t product = 1;
  for (const Axis& axis : axes) product *= axis.size;
  return product;
}

// Axes come outermost first. Two that every array steps through as one cost no division.
void append(Axes& axes, const Axis& inner) {
  const auto continues = [&](int64_t outer, int64_t stride) { return outer == stride * inner.size; };
  if (axes.empty() || !std::ranges::equal(axes.back().strides, inner.strides, continues)) return axes.push_back(inner);
  axes.back() = {axes.back().size * inner.size, inner.strides};
}

// Statements that split `number` into the coordinates number0, number1 and so on.
std::string coordinates(const Axes& axes, std::string_view number) {
  std::string text;
  int64_t inner = count(axes);
  for (size_t i = 0; i < axes.size(); ++i) {
    inner /= axes[i].size;
    text += fmt::format("  const Offset {0}{1} = {0} / Count{{{2}}}", number, i, inner);
    text += i > 0 ? fmt::format(" % Count{{{}}};\n", axes[i].size) : ";\n";
  }
  return text;
}

std::string offset(const Axes& axes, std::string_view number, size_t pointer) {
  std::string text;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].strides[pointer] != 0) text += fmt::format(" + {}{} * {}", number, i, axes[i].strides[pointer]);
  }
  return text;
}

std::string literal(const Array& constant) {
  uint64_t bits = 0;
  std::memcpy(&bits, constant.bytes(), constant.byte_size());
  if (constant.dtype() == DType::kFloat32) return fmt::format("__int_as_float(int32_t({:#x}U))", bits);
  if (constant.dtype() == DType::kFloat64) return fmt::format("__longlong_as_double(int64_t({:#x}ULL))", bits);
  return fmt::format("{}({:#x}ULL)", type_name(constant.dtype()), bits);
}

std::string expression(const Region::Instruction& instruction) {
  if (instruction.kind == kConstant) return literal(instruction.constant);
  std::string text = fmt::format("op_{}", ir::info(instruction.kind).name);
  if (instruction.kind == kAsType || instruction.kind == kBitcast)
    text += fmt::format("<{}>", type_name(instruction.dtype));
  for (int i = 0; i < ir::info(instruction.kind).operands; ++i)
    text += fmt::format("{}v{}", i == 0 ? "(" : ", ", instruction.operands.at(i));
  return text + ")";
}

int power_of_two(int64_t least, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::min<int64_t>(least, most))));
}

/// A block takes `across` places of the kept axes, with `lanes` threads at each to share the reduced ones. So many
/// `parts` of blocks share them again.
struct Grid {
  Grid(int64_t kept, int64_t reduced, bool reduces_innermost, bool may_split) {
    // Neighbouring threads must be neighbours in memory.
    const int reserved = reduces_innermost ? 1 : power_of_two(kept, kWarp);
    lanes = power_of_two(ceil_divide(reduced, 2), kBlockThreads / reserved);
    across = std::max(power_of_two(kept, kBlockThreads / lanes), kWarp / lanes);
    lane_stride = reduces_innermost ? 1 : across;
    kept_blocks = ceil_divide(kept, across);
    if (may_split)
      parts = std::max<int64_t>(1, std::min(reduced / (lanes * kElementsForThread), kEnoughBlocks / kept_blocks));
  }

  int threads() const { return across * lanes; }

  int lanes, across, lane_stride;
  int64_t kept_blocks, parts = 1;
};

/// One kernel, for some of a region's outputs. Those that are reduced all have the same axes.
class Pass {
 public:
  Pass(const Region& region, std::vector<size_t> outputs, const std::vector<bool>& is_reduced)
      : region_(region), outputs_(std::move(outputs)), needed_(region.inputs.size() + region.instructions.size()) {
    for (const size_t i : outputs_) needed_[region.outputs[i].value] = true;
    for (size_t i = region.instructions.size(); i-- > 0;) {
      for (const int operand : region.instructions[i].operands) {
        if (operand >= 0 && needed_[region.inputs.size() + i]) needed_[operand] = true;
      }
    }
    for (size_t i = 0; i < region.inputs.size(); ++i) {
      if (needed_[i]) slots_.push_back(i);
    }
    inputs_ = slots_.size();
    for (const size_t i : outputs_) slots_.push_back(region.inputs.size() + i);
    arrange_axes(is_reduced);
  }

  void add(Launches& launches, const std::vector<Pointer>& all, bool may_split) const {
    const Grid grid(count(kept_), count(reduced_), reduces_innermost_, may_split);
    std::vector<Pointer> pointers;
    for (const size_t slot : slots_) pointers.push_back(all[slot]);

    // The parts of a split reduction are added up by a second region, in a fixed order.
    Region closing;
    for (const Axis& axis : kept_) closing.shape.push_back(axis.size);
    closing.shape.push_back(grid.parts);
    std::vector<Pointer> partial;
    std::vector<Pointer> whole;
    for (size_t p = inputs_; grid.parts > 1 && p < slots_.size(); ++p) {
      if (output(p).reduction == kIdentity) continue;
      Layout layout{pointers[p].dtype, closing.shape, Strides(closing.shape.size())};
      for (size_t axis = 0; axis < kept_.size(); ++axis) layout.strides[axis] = kept_[axis].strides[p];
      closing.outputs.push_back({static_cast<int>(partial.size()), output(p).reduction, layout});
      closing.inputs.push_back({total_type(p), closing.shape, dense_strides(closing.shape)});
      whole.push_back(pointers[p]);
      pointers[p] = partial.emplace_back(launches.scratch(total_type(p), element_count(closing.shape)));
    }
    launches.generated("region", grid.kept_blocks * grid.parts, grid.threads(), pointers, body(grid));
    if (grid.parts == 1) return;

    std::vector<size_t> every(whole.size());
    for (size_t i = 0; i < every.size(); ++i) every[i] = i;
    std::vector<bool> is_last(closing.shape.size());
    is_last.back() = true;
    partial.insert(partial.end(), whole.begin(), whole.end());
    Pass(closing, every, is_last).add(launches, partial, false);
  }

 private:
  const Region::Output& output(size_t pointer) const { return region_.outputs[outputs_[pointer - inputs_]]; }
  const Layout& layout(size_t pointer) const {
    return pointer < inputs_ ? region_.inputs[slots_[pointer]] : output(pointer).layout;
  }

  DType type_of(size_t value) const {
    const size_t inputs = region_.inputs.size();
    return value < inputs ? region_.inputs[value].dtype : region_.instructions[value - inputs].dtype;
  }

  // Float sums are kept in float64, so their error does not grow with their length.
  DType total_type(size_t pointer) const {
    const DType dtype = type_of(output(pointer).value);
    return output(pointer).reduction == kSum && is_float(dtype) ? DType::kFloat64 : dtype;
  }

  // Threads follow the memory order of the largest array; of equals, that of an output.
  void arrange_axes(const std::vector<bool>& is_reduced) {
    const Shape& shape = region_.shape;
    size_t leader = 0;
    int64_t most = 0;
    for (size_t p = 0; p < slots_.size(); ++p) {
      int64_t elements = 1;
      for (size_t axis = 0; axis < shape.size(); ++axis) elements *= layout(p).strides[axis] != 0 ? shape[axis] : 1;
      if (elements >= most) leader = p;
      most = std::max(most, elements);
    }
    std::set<std::pair<int64_t, size_t>> order;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t stride = std::abs(layout(leader).strides[axis]);
      if (shape[axis] > 1) order.emplace(stride == 0 ? std::numeric_limits<int64_t>::min() : -stride, axis);
    }
    for (const auto& [stride, axis] : order) {
      Axis next{shape[axis], {}};
      for (size_t p = 0; p < slots_.size(); ++p) next.strides.push_back(layout(p).strides[axis]);
      reduces_innermost_ = is_reduced[axis];
      append(is_reduced[axis] ? reduced_ : kept_, next);
    }
  }

  // With room for the threads that fall past the end.
  bool fits_32_bits(const Grid& grid) const {
    constexpr int64_t kLimit = int64_t{1} << 30U;
    for (size_t p = 0; p < slots_.size(); ++p) {
      int64_t span = 0;
      for (const Axes* axes : {&kept_, &reduced_}) {
        for (const Axis& axis : *axes) span += axis.size * std::abs(axis.strides[p]);
      }
      if (span > kLimit) return false;
    }
    return count(kept_) * grid.parts <= kLimit && count(reduced_) <= kLimit;
  }

  std::string element(size_t pointer) const {
    return fmt::format("p{}[0{}{}]", pointer, offset(kept_, "kept", pointer), offset(reduced_, "reduced", pointer));
  }

  // Every load comes before every store, since an output may lie over an input.
  std::string values() const {
    std::string text;
    for (size_t value = 0, pointer = 0; value < needed_.size(); ++value) {
      if (!needed_[value]) continue;
      const size_t inputs = region_.inputs.size();
      text += fmt::format("  const {} v{} = {};\n", type_name(type_of(value)), value,
                          value < inputs ? element(pointer++) : expression(region_.instructions[value - inputs]));
    }
    return text;
  }

  std::string body(const Grid& grid) const {
    std::string before;
    std::string each = coordinates(reduced_, "reduced") + values();
    std::string after;
    for (size_t p = inputs_; p < slots_.size(); ++p) {
      const ir::OpKind reduction = output(p).reduction;
      if (reduction == kIdentity) {
        each += fmt::format("  {} = v{};\n", element(p), output(p).value);
        continue;
      }
      const char* type = type_name(total_type(p));
      const char* operation = reduction == kSum ? "op_add" : reduction == kMax ? "op_maximum" : "op_minimum";
      const std::string start =
          reduction == kSum ? "0" : fmt::format("{}<{}>()", reduction == kMax ? "lowest" : "highest", type);
      before += fmt::format("  {} total{} = {};\n", type, p, start);
      each += fmt::format("  total{0} = {1}<{2}>(total{0}, v{3});\n", p, operation, type, output(p).value);
      after += fmt::format("  total{0} = combine<{1}, {2}, {3}>(total{0}, []({4} a, {4} b) {{ return {5}(a, b); }});\n",
                           p, grid.threads(), grid.lane_stride, grid.lanes, type, operation);
      after += fmt::format("  if (is_inside && lane == 0) {} = total{};\n",
                           grid.parts > 1 ? fmt::format("p{}[kept * {} + part]", p, grid.parts) : element(p), p);
    }

    const int bits = fits_32_bits(grid) ? 32 : 64;
    return fmt::format(
        "  using Count = uint{bits}_t;\n"
        "  using Offset = int{bits}_t;\n"
        "  const Count lane = threadIdx.x / {lane_stride} % {lanes};\n"
        "  const Count part = {part};\n"
        "  const Count kept = (blockIdx.x - part * {kept_blocks}) * {across} + threadIdx.x / {kept_stride} % "
        "{across};\n"
        "  const bool is_inside = kept < {kept};\n"
        "{coordinates}{before}"
        "  if (is_inside) for (Count reduced = part * {lanes} + lane; reduced < {reduced}; reduced += {step}) {{\n"
        "{each}  }}\n{after}",
        fmt::arg("bits", bits), fmt::arg("lanes", grid.lanes), fmt::arg("lane_stride", grid.lane_stride),
        fmt::arg("part", grid.parts > 1 ? fmt::format("blockIdx.x / {}", grid.kept_blocks) : "0"),
        fmt::arg("kept_blocks", grid.kept_blocks), fmt::arg("across", grid.across),
        fmt::arg("kept_stride", reduces_innermost_ ? grid.lanes : 1), fmt::arg("kept", count(kept_)),
        fmt::arg("coordinates", coordinates(kept_, "kept")), fmt::arg("before", before),
        fmt::arg("reduced", count(reduced_)), fmt::arg("step", grid.lanes * grid.parts), fmt::arg("each", each),
        fmt::arg("after", after));
  }

  const Region& region_;
  std::vector<size_t> outputs_;
  std::vector<bool> needed_;   // By value.
  std::vector<size_t> slots_;  // The kernel's pointers, by their places among the region's: inputs, then outputs.
  size_t inputs_ = 0;
  Axes kept_, reduced_;
  bool reduces_innermost_ = false;
};

}  // namespace

void add_region(Launches& launches, const Region& region, const std::vector<Pointer>& pointers) {
  std::map<std::vector<bool>, std::vector<size_t>> by_axes;
  std::vector<size_t> stored;
  for (size_t i = 0; i < region.outputs.size(); ++i) {
    std::vector<bool> is_reduced;
    for (size_t axis = 0; axis < region.shape.size(); ++axis)
      is_reduced.push_back(region.shape[axis] > 1 && region.outputs[i].layout.strides[axis] == 0);
    (region.outputs[i].reduction == kIdentity ? stored : by_axes[is_reduced]).push_back(i);
  }
  // The last kernel does the stores, so that the others still see the inputs that those overwrite.
  if (by_axes.empty()) by_axes[std::vector<bool>(region.shape.size())];
  std::vector<size_t>& last = by_axes.rbegin()->second;
  last.insert(last.end(), stored.begin(), stored.end());
  for (const auto& [is_reduced, outputs] : by_axes) Pass(region, outputs, is_reduced).add(launches, pointers, true);
}

void add_fill(Launches& launches, Pointer to, int64_t count, const Array& value) {
  if (count == 0) return;
  const Region::Instruction constant{.dtype = to.dtype, .constant = value.astype(to.dtype)};
  add_region(launches, {{count}, {}, {constant}, {{0, kIdentity, {to.dtype, {count}, {1}}}}}, {to});
}

void add_copy(Launches& launches, const Shape& shape, Pointer from, const Strides& from_strides, Pointer to,
              const Strides& to_strides) {
  if (element_count(shape) == 0) return;
  add_region(launches,
             {shape, {{from.dtype, shape, from_strides}}, {}, {{0, kIdentity, {to.dtype, shape, to_strides}}}},
             {from, to});
}

}  // namespace refluent::kernels::cuda
