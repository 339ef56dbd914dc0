#include "kernels/native/builder.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace refluent::kernels::native {
namespace {

using enum Operation;

constexpr uint64_t all_ones(Element element) { return bytes_of(element) == 4 ? 0xffffffff : ~uint64_t{0}; }

uint64_t bits_of(Element element, double number) {
  if (element == Element::kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(number));
  if (element == Element::kFloat64) return std::bit_cast<uint64_t>(number);
  return static_cast<uint64_t>(static_cast<int64_t>(number)) & all_ones(element);
}

double number_of(Element element, uint64_t bits) {
  return element == Element::kFloat32 ? std::bit_cast<float>(static_cast<uint32_t>(bits)) : std::bit_cast<double>(bits);
}

void set_lane(Units& units, Element element, size_t lane, uint64_t bits) {
  const size_t first = lane * bytes_of(element) / 4;
  units[first] = static_cast<uint32_t>(bits);
  if (bytes_of(element) == 8) units[first + 1] = static_cast<uint32_t>(bits >> 32U);
}

}  // namespace

size_t Builder::Likeness::operator()(const Node& node) const {
  uint64_t hash = (static_cast<uint64_t>(node.immediate) << 12U) + (static_cast<uint64_t>(node.operation) << 5U) +
                  static_cast<uint64_t>(node.type.lanes);
  for (const int operand : node.operands) hash = (hash * 0x9e3779b97f4a7c15) + static_cast<uint32_t>(operand);
  return hash;
}

bool Builder::Likeness::operator()(const Node& a, const Node& b) const {
  return a.operation == b.operation && a.type == b.type && a.operands == b.operands && a.immediate == b.immediate &&
         a.access == b.access;
}

Builder::Builder(const Target& target) : target_(target) { routine_.blocks.emplace_back(); }

Value Builder::add(Node node) {
  const auto number = static_cast<int>(routine_.nodes.size());
  node.origin = origin;
  if (is_statement(node.operation)) {
    routine_.blocks[node.block = block_].statements.push_back(number);
  } else if (const auto [entry, is_new] = merged_.try_emplace(node, number); !is_new) {
    return value(entry->second);
  } else {
    // Blocks are numbered as they open, so of those around one place the innermost has the greatest number.
    for (const int operand : node.operands) {
      if (operand != kNone) node.block = std::max(node.block, routine_.nodes[operand].block);
    }
  }
  routine_.nodes.push_back(node);
  return value(number);
}

Value Builder::simplified(Operation operation, Value a, Value b) {
  const std::optional<uint64_t> left = constant_in(a);
  const std::optional<uint64_t> right = constant_in(b);
  const Element element = b.type.element;
  if (element == Element::kWord && left && right) {
    if (operation == kAdd) return word(static_cast<int64_t>(*left + *right));
    if (operation == kSubtract) return word(static_cast<int64_t>(*left - *right));
    if (operation == kMultiply) return word(static_cast<int64_t>(*left * *right));
    if (operation == kWrap) return word(static_cast<int64_t>(*left + (static_cast<int64_t>(*left) < 0 ? *right : 0)));
  }
  const auto without = [&](uint64_t neutral) { return right == neutral ? a : left == neutral ? b : Value(); };
  const auto decided_by = [&](uint64_t deciding) {
    if (a.node == b.node || left == deciding) return a;
    return right == deciding ? b : without(deciding ^ all_ones(element));
  };
  switch (operation) {
    case kAdd:
      return without(bits_of(element, -0.0));
    case kSubtract:
      return right == 0 ? a : Value();
    case kMultiply:
      return without(bits_of(element, 1));
    case kDivide: {
      // The reciprocal of a power of two is exact.
      int exponent = 0;
      if (!right || std::abs(std::frexp(number_of(element, *right), &exponent)) != 0.5 || std::abs(exponent) > 100) {
        return {};
      }
      return a * like(b, 1 / number_of(element, *right));
    }
    case kAnd:
      return decided_by(0);
    case kOr:
      return decided_by(all_ones(element));
    case kXor:
      return node(a.node).operation == kXor && node(a.node).operands[1] == b.node ? value(node(a.node).operands[0])
                                                                                  : without(0);
    default:
      return {};
  }
}

Value Builder::emit(Operation operation, std::initializer_list<Value> operands, int64_t immediate) {
  Node made{.operation = operation, .type = std::rbegin(operands)->type, .immediate = immediate};
  if (operands.size() == 2) {
    const Value simpler = simplified(operation, *operands.begin(), *std::rbegin(operands));
    if (simpler.valid()) return simpler.as(made.type.element);
  }
  std::ranges::transform(operands, made.operands.begin(), &Value::node);
  return add(made);
}

Value Builder::convert(Value x, Element to) {
  const Element from = x.type.element;
  if (from == to) return x;
  if (const auto bits = constant_in(x); bits && !is_float(from) && !is_float(to)) {
    const int64_t number = bytes_of(from) == 4 ? static_cast<int32_t>(*bits) : static_cast<int64_t>(*bits);
    return splat({to, x.type.lanes}, static_cast<uint64_t>(number));
  }
  const Node source = node(x.node);
  const bool widened = !is_float(from) && !is_float(to) && bytes_of(from) >= bytes_of(to);
  if (widened && source.operation == kConvert && source.immediate == static_cast<int64_t>(to)) {
    return value(source.operands[0]).as(to);
  }
  if (to == Element::kWord && from == Element::kInt64 && source.operation == kRead) {
    return add({kRead, {}, source.operands, source.immediate});
  }
  return add({kConvert, {to, x.type.lanes}, {x.node, kNone, kNone, kNone}, static_cast<int64_t>(from)});
}

Value Builder::compare(Relation relation, Value a, Value b) {
  if (!is_float(a.type.element)) {
    if (relation == Relation::kNotEqual) return ~equal(a, b);
    if (relation == Relation::kLessEqual) return ~(b < a);
  }
  return emit(kCompare, {a, b}, static_cast<int64_t>(relation)).bits();
}

Value Builder::select(Value mask, Value a, Value b) {
  if (const auto bits = constant_in(mask)) return *bits != 0 ? a : b;
  if (a.node == b.node) return a;
  mask = convert(mask.bits(), integer_like(a.type.element));
  if (constant_in(b) == 0) return a & mask;
  if (constant_in(a) == 0) return emit(kAndNot, {mask, b});
  return emit(kSelect, {mask, a, b});
}

Value Builder::any(Value mask) {
  if (const auto bits = constant_in(mask)) return word(*bits != 0 ? 1 : 0);
  return add({kAny, {}, {mask.node, kNone, kNone, kNone}});
}

Value Builder::word(int64_t number) { return add({.immediate = number}); }

int Builder::intern(const Units& units) {
  const auto [entry, is_new] = constants_.try_emplace(units, routine_.constants.size());
  if (is_new) routine_.constants.push_back(units);
  return entry->second;
}

Value Builder::vector(Type type, const Units& units) { return add({.type = type, .immediate = intern(units)}); }

Value Builder::splat(Type type, uint64_t bits) {
  if (type.element == Element::kWord) return word(static_cast<int64_t>(bits));
  Units units{};
  for (size_t lane = 0; lane < sizeof(units) / bytes_of(type.element); ++lane)
    set_lane(units, type.element, lane, bits);
  return vector(type, units);
}

Value Builder::number(Type type, double number) { return splat(type, bits_of(type.element, number)); }

std::optional<uint64_t> Builder::constant_in(Lane lane) const {
  const Node& source = node(lane.node);
  if (source.operation != kConstant) return std::nullopt;
  if (source.type.element == Element::kWord) return source.immediate;
  const Units& units = routine_.constants[source.immediate];
  if (bytes_of(source.type.element) == 4) return units[lane.lane];
  return units[2 * lane.lane] | (uint64_t{units[(2 * lane.lane) + 1]} << 32U);
}

std::optional<uint64_t> Builder::constant_in(Value value) const {
  const std::optional<uint64_t> first = constant_in(Lane{value.node, 0});
  for (int lane = 1; first && lane < value.type.lanes; ++lane) {
    if (constant_in(Lane{value.node, lane}) != first) return std::nullopt;
  }
  return first;
}

Value Builder::shuffle(Type type, Value a, Value b, const Units& pattern) {
  bool changes = b.valid() || node(a.node).type.bytes() != type.bytes();
  for (uint32_t unit = 0; unit < pattern.size(); ++unit) changes |= pattern[unit] != kAnyUnit && pattern[unit] != unit;
  return changes ? add({kShuffle, type, {a.node, b.node, kNone, kNone}, intern(pattern)}) : a.as(type.element);
}

Value Builder::gather(Element element, std::span<const Lane> lanes) {
  const Type type{element, static_cast<int>(std::bit_ceil(lanes.size()))};
  const auto width = static_cast<uint32_t>(bytes_of(element) / 4);
  const bool repeats = std::ranges::count(lanes, lanes[0]) == std::ssize(lanes);
  if (const Node source = node(lanes[0].node);
      repeats && source.operation == kRead && bytes_in_memory(element, source.access) == bytes_of(element)) {
    const int64_t bytes = source.immediate + (source.access == Access::kAdjacent ? lanes[0].lane * 4 * width : 0);
    return add({kRead,
                type,
                {source.operands[0], source.operands[1], kNone, kNone},
                bytes,
                type.lanes == 1 ? Access::kAdjacent : Access::kRepeated});
  }

  // Each source, with the units that the result takes from it. All constants count as one.
  struct Source {
    int node;
    Units pattern;
  };
  std::array<Source, sizeof(Units) / 4> sources;
  size_t count = 0;
  std::optional<Units> constants;
  for (uint32_t place = 0; place < lanes.size(); ++place) {
    Lane lane = lanes[place];
    if (const auto bits = constant_in(lane)) {
      // Spare lanes repeat a constant, so that one of a single value is seen to be so.
      if (!constants) constants = routine_.constants[node(splat(type, *bits).node).immediate];
      set_lane(*constants, element, place, *bits);
      lane = {kNone, static_cast<int>(place)};
    }
    Source* source = std::ranges::find(sources.data(), sources.data() + count, lane.node, &Source::node);
    if (source == sources.data() + count) {
      sources[count++].node = lane.node;
      source->pattern.fill(kAnyUnit);
    }
    for (uint32_t unit = 0; unit < width; ++unit) source->pattern[(place * width) + unit] = (lane.lane * width) + unit;
  }
  for (Source& source : std::span(sources).first(count)) {
    if (source.node == kNone) source.node = vector(type, *constants).node;
  }
  if (count == 1) return shuffle(type, value(sources[0].node), {}, sources[0].pattern);
  for (; count > 1; count = (count + 1) / 2) {
    for (size_t i = 0; i + 1 < count; i += 2) {
      Units pattern = sources[i].pattern;
      Units placed{};
      for (uint32_t unit = 0; unit < pattern.size(); ++unit) {
        if (sources[i + 1].pattern[unit] != kAnyUnit) pattern[unit] = kSecond + sources[i + 1].pattern[unit];
        placed[unit] = pattern[unit] == kAnyUnit ? kAnyUnit : unit;
      }
      sources[i / 2] = {shuffle(type, value(sources[i].node), value(sources[i + 1].node), pattern).node, placed};
    }
    if (count % 2 == 1) sources[count / 2] = sources[count - 1];
  }
  return value(sources[0].node);
}

Value Builder::pointer(int64_t place) { return read({}, {add({kPointers}), place * 8}); }

Address Builder::allocate(int64_t bytes) {
  const auto alignment = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(bytes, 8, 64))));
  const int64_t start = (routine_.frame_bytes + alignment - 1) / alignment * alignment;
  routine_.frame_bytes = start + bytes;
  return {add({kFrame}), start};
}

Node Builder::access(Operation operation, Type type, const Address& address, Value count, Access access) const {
  Node made{operation, type, {address.base.node, address.index.node, count.node, kNone}, address.bytes, access};
  if (const auto index = address.index.valid() ? constant_in(address.index) : std::nullopt) {
    made.operands[1] = kNone;
    made.immediate += static_cast<int64_t>(*index * bytes_in_memory(type.element, access));
  }
  return made;
}

Value Builder::read(Type type, const Address& address, Value count, Access how) {
  return add(access(kRead, type, address, count, how));
}

Value Builder::load(Type type, const Address& address, Value count, Access how) {
  return add(access(kLoad, type, address, count, how));
}

void Builder::store(Value value, const Address& address, Value count, Access how) {
  Node made = access(kStore, value.type, address, count, how);
  made.operands[3] = value.node;
  add(made);
}

void Builder::pin(Value value) { add({kPin, value.type, {value.node, kNone, kNone, kNone}}); }

int Builder::add_callback(Callback callback) {
  routine_.callbacks.push_back(std::move(callback));
  return static_cast<int>(routine_.callbacks.size()) - 1;
}

void Builder::call(Callback callback) { add({.operation = kCall, .immediate = add_callback(std::move(callback))}); }

Value Builder::escape(Value a, Relation relation, Value b, Callback callback) {
  const std::optional<uint64_t> left = constant_in(a);
  const std::optional<uint64_t> right = constant_in(b);
  if (relation == Relation::kNotEqual && a.node == b.node) return a;
  if (relation == Relation::kOutside && left && right && *left < *right) return a;
  return add({.operation = kEscape,
              .operands = {a.node, b.node, kNone, kNone},
              .immediate = add_callback(std::move(callback)),
              .relation = relation});
}

void Builder::poll_with(Callback callback) { routine_.poll = add_callback(std::move(callback)); }

void Builder::at_start(const std::function<void()>& build) {
  const int open = std::exchange(block_, 0);
  build();
  block_ = open;
}

Value Builder::joined(Type type) {
  routine_.nodes.push_back({.operation = kJoined, .type = type, .block = block_, .origin = origin});
  return value(static_cast<int>(routine_.nodes.size()) - 1);
}

int Builder::enter(bool is_loop) {
  const Block& outer = routine_.blocks[block_];
  routine_.blocks.push_back({.parent = block_, .depth = outer.depth + 1, .loops = outer.loops + (is_loop ? 1 : 0)});
  return block_ = static_cast<int>(routine_.blocks.size()) - 1;
}

Values Builder::loop(Value limit, const Values& initial, bool has_flag,
                     const std::function<Values(const Values&)>& step) {
  const int own_origin = origin;
  const int body = enter(true);
  Values carries;
  for (const Value& first : initial) carries.push_back(joined(first.type));
  const Values next = step(carries);
  origin = own_origin;
  block_ = routine_.blocks[body].parent;
  add({kLoop, {}, {limit.node, kNone, kNone, kNone}, body});
  Block& made = routine_.blocks[body];
  made.has_flag = has_flag;
  Values outputs;
  for (size_t i = 0; i < initial.size(); ++i) {
    made.initial.push_back(initial[i].node);
    made.carries.push_back(carries[i].node);
    made.results.push_back(next[i].node);
    made.outputs.push_back(outputs.emplace_back(joined(initial[i].type)).node);
  }
  return outputs;
}

Values Builder::branch(Value word, const std::function<Values(bool)>& side) {
  const int own_origin = origin;
  std::array<int, 2> blocks{};
  Values outputs;
  for (const int i : {0, 1}) {
    blocks.at(i) = enter(false);
    outputs = side(i == 0);
    for (const Value& result : outputs) routine_.blocks[block_].results.push_back(result.node);
    block_ = routine_.blocks[block_].parent;
  }
  origin = own_origin;
  add({kBranch, {}, {word.node, kNone, kNone, kNone}, blocks[0]});
  routine_.blocks[blocks[0]].alternative = blocks[1];
  for (Value& output : outputs) routine_.blocks[blocks[0]].outputs.push_back((output = joined(output.type)).node);
  return outputs;
}

}  // namespace refluent::kernels::native
