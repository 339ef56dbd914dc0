// One pass, which evicts the value that is needed last. Whatever outlives the start of a loop or a branch is saved
// before it, so inside it any register can be given up, and only a loop's own choices have to be restored.
#include "kernels/cpu/machine/allocation.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "kernels/cpu/machine/lifetimes.h"
#include "kernels/cpu/thread_pool.h"

namespace refluent::kernels::cpu {
namespace {

using native::Block;
using native::kNone;
using native::Node;
using enum native::Operation;
using Kind = Instruction::Kind;

bool reads_memory(const Node& node) {
  if (node.operation == kMultiply && !is_float(node.type.element)) return false;
  return node.operation >= kAdd && node.operation <= kXor && node.operation != kSquareRoot && node.operation != kRound;
}

class Allocator {
 public:
  Allocator(const native::Routine& routine, RegisterFiles files)
      : routine_(routine),
        lifetimes_(routine),
        values_(routine.nodes.size()),
        held_{std::vector<int>(files.vectors, kNone), std::vector<int>(files.words, kNone)} {
    done_.frame_bytes = round_up(routine.frame_bytes, kLineBytes);
    done_.instructions.reserve(routine.nodes.size() * 3 / 2);
    allocate(0);
  }

  Allocation finish() && { return std::move(done_); }

 private:
  struct Value {
    int in_register = kNone;
    int64_t slot = kNone;     // It has one only once it has been stored there.
    bool keeps_slot = false;  // The slot is a carry's, and so its loop's.
    int feeds = kNone;        // The carry that lives in memory, and whose next value this is.
    int64_t carry_slot = kNone;
  };
  /// The value in each register: first the vectors, then the words.
  using Held = std::array<std::vector<int>, 2>;
  struct Move {
    Location to, from;
    int node;
  };

  const Node& node(int number) const { return routine_.nodes[number]; }
  bool is_word(int value) const { return node(value).type.element == native::Element::kWord; }
  bool is_fixed(int value) const { return node(value).operation == kFrame || node(value).operation == kPointers; }
  bool needs_no_register(int value) const {
    return is_fixed(value) || (is_word(value) && node(value).operation == kConstant);
  }
  bool lives_on(int value) const { return lifetimes_.last_use(value) > now_; }
  std::vector<int>& file_of(int value) { return held_.at(is_word(value) ? 1 : 0); }
  Location in_register(int value, int64_t index) const { return {Location::Kind::kRegister, is_word(value), index}; }
  static Location in_slot(int64_t slot) { return {Location::Kind::kSlot, false, slot}; }

  Location location(int value) const {
    if (is_fixed(value)) return in_register(value, std::ssize(held_[1]) + (node(value).operation == kFrame ? 1 : 2));
    if (values_[value].in_register != kNone) return in_register(value, values_[value].in_register);
    if (node(value).operation == kConstant) return {Location::Kind::kConstant, is_word(value), value};
    return in_slot(values_[value].slot);
  }

  void emit(const Instruction& instruction) { done_.instructions.push_back(instruction); }
  void emit(const Move& move) { emit({Kind::kMove, move.node, move.to, {move.from}}); }

  int slot_bytes(int value) const { return is_word(value) ? 8 : std::max(16, node(value).type.bytes()); }

  int64_t take_slot(int value) {
    const int bytes = slot_bytes(value);
    std::vector<int64_t>& unused = unused_slots_[bytes];
    if (unused.empty()) {
      for (int offset = kLineBytes - bytes; offset >= 0; offset -= bytes) unused.push_back(done_.frame_bytes + offset);
      done_.frame_bytes += kLineBytes;
    }
    const int64_t slot = unused.back();
    unused.pop_back();
    return slot;
  }

  void save(int value) {
    Value& state = values_[value];
    if (state.slot != kNone || node(value).operation == kConstant) return;
    state.keeps_slot = state.feeds != kNone && lifetimes_.last_use(state.feeds) < now_;
    state.slot = state.keeps_slot ? values_[state.feeds].carry_slot : take_slot(value);
    emit(Move{in_slot(state.slot), location(value), value});
  }

  void save_living() {
    for (const std::vector<int>& file : held_) {
      for (const int value : file) {
        if (value != kNone && lives_on(value)) save(value);
      }
    }
  }

  void hold(int value, int64_t index) { file_of(value)[values_[value].in_register = static_cast<int>(index)] = value; }

  void let_go(int value) {
    if (values_[value].in_register != kNone) file_of(value)[std::exchange(values_[value].in_register, kNone)] = kNone;
  }

  void hold_only(const Held& wanted) {
    for (const std::vector<int>& file : held_) {
      for (const int value : file) {
        if (value != kNone) let_go(value);
      }
    }
    for (const std::vector<int>& file : wanted) {
      for (int index = 0; index < std::ssize(file); ++index) {
        if (file[index] != kNone && lives_on(file[index])) hold(file[index], index);
      }
    }
  }

  void release_if_dead(int value) {
    if (value == kNone || lives_on(value)) return;
    let_go(value);
    Value& state = values_[value];
    if (state.slot != kNone && !state.keeps_slot) unused_slots_[slot_bytes(value)].push_back(state.slot);
    state.slot = kNone;
  }

  /// A register for the value, which none of the user's operands is in.
  int64_t make_room(int value, const Node& user) {
    const std::vector<int>& file = file_of(value);
    if (const auto unused = std::ranges::find(file, kNone); unused != file.end()) return unused - file.begin();
    int victim = kNone;
    int furthest = -1;
    for (const int other : file) {
      if (std::ranges::count(user.operands, other) > 0) continue;
      if (const int use = lifetimes_.next_use(other, now_); use > furthest) {
        furthest = use;
        victim = other;
      }
    }
    save(victim);
    const int index = values_[victim].in_register;
    let_go(victim);
    return index;
  }

  void load_operands(const Node& user) {
    constexpr int kSoon = 24;
    bool may_stay = reads_memory(user);
    for (size_t i = user.operands.size(); i-- > 0;) {
      const int operand = user.operands[i];
      if (operand == kNone || needs_no_register(operand) || values_[operand].in_register != kNone) continue;
      const bool is_wanted = lifetimes_.next_use(operand, now_) < now_ + kSoon &&
                             std::ranges::find(file_of(operand), kNone) != file_of(operand).end();
      const bool is_alone = std::ranges::count(user.operands, operand) == 1;
      if (!is_word(operand) && !is_wanted && is_alone && std::exchange(may_stay, false)) continue;
      const int64_t index = make_room(operand, user);
      emit(Move{in_register(operand, index), location(operand), operand});
      hold(operand, index);
    }
  }

  void compute(int number) {
    const Node& user = node(number);
    Instruction instruction{Kind::kCompute, number};
    if (user.operation == kCall) {
      save_living();
      hold_only({});
    }
    if (user.operation != kPin) load_operands(user);
    int64_t reused = kNone;
    for (size_t i = 0; i < user.operands.size(); ++i) {
      const int operand = user.operands[i];
      if (operand == kNone) continue;
      instruction.operands.at(i) = location(operand);
      if (!lives_on(operand) && is_word(operand) == is_word(number) && values_[operand].in_register != kNone) {
        reused = values_[operand].in_register;
      }
    }
    // Before any operand's slot is freed, since making room may store to one.
    if (lives_on(number)) instruction.result = in_register(number, reused != kNone ? reused : make_room(number, user));
    for (const int operand : user.operands) release_if_dead(operand);
    if (lives_on(number)) hold(number, instruction.result.index);
    if (user.operation != kPin) emit(instruction);
  }

  /// Makes all the moves as if at once.
  void move_all(std::vector<Move> moves) {
    std::erase_if(moves, [](const Move& move) { return move.to == move.from; });
    std::map<Location, int> readers;
    std::map<Location, Move> waiting;  // By where they go.
    for (const Move& move : moves) {
      ++readers[move.from];
      waiting.emplace(move.to, move);
    }
    // Each move may free its source for the one that goes there.
    const auto fill = [&](Location place) {
      while (readers[place] == 0 && waiting.contains(place)) {
        const Move move = waiting.extract(place).mapped();
        emit(move);
        --readers[place = move.from];
      }
    };
    for (const Move& move : moves) fill(move.to);
    // Only cycles are left.
    while (!waiting.empty()) {
      Move& first = waiting.begin()->second;
      const Location aside = in_register(first.node, std::ssize(file_of(first.node)));
      const Location source = std::exchange(first.from, aside);
      emit(Move{aside, source, first.node});
      --readers[source];
      fill(source);
    }
  }

  /// The most values of the body's own that are alive together, in each file. Negative if it empties the registers.
  std::array<int, 2> pressure(const Block& body) const {
    std::vector<std::tuple<int, int, bool>> changes;
    const auto note = [&](int value, int born) {
      if (lifetimes_.last_use(value) < 0) return;
      changes.emplace_back(born, 1, is_word(value));
      changes.emplace_back(lifetimes_.last_use(value), -1, is_word(value));
    };
    for (const int carry : body.carries) note(carry, now_);
    for (const int value : body.order) {
      if (node(value).operation >= kCall) return {-1, -1};
      note(value, lifetimes_.position(value));
    }
    std::ranges::sort(changes);
    std::array<int, 2> alive{};
    std::array<int, 2> most{};
    for (const auto& [position, change, word] : changes)
      most.at(word) = std::max(most.at(word), alive.at(word) += change);
    return most;
  }

  /// What the registers hold as each step begins: carries, and then the values from outside that it reads most often.
  Held choose_registers(const Node& loop) {
    const Block& body = routine_.blocks[loop.immediate];
    const std::array<int, 2> most = pressure(body);
    std::map<int, int> reads = {{loop.operands[0], 1}};
    for (const int value : body.order) {
      for (const int operand : node(value).operands) {
        if (operand != kNone && node(operand).block != loop.immediate) ++reads[operand];
      }
    }
    std::vector<std::pair<int, int>> by_reads(reads.begin(), reads.end());
    std::ranges::stable_sort(by_reads, std::greater<>(), &std::pair<int, int>::second);

    Held chosen;
    for (const int word : {0, 1}) {
      const auto count = std::ssize(held_.at(word));
      std::vector<int>& file = chosen.at(word);
      const int64_t for_carries = most.at(word) < 0 ? 0 : most.at(word) <= count ? count : count / 2;
      for (const int carry : body.carries) {
        if (is_word(carry) == (word == 1) && std::ssize(file) < for_carries) file.push_back(carry);
      }
      int64_t spare = most.at(word) < 0 ? 0 : count - std::max<int64_t>(most.at(word), std::ssize(file)) - 1;
      for (const auto& [value, times] : by_reads) {
        if (is_word(value) == (word == 1) && !needs_no_register(value) && spare-- > 0) file.push_back(value);
      }
    }
    return chosen;
  }

  void loop(int number) {
    const auto block = static_cast<int>(node(number).immediate);
    const Block& body = routine_.blocks[block];
    save_living();
    const Held chosen = choose_registers(node(number));
    std::vector<Move> homes;  // The carries, and then the others that are in registers.
    const auto register_for = [&](int value) {
      const std::vector<int>& file = chosen.at(is_word(value) ? 1 : 0);
      const auto found = std::ranges::find(file, value);
      return found == file.end() ? Location() : in_register(value, found - file.begin());
    };
    for (const int carry : body.carries) {
      const Location home = register_for(carry);
      homes.push_back({home.exists() ? home : in_slot(values_[carry].carry_slot = take_slot(carry)), {}, carry});
    }
    for (const std::vector<int>& file : chosen) {
      for (const int value : file) {
        if (node(value).block != block) homes.push_back({register_for(value), {}, value});
      }
    }
    const auto go_home = [&](const std::vector<int>& carried) {
      for (size_t i = 0; i < homes.size(); ++i)
        homes[i].from = location(i < carried.size() ? carried[i] : homes[i].node);
      move_all(homes);
      for (const int value : carried) release_if_dead(value);
    };
    go_home(body.initial);
    hold_only(chosen);
    const int limit = node(number).operands[0];
    const Instruction repeat{Kind::kRepeat,
                             number,
                             {},
                             {homes[0].to, location(limit), body.has_flag ? homes[1].to : Location()},
                             done_.labels++};
    for (size_t i = 0; i < body.carries.size(); ++i) {
      if (homes[i].to.is_register()) continue;
      values_[body.carries[i]].slot = homes[i].to.index;
      values_[body.carries[i]].keeps_slot = true;
      if (node(body.results[i]).block == block) values_[body.results[i]].feeds = body.carries[i];
    }

    const int test = done_.labels++;
    emit({.kind = Kind::kJump, .label = test});
    emit({.kind = Kind::kLabel, .node = number, .label = repeat.label});
    allocate(block);
    go_home(body.results);
    emit({Kind::kPoll, number});
    emit({.kind = Kind::kLabel, .label = test});
    emit(repeat);

    hold_only(chosen);
    for (const int value : lifetimes_.outlasting(block)) release_if_dead(value);
    for (size_t i = 0; i < body.outputs.size(); ++i) {
      if (homes[i].to.is_register()) hold(body.outputs[i], homes[i].to.index);
      if (!homes[i].to.is_register()) values_[body.outputs[i]].slot = homes[i].to.index;
      release_if_dead(body.outputs[i]);
    }
  }

  void branch(int number) {
    const auto first = static_cast<int>(node(number).immediate);
    const std::vector<int>& outputs = routine_.blocks[first].outputs;
    save_living();
    const int otherwise = done_.labels++;
    const int end = done_.labels++;
    emit({Kind::kSkip, number, {}, {location(node(number).operands[0])}, otherwise});
    for (const int output : outputs) values_[output].slot = take_slot(output);
    release_if_dead(node(number).operands[0]);
    const Held before = held_;
    for (const int block : {first, routine_.blocks[first].alternative}) {
      hold_only(before);
      allocate(block);
      const std::vector<int>& results = routine_.blocks[block].results;
      for (size_t i = 0; i < outputs.size(); ++i) emit(Move{location(outputs[i]), location(results[i]), outputs[i]});
      for (const int result : results) release_if_dead(result);
      if (block == first) emit({.kind = Kind::kJump, .label = end});
      emit({.kind = Kind::kLabel, .label = block == first ? otherwise : end});
    }
    hold_only({});
    for (const int output : outputs) release_if_dead(output);
  }

  void allocate(int block) {
    for (const int number : routine_.blocks[block].order) {
      now_ = lifetimes_.position(number);
      const native::Operation operation = node(number).operation;
      operation == kLoop ? loop(number) : operation == kBranch ? branch(number) : compute(number);
    }
    now_ = lifetimes_.end(block);
  }

  const native::Routine& routine_;
  const Lifetimes lifetimes_;
  std::vector<Value> values_;
  Held held_;
  std::map<int, std::vector<int64_t>> unused_slots_;  // By size.
  int now_ = 0;
  Allocation done_;
};

}  // namespace

Allocation allocate_registers(const native::Routine& routine, RegisterFiles files) {
  return Allocator(routine, files).finish();
}

}  // namespace refluent::kernels::cpu
