#include "lowering/native/unroller.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "kernels/native/elementwise.h"
#include "kernels/reference/reference.h"

namespace refluent::execution {
namespace {

using native::Element;
using native::element_of;
using native::Lane;
using native::Value;

void append_lanes(Lanes& lanes, Value vector, int64_t count) {
  for (int lane = 0; lane < count; ++lane) lanes.push_back({vector.node, lane});
}

std::span<const Lane> part(const Elements& elements, int64_t start, int64_t width) {
  return std::span(elements.lanes).subspan(start, std::min(width, elements.size() - start));
}

/// How many of the sorted offsets from `start` on are neighbours, up to `most`.
int64_t run_from(std::span<const int64_t> offsets, int64_t start, int64_t most) {
  int64_t count = 1;
  while (count < most && start + count < std::ssize(offsets) && offsets[start + count] == offsets[start] + count)
    ++count;
  return count;
}

}  // namespace

void Unroller::require_room(int64_t elements) const {
  constexpr int64_t kMostElements = 1 << 16;
  if (elements > kMostElements || builder_.size() > most_nodes_) throw TooLong();
}

int64_t Unroller::width(int64_t count, int element_bytes) {
  if (count <= most_scalars_) return 1;
  least_packed_ = std::min(least_packed_, count);
  return builder_.target().vector_bytes / std::max(element_bytes, 4);
}

std::vector<int64_t> Unroller::offsets(const View& view) const {
  const int64_t count = element_count(view.layout.shape);
  require_room(count);
  std::vector<int64_t> all(count, view.offset);
  int64_t done = 1;
  for (size_t axis = view.layout.shape.size(); count > 0 && axis-- > 0; done *= view.layout.shape[axis]) {
    for (int64_t i = done; i < done * view.layout.shape[axis]; ++i) all[i] = all[i - done] + view.layout.strides[axis];
  }
  return all;
}

Elements Unroller::constant(const Array& array) {
  if (is_narrow(array.dtype())) return {array.dtype(), constant(array.astype(DType::kFloat32)).lanes};
  require_room(array.size());
  Elements elements{array.dtype()};
  const size_t bytes = size_of(array.dtype());
  for (int64_t i = 0; i < array.size(); ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, array.bytes() + (i * bytes), bytes);
    elements.lanes.push_back({builder_.splat({element_of(array.dtype())}, bytes == 1 ? 0 - bits : bits).node});
  }
  return elements;
}

Tensor Unroller::tensor(Elements elements, const Shape& shape) {
  return {{0, 0, {elements.dtype, shape, kernels::dense_strides(shape)}},
          std::make_shared<const Lanes>(std::move(elements.lanes))};
}

Tensor Unroller::in_memory(Value base, const kernels::Layout& layout, bool is_fixed) {
  return {.view = {0, 0, layout}, .base = base, .is_fixed = is_fixed};
}

Tensor Unroller::local(const ir::Type& type, kernels::Strides strides) {
  // No part of a frame is used twice, as the arena's are. An inner loop that stacks this much is long enough to be a
  // kernel of its own.
  constexpr int64_t kMostBytes = int64_t{4} << 20U;
  const auto each = static_cast<int64_t>(size_of(type.dtype));
  const int64_t bytes = element_count(type.shape) * each;
  const native::Address room = builder_.allocate(std::min(bytes, kMostBytes));
  if (room.bytes + bytes >= kMostBytes) throw TooLong();
  if (strides.empty()) strides = kernels::dense_strides(type.shape);
  return {.view = {0, room.bytes / each, {type.dtype, type.shape, std::move(strides)}}, .base = room.base};
}

Elements Unroller::pick(const Tensor& tensor) const {
  Elements picked{tensor.dtype()};
  const std::vector<int64_t> places = offsets(tensor.view);
  picked.lanes.reserve(places.size());
  for (const int64_t place : places) picked.lanes.push_back((*tensor.lanes)[place]);
  return picked;
}

Elements Unroller::load(const Tensor& from, Value index) {
  const std::vector<int64_t> wanted = offsets(from.view);
  std::vector<int64_t> distinct = wanted;
  std::ranges::sort(distinct);
  distinct.erase(std::ranges::unique(distinct).begin(), distinct.end());
  const auto bytes = static_cast<int>(size_of(from.dtype()));
  const int64_t most = bytes == 1 ? 1 : width(std::ssize(distinct), bytes);
  Lanes loaded;
  for (int64_t start = 0; start < std::ssize(distinct); start = std::ssize(loaded)) {
    const int64_t run = run_from(distinct, start, most);
    const native::Type type{element_of(from.dtype()), static_cast<int>(std::bit_ceil<uint64_t>(run))};
    const native::Address address{from.base, distinct[start] * bytes, index};
    const Value count = run == type.lanes ? Value() : builder_.word(run);
    const native::Access access = native::access_of(from.dtype());
    append_lanes(
        loaded,
        from.is_fixed ? builder_.read(type, address, count, access) : builder_.load(type, address, count, access), run);
  }
  Elements elements{from.dtype()};
  elements.lanes.reserve(wanted.size());
  for (const int64_t offset : wanted)
    elements.lanes.push_back(loaded[std::ranges::lower_bound(distinct, offset) - distinct.begin()]);
  return elements;
}

void Unroller::store(const Elements& elements, const Tensor& to, Value index) {
  std::vector<int64_t> places = offsets(to.view);
  std::vector<int> order(places.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) { return places[i]; });
  std::ranges::sort(places);
  Lanes sorted;
  for (const int i : order) sorted.push_back(elements.lanes[i]);
  const auto bytes = static_cast<int>(size_of(to.dtype()));
  const int64_t most = bytes == 1 ? 1 : width(elements.size(), bytes);
  // In whole vectors of any width, since a load cannot take its value from a masked store that is under way.
  for (int64_t start = 0, run = 0; start < elements.size(); start += run) {
    run = static_cast<int64_t>(std::bit_floor<uint64_t>(run_from(places, start, most)));
    builder_.store(pack(to.dtype(), std::span(sorted).subspan(start, run), 4), {to.base, places[start] * bytes, index},
                   {}, native::access_of(to.dtype()));
  }
}

Tensor Unroller::spilled(const Tensor& tensor) {
  if (tensor.in_memory()) return tensor;
  Tensor copy = local({tensor.dtype(), tensor.shape()});
  store(elements(tensor), copy);
  return copy;
}

int Unroller::mask_bytes_of(std::span<const Lane> lanes) const {
  int bytes = 0;
  for (const Lane lane : lanes) {
    if (builder_.constant_in(lane)) continue;
    bytes = bytes_of(builder_.node(lane.node).type.element);
    if (bytes == 4) break;
  }
  return bytes == 8 && std::ssize(lanes) * 8 <= builder_.target().vector_bytes ? 8 : 4;
}

Value Unroller::pack(DType dtype, std::span<const Lane> lanes, int mask_bytes) {
  if (dtype != DType::kBool) return builder_.gather(element_of(dtype), lanes);
  const auto of_width = [](int bytes) { return bytes == 8 ? Element::kInt64 : Element::kInt32; };
  const Element element = of_width(mask_bytes_of(lanes));
  Lanes alike;
  for (const Lane lane : lanes) {
    const std::optional<uint64_t> bits = builder_.constant_in(lane);
    alike.push_back(bits ? Lane{builder_.number({element}, *bits != 0 ? -1 : 0).node}
                         : Lane{builder_.convert(builder_.value(lane.node).bits(), element).node, lane.lane});
  }
  const Value mask = builder_.gather(element, alike).bits();
  return mask_bytes == 0 ? mask : builder_.convert(mask, of_width(mask_bytes));
}

Value Unroller::word(DType dtype, Lane lane) { return builder_.convert(scalar(dtype, lane).bits(), Element::kWord); }

void Unroller::append_packs(const Elements& elements, int mask_bytes, native::Values& packs) {
  const int bytes = elements.dtype == DType::kBool ? mask_bytes : static_cast<int>(size_of(elements.dtype));
  const int64_t each = width(elements.size(), bytes);
  for (int64_t start = 0; start < elements.size(); start += each)
    packs.push_back(pack(elements.dtype, part(elements, start, each), mask_bytes));
}

Elements Unroller::take_packs(const ir::Type& type, std::span<const Value>& packs) {
  Elements elements{type.dtype};
  for (const int64_t count = element_count(type.shape); elements.size() < count; packs = packs.subspan(1))
    append_lanes(elements.lanes, packs[0], std::min<int64_t>(packs[0].type.lanes, count - elements.size()));
  return elements;
}

Elements Unroller::folded(ir::OpKind kind, std::span<const Elements> operands, DType result) {
  std::vector<Array> arrays;
  std::array<const std::byte*, 3> pointers{};
  for (const Elements& operand : operands) {
    const Array& array = arrays.emplace_back(Array::uninitialized(operand.dtype, {operand.size()}));
    const size_t bytes = size_of(operand.dtype);
    for (int64_t i = 0; i < operand.size(); ++i) {
      const uint64_t bits = *builder_.constant_in(operand.lanes[i]) & (bytes == 1 ? 1 : ~uint64_t{0});
      std::memcpy(array.bytes() + (i * bytes), &bits, bytes);
    }
    pointers.at(arrays.size() - 1) = array.bytes();
  }
  const Array results = Array::uninitialized(result, arrays[0].shape());
  kernels::reference::elementwise_loop(kind, operands.back().dtype, result)(results.bytes(), pointers.data(),
                                                                            results.size());
  return constant(results);
}

Elements Unroller::by_library(ir::OpKind kind, std::span<const Elements> operands, DType result) {
  constexpr int64_t kCyclesOfCall = 20;
  constexpr int64_t kCyclesOfElement = 40;
  const int64_t count = operands[0].size();
  std::array<int64_t, 3> starts{};
  for (size_t i = 0; i < operands.size(); ++i) starts.at(i) = spilled(tensor(operands[i], {count})).address().bytes;
  const Tensor results = local({result, {count}});
  const auto loop = kernels::reference::elementwise_loop(kind, operands.back().dtype, result);
  builder_.call({[=, to = results.address().bytes](const native::Invocation& run, int64_t, int64_t) {
                   const std::array<const std::byte*, 3> from = {run.frame + starts[0], run.frame + starts[1],
                                                                 run.frame + starts[2]};
                   loop(run.frame + to, from.data(), count);
                 },
                 kCyclesOfCall + (kCyclesOfElement * count)});
  return elements(results);
}

Elements Unroller::map(ir::OpKind kind, std::span<const Elements> operands, DType result, bool ignores_signed_zeros) {
  const int64_t count = operands[0].size();
  require_room(count);
  const auto is_constant = [&](const Elements& operand) {
    return std::ranges::all_of(operand.lanes, [&](Lane lane) { return builder_.constant_in(lane).has_value(); });
  };
  if (kind == ir::OpKind::kAsType && is_narrow(operands[0].dtype)) return {result, operands[0].lanes};
  if (std::ranges::all_of(operands, is_constant)) return folded(kind, operands, result);

  int bytes = static_cast<int>(size_of(result));
  for (const Elements& operand : operands) bytes = std::max(bytes, static_cast<int>(size_of(operand.dtype)));
  if (bytes == 1) bytes = mask_bytes_of(part(operands.back(), 0, 1));
  const DType last = operands.back().dtype;
  const int64_t each = native::has_vector_code(kind, last, result) ? width(count, bytes) : 1;
  Elements results{result};
  results.lanes.reserve(count);
  for (int64_t start = 0; start < count; start += each) {
    std::array<Value, 3> packs;
    for (size_t i = 0; i < operands.size(); ++i)
      packs.at(i) = pack(operands[i].dtype, part(operands[i], start, each), bytes);
    const auto is_zero = [&](Value value) { return ignores_signed_zeros && builder_.constant_in(value) == 0; };
    const Value made = kind == ir::OpKind::kAdd && (is_zero(packs[0]) || is_zero(packs[1]))
                           ? packs.at(is_zero(packs[0]) ? 1 : 0)
                           : native::elementwise(kind, std::span(packs).first(operands.size()), last, result);
    if (!made.valid()) return by_library(kind, operands, result);
    append_lanes(results.lanes, made, std::min(each, count - start));
  }
  return results;
}

Elements Unroller::multiply_add(const Elements& a, const Elements& b, const Elements& c) {
  require_room(c.size());
  const int64_t each = width(c.size(), static_cast<int>(size_of(c.dtype)));
  Elements results{c.dtype};
  for (int64_t start = 0; start < c.size(); start += each) {
    const auto of = [&](const Elements& operand) { return pack(c.dtype, part(operand, start, each), 0); };
    append_lanes(results.lanes, native::multiply_add(of(a), of(b), of(c)), std::min(each, c.size() - start));
  }
  return results;
}

Elements Unroller::reduce(ir::OpKind kind, Elements x, int64_t size, int64_t inner) {
  for (; size > 1; size -= size / 2) {
    const int64_t half = size / 2 * inner;
    std::array<Elements, 2> halves = {Elements{x.dtype}, Elements{x.dtype}};
    for (auto row = x.lanes.begin(); row != x.lanes.end(); row += size * inner) {
      halves[0].lanes.insert(halves[0].lanes.end(), row, row + half);
      halves[1].lanes.insert(halves[1].lanes.end(), row + half, row + (2 * half));
    }
    const Elements combined = map(kind, halves, x.dtype);
    Lanes shorter;
    auto next = combined.lanes.begin();
    for (auto row = x.lanes.begin(); row != x.lanes.end(); row += size * inner, next += half) {
      shorter.insert(shorter.end(), next, next + half);
      shorter.insert(shorter.end(), row + (2 * half), row + (size * inner));
    }
    x.lanes = std::move(shorter);
  }
  return x;
}

}  // namespace refluent::execution
