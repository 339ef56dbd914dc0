// A region becomes one kernel for each set of axes that it reduces. Its source says how many axes it has and which
// strides are 0 or 1. Sizes, other strides and constants are its arguments.
#include <bit>
#include <cstring>
#include <set>

#include "graph/op_table.h"
#include "kernels/cuda/compile.h"

namespace refluent::kernels::cuda {
namespace {

using enum ir::OpKind;

// Enough to fill a large GPU. A reduction with fewer blocks is split, while each thread still has some elements.
constexpr int64_t kEnoughBlocks = 2 * kTickets;
constexpr int64_t kElementsForThread = 8;
// With fewer elements, threads are worth more than wide loads. With more instructions, memory is not the limit.
constexpr int64_t kLeastForRuns = 1 << 16;
constexpr size_t kMostInstructionsForRuns = 40;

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

// The first pointer that steps through the axes as this one does.
size_t first_alike(const Axes& axes, size_t pointer) {
  for (size_t other = 0;; ++other) {
    if (std::ranges::all_of(axes, [&](const Axis& axis) { return axis.strides[other] == axis.strides[pointer]; }))
      return other;
  }
}

// Whether its strides follow from its sizes.
bool has_no_gaps(const Layout& layout) {
  int64_t elements = 1;
  int64_t span = 1;
  for (size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.strides[axis] != 0) elements *= layout.shape[axis];
    span += (layout.shape[axis] - 1) * std::abs(layout.strides[axis]);
  }
  return span <= elements;
}

int power_of_two(int64_t least, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::min<int64_t>(least, most))));
}

/// A block takes `across` places of the kept axes, with `lanes` threads at each to share the reduced ones. So many
/// `parts` of blocks share them again.
struct Grid {
  Grid(int64_t kept, int64_t reduced, bool reduces_innermost, bool is_one_block) {
    // Neighbouring threads must be neighbours in memory, and there must be enough to keep the processors busy.
    const int neighbours = is_one_block ? kWarp / 4 : kWarp;
    const int64_t wanted = ceil_divide((is_one_block ? 1 : kEnoughBlocks) * kBlockThreads, kept);
    const int64_t useful =
        std::min(ceil_divide(reduced, 2), reduces_innermost ? std::max<int64_t>(wanted, neighbours) : wanted);
    lanes = power_of_two(useful, kBlockThreads / (reduces_innermost ? 1 : power_of_two(kept, neighbours)));
    across = kBlockThreads / lanes;
    kept_blocks = ceil_divide(kept, across);
    if (!is_one_block)
      parts = std::max<int64_t>(1, std::min(reduced / (lanes * kElementsForThread), kEnoughBlocks / kept_blocks));
  }

  int lanes, across;
  int64_t kept_blocks, parts = 1;
};

/// One kernel, for some of a region's outputs. Those that are reduced all have the same axes.
class Pass {
 public:
  /// Float sums are kept in float64 if `sums_widely`, so that their error does not grow with their length.
  Pass(Launches& launches, const Region& region, const std::vector<Pointer>& all, std::vector<size_t> outputs,
       const std::vector<bool>& is_reduced, bool sums_widely)
      : launches_(launches),
        region_(region),
        outputs_(std::move(outputs)),
        needed_(region.inputs.size() + region.instructions.size()),
        sums_widely_(sums_widely) {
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
    for (const size_t slot : slots_) work_.pointers.push_back(all[slot]);
    for (size_t p = 0; p < slots_.size() && launches.is_in_loop(); ++p) work_.layouts.push_back(layout(p));
    work_.inputs = inputs_;
    if (launches.members() && launches.members()->lie_along(region.shape)) members_ = launches.members()->in_block;
    arrange_axes(is_reduced);
  }

  void add() && {
    work_.body = fmt::format("  using Count = uint{0}_t;\n  using Offset = int{0}_t;\n", fits_32_bits() ? 32 : 64);
    const auto is_stored = [&](size_t i) { return region_.outputs[i].reduction == kIdentity; };
    std::ranges::all_of(outputs_, is_stored) ? write_elementwise() : write_reductions();
    launches_.add(std::move(work_));
  }

 private:
  const Region::Output& output(size_t pointer) const { return region_.outputs[outputs_[pointer - inputs_]]; }
  const Layout& layout(size_t pointer) const {
    return pointer < inputs_ ? region_.inputs[slots_[pointer]] : output(pointer).layout;
  }
  const char* element_type(size_t pointer) const { return type_name(work_.pointers[pointer].dtype); }

  DType type_of(size_t value) const {
    const size_t inputs = region_.inputs.size();
    return value < inputs ? region_.inputs[value].dtype : region_.instructions[value - inputs].dtype;
  }

  DType total_type(size_t pointer) const {
    const DType dtype = type_of(output(pointer).value);
    return output(pointer).reduction == kSum && is_float(dtype) && sums_widely_ ? DType::kFloat64 : dtype;
  }

  // Threads follow the memory order of the largest array; of equals, that of an output. But a block's members come
  // first, since the last block has fewer.
  void arrange_axes(const std::vector<bool>& is_reduced) {
    Shape shape = region_.shape;
    if (members_) shape[0] = *members_;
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
      const bool is_outermost = stride == 0 || (members_ && axis == 0);
      if (shape[axis] > 1) order.emplace(is_outermost ? std::numeric_limits<int64_t>::min() : -stride, axis);
    }
    for (const auto& [stride, axis] : order) {
      Axis next{shape[axis], {}};
      for (size_t p = 0; p < slots_.size(); ++p) next.strides.push_back(layout(p).strides[axis]);
      reduces_innermost_ = is_reduced[axis];
      append(is_reduced[axis] ? reduced_ : kept_, next);
    }
  }

  // With room for the threads that fall past the end.
  bool fits_32_bits() const {
    constexpr int64_t kLimit = int64_t{1} << 30U;
    for (size_t p = 0; p < slots_.size(); ++p) {
      int64_t span = 0;
      for (const Axes* axes : {&kept_, &reduced_}) {
        for (const Axis& axis : *axes) span += axis.size * std::abs(axis.strides[p]);
      }
      if (span > kLimit) return false;
    }
    return count(kept_) <= kLimit && count(reduced_) <= kLimit;
  }

  // For one element on each of a block's threads.
  int64_t cycles_of_round() const {
    constexpr int64_t kInstructionsOfFunction = 30;
    int64_t cycles = 0;
    for (size_t p = 0; p < slots_.size(); ++p) cycles += 3 * static_cast<int64_t>(size_of(layout(p).dtype));
    for (const Region::Instruction& instruction : region_.instructions) {
      const bool is_costly = has(instruction.kind, ir::Trait::kCostly) || instruction.kind == kDivide;
      cycles += (is_costly ? kInstructionsOfFunction : 1) * (size_of(instruction.dtype) > 4 ? 4 : 2);
    }
    return cycles;
  }

  std::string as_count(int64_t value) const { return fmt::format("Count({})", launches_.number(value)); }

  std::string places() const {
    return members_ ? fmt::format("Count(members) * {}", as_count(count(kept_) / *members_)) : as_count(count(kept_));
  }

  // Statements that split `number` into coordinates, and give each pointer's offset for those.
  std::string offsets(const Axes& axes, std::string_view number) const {
    std::string text;
    std::string rest(number);
    for (size_t i = axes.size(); i-- > 1;) {
      text +=
          fmt::format("  const Count {0}_before{1} = {2} / {3};\n  const Offset {0}{1} = {2} - {0}_before{1} * {4};\n",
                      number, i, rest, launches_.size(axes[i].size), as_count(axes[i].size));
      rest = fmt::format("{}_before{}", number, i);
    }
    if (!axes.empty()) text += fmt::format("  const Offset {}0 = {};\n", number, rest);
    for (size_t p = 0; p < slots_.size(); ++p) {
      if (first_alike(axes, p) != p) continue;
      text += fmt::format("  const Offset {}_at{} = 0", number, p);
      for (size_t i = 0; i < axes.size(); ++i) {
        const int64_t stride = axes[i].strides[p];
        if (stride != 0) text += fmt::format(" + {}{}", number, i);
        // Even in a loop, the gaps in a step's slice may depend on the number of steps.
        if (stride != 0 && stride != 1)
          text += fmt::format(" * Offset({})", has_no_gaps(layout(p)) ? launches_.number(stride) : argument(stride));
      }
      text += ";\n";
    }
    return text;
  }

  std::string kept_element(size_t pointer) const {
    return fmt::format("p{}[kept_at{}]", pointer, first_alike(kept_, pointer));
  }

  // Any constant may follow from a size. The exception is worth it, since a power of 2 is only a product.
  std::string constant(size_t value, const Array& element) const {
    const auto is_exponent = [&](const Region::Instruction& user) {
      return user.kind == kPow && std::cmp_equal(user.operands[1], value);
    };
    int64_t bits = 0;
    std::memcpy(&bits, element.bytes(), element.byte_size());
    return fmt::format("from_bits<{}>({})", type_name(element.dtype()),
                       std::ranges::any_of(region_.instructions, is_exponent) ? integer_literal(bits) : argument(bits));
  }

  std::string expression(size_t value) const {
    const Region::Instruction& instruction = region_.instructions[value - region_.inputs.size()];
    if (instruction.kind == kConstant) return constant(value, instruction.constant);
    std::string text = fmt::format("op_{}", ir::info(instruction.kind).name);
    if (instruction.kind == kAsType || instruction.kind == kBitcast)
      text += fmt::format("<{}>", type_name(instruction.dtype));
    for (int i = 0; i < ir::info(instruction.kind).operands; ++i)
      text += fmt::format("{}v{}", i == 0 ? "(" : ", ", instruction.operands.at(i));
    return text + ")";
  }

  // Every load comes before every store, since an output may lie over an input.
  template <typename Element>
  std::string loads_and_stores(const Element& element) const {
    std::string text;
    for (size_t value = 0, pointer = 0; value < needed_.size(); ++value) {
      if (!needed_[value]) continue;
      text += fmt::format("  const {} v{} = {};\n", type_name(type_of(value)), value,
                          value < region_.inputs.size() ? element(pointer++) : expression(value));
    }
    for (size_t p = inputs_; p < slots_.size(); ++p) {
      if (output(p).reduction == kIdentity)
        text += fmt::format("  {} = static_cast<{}>(v{});\n", element(p), element_type(p), output(p).value);
    }
    return text;
  }

  // How many neighbours a thread could take with one load from each array, if sizes and addresses allowed.
  int64_t length_of_runs() const {
    if (launches_.is_in_loop() || kept_.empty() || region_.instructions.size() > kMostInstructionsForRuns) return 1;
    size_t widest = 2;
    for (size_t p = 0; p < slots_.size(); ++p) {
      const int64_t stride = kept_.back().strides[p];
      if (stride != 1 && (stride != 0 || p >= inputs_)) return 1;
      if (stride == 1) widest = std::max(widest, size_of(work_.pointers[p].dtype));
    }
    return static_cast<int64_t>(kWidestLoad / widest);
  }

  bool is_made_of_runs(int64_t length) const {
    for (const Axis& axis : std::span(kept_).first(kept_.size() - 1)) {
      for (size_t p = 0; p < slots_.size(); ++p) {
        if (kept_.back().strides[p] == 1 && axis.strides[p] % length != 0) return false;
      }
    }
    return kept_.back().size % length == 0;
  }

  // The branch for threads that take a run each.
  std::string runs(int64_t length) const {
    std::string aligned;
    std::string loads;
    std::string stores;
    for (size_t p = 0; p < slots_.size(); ++p) {
      if (kept_.back().strides[p] == 0) continue;
      const std::string type = fmt::format("Run<{}, {}>", element_type(p), length);
      const std::string memory = fmt::format("*reinterpret_cast<{}*>(&{})", type, kept_element(p));
      aligned += fmt::format(" && {}::may_start_at(p{})", type, p);
      loads += fmt::format("  {} run{}{};\n", type, p, p < inputs_ ? " = " + memory : "");
      if (p >= inputs_) stores += fmt::format("  {} = run{};\n", memory, p);
    }
    const auto element = [&](size_t p) {
      return kept_.back().strides[p] == 0 ? kept_element(p) : fmt::format("run{}.elements[i]", p);
    };
    return fmt::format(
        "  if (turns > 1{aligned}) {{\n"
        "  const Count kept = (Count{{block}} * kBlockThreads + threadIdx.x) * {length};\n"
        "  if (kept < places) {{\n{offsets}{loads}"
        "#pragma unroll\n"
        "  for (int i = 0; i < {length}; ++i) {{\n{each}  }}\n{stores}  }}\n"
        "  }} else\n",
        fmt::arg("aligned", aligned), fmt::arg("length", length), fmt::arg("offsets", offsets(kept_, "kept")),
        fmt::arg("loads", loads), fmt::arg("each", loads_and_stores(element)), fmt::arg("stores", stores));
  }

  void write_elementwise() {
    const int64_t length = length_of_runs();
    const int64_t turns = length > 1 && count(kept_) >= kLeastForRuns && is_made_of_runs(length) ? length : 1;
    work_.blocks = ceil_divide(count(kept_), turns * kBlockThreads);
    work_.cycles_of_block = cycles_of_round();
    work_.body += fmt::format(
        "  const Count places = {places}, turns = {turns};\n{runs}"
        "#pragma unroll 1\n"
        "  for (Count turn = 0; turn < turns; ++turn) {{\n"
        "  const Count kept = (block * turns + turn) * kBlockThreads + threadIdx.x;\n"
        "  if (kept < places) {{\n{offsets}{each}  }}\n  }}\n",
        fmt::arg("places", places()), fmt::arg("turns", length > 1 ? as_count(turns) : "1"),
        fmt::arg("runs", length > 1 ? runs(length) : ""), fmt::arg("offsets", offsets(kept_, "kept")),
        fmt::arg("each", loads_and_stores([&](size_t p) { return kept_element(p); })));
  }

  /// Statements, with one for each reduction.
  struct Totals {
    std::string declare, reset, add, combine, store, store_part, add_part;
  };

  // Each total has a further pointer, for those of the parts.
  Totals totals(const Grid& grid) {
    Totals text;
    for (size_t p = inputs_; p < slots_.size(); ++p) {
      const ir::OpKind reduction = output(p).reduction;
      if (reduction == kIdentity) continue;
      const char* type = type_name(total_type(p));
      const char* operation = reduction == kSum ? "op_add" : reduction == kMax ? "op_maximum" : "op_minimum";
      const std::string start =
          reduction == kSum ? "0" : fmt::format("{}<{}>()", reduction == kMax ? "lowest" : "highest", type);
      text.declare += fmt::format("  {} total{} = {};\n", type, p, start);
      text.reset += fmt::format("  total{} = {};\n", p, start);
      text.add += fmt::format("  total{0} = {1}<{2}>(total{0}, v{3});\n", p, operation, type, output(p).value);
      text.combine +=
          fmt::format("  total{0} = combine(total{0}, {1}, lanes, []({2} a, {2} b) {{ return {3}(a, b); }});\n", p,
                      reduces_innermost_ ? "1" : "across", type, operation);
      text.store += fmt::format("  {} = static_cast<{}>(total{});\n", kept_element(p), element_type(p), p);
      if (launches_.is_in_loop()) continue;
      const size_t parts = work_.pointers.size();
      work_.pointers.push_back(launches_.scratch(total_type(p), grid.parts > 1 ? grid.parts * count(kept_) : 1));
      text.store_part += fmt::format("  p{}[part * places + kept] = total{};\n", parts, p);
      text.add_part += fmt::format("  total{0} = {1}(total{0}, from_other_block(p{2} + other * places + kept));\n", p,
                                   operation, parts);
    }
    return text;
  }

  // The block that finishes last adds up the parts, in a fixed order.
  std::string closing(const Totals& text) {
    if (launches_.is_in_loop()) return fmt::format("{}  if (is_first) {{\n{}  }}\n", text.combine, text.store);
    work_.pointers.push_back(launches_.tickets());
    return fmt::format(
        "  for (bool is_whole = parts == 1;; is_whole = true) {{\n{combine}"
        "  if (is_whole && is_first) {{\n{store}  }}\n"
        "  if (is_whole) break;\n"
        "  if (is_first) {{\n{store_part}  }}\n"
        "  if (!is_last_block(p{tickets} + group, parts)) break;\n{reset}"
        "  if (is_inside) for (Count other = lane; other < parts; other += lanes) {{\n{add_part}  }}\n"
        "  }}\n",
        fmt::arg("combine", text.combine), fmt::arg("store", text.store), fmt::arg("store_part", text.store_part),
        fmt::arg("tickets", work_.pointers.size() - 1), fmt::arg("reset", text.reset),
        fmt::arg("add_part", text.add_part));
  }

  void write_reductions() {
    constexpr int64_t kCyclesOfShuffle = 30;
    const Grid grid(count(kept_), count(reduced_), reduces_innermost_, launches_.is_in_loop());
    const Totals text = totals(grid);
    const auto element = [&](size_t p) {
      return fmt::format("p{}[kept_at{} + reduced_at{}]", p, first_alike(kept_, p), first_alike(reduced_, p));
    };
    work_.blocks = grid.kept_blocks * grid.parts;
    work_.cycles_of_block = (cycles_of_round() * ceil_divide(count(reduced_), grid.lanes)) +
                            (kCyclesOfShuffle * std::countr_zero<unsigned>(grid.lanes));
    work_.body += fmt::format(
        "  const Count places = {places}, parts = {parts};\n"
        "  const int lane_bits = {lane_bits};\n"
        "  const uint32_t lanes = 1U << lane_bits, across = kBlockThreads >> lane_bits;\n"
        "  const uint32_t lane = {lane}, place = {place};\n"
        "  const Count part = {part};\n"
        "  const Count group = block - part * {kept_blocks};\n"
        "  const bool is_inside = group * across + place < places, is_first = is_inside && lane == 0;\n"
        "  const Count kept = is_inside ? group * across + place : 0;\n"
        "{kept_offsets}{declare}"
        "  if (is_inside) for (Count reduced = part * lanes + lane; reduced < {reduced}; reduced += lanes * parts) {{\n"
        "{reduced_offsets}{each}{add}  }}\n",
        fmt::arg("places", places()), fmt::arg("parts", as_count(grid.parts)),
        fmt::arg("lane_bits", launches_.number(std::countr_zero<unsigned>(grid.lanes))),
        fmt::arg("lane", reduces_innermost_ ? "threadIdx.x & (lanes - 1)"
                                            : "((threadIdx.x << lane_bits) / kBlockThreads) & (lanes - 1)"),
        fmt::arg("place", reduces_innermost_ ? "threadIdx.x >> lane_bits" : "threadIdx.x & (across - 1)"),
        fmt::arg("part", launches_.is_in_loop() ? "0" : "block / " + launches_.size(grid.kept_blocks)),
        fmt::arg("kept_blocks", as_count(grid.kept_blocks)), fmt::arg("kept_offsets", offsets(kept_, "kept")),
        fmt::arg("declare", text.declare), fmt::arg("reduced", as_count(count(reduced_))),
        fmt::arg("reduced_offsets", offsets(reduced_, "reduced")), fmt::arg("each", loads_and_stores(element)),
        fmt::arg("add", text.add));
    work_.body += closing(text);
  }

  Launches& launches_;
  const Region& region_;
  std::vector<size_t> outputs_;
  std::vector<bool> needed_;   // By value.
  std::vector<size_t> slots_;  // The kernel's first pointers, by their places among the region's: inputs, then outputs.
  size_t inputs_ = 0;
  std::optional<int64_t> members_;  // Of a block, if it takes only so much of the first axis.
  Axes kept_, reduced_;
  bool reduces_innermost_ = false;
  bool sums_widely_;
  Work work_{.name = "region"};
};

void add_passes(Launches& launches, const Region& region, const std::vector<Pointer>& pointers, bool sums_widely) {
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
  for (const auto& [is_reduced, outputs] : by_axes)
    Pass(launches, region, pointers, outputs, is_reduced, sums_widely).add();
}

}  // namespace

void add_region(Launches& launches, const Region& region, const std::vector<Pointer>& pointers) {
  add_passes(launches, region, pointers, true);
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

// The sum over the last axis of [batch..., rows, columns, depth].
void add_plain_product(Launches& launches, const Request& request) {
  // A short one is added up in its own type, as a library would.
  constexpr int64_t kShortDepth = 1024;
  Shape shape = request.output().shape;
  shape.push_back(request.inputs[0].shape.back());
  const auto spread = [&](const Layout& layout, int64_t missing) {
    Strides strides = layout.strides;
    for (size_t axis = 0; axis < strides.size(); ++axis) strides[axis] *= layout.shape[axis] > 1 ? 1 : 0;
    strides.insert(strides.end() - missing, 0);
    return Layout{layout.dtype, shape, strides};
  };
  Layout right = spread(request.inputs[1], 2);
  std::swap(right.strides.end()[-2], right.strides.back());
  const DType dtype = ir::widened(request.output().dtype);
  add_passes(launches,
             {shape,
              {spread(request.inputs[0], 1), right},
              {{kAsType, dtype, {0, -1, -1}}, {kAsType, dtype, {1, -1, -1}}, {kMultiply, dtype, {2, 3, -1}}},
              {{4, kSum, spread(request.output(), 0)}}},
             launches.operands(), !launches.is_in_loop() || shape.back() > kShortDepth);
}

}  // namespace refluent::kernels::cuda
