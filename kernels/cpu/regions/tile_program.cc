#include "kernels/cpu/regions/tile_program.h"

#include <bit>
#include <cstring>
#include <map>
#include <utility>

#include "kernels/cpu/regions/native_step.h"

namespace refluent::kernels::cpu {
namespace {

void copy_step(const TileStep& step, const Tile& tile) {
  const auto [rows, columns, count] = tile.extents[step.form];
  step.copy(step.result.at<void>(tile), step.to.resolved(columns), step.operands[0].at<void>(tile),
            step.from.resolved(columns), rows, columns);
}

void loop_step(const TileStep& step, const Tile& tile) {
  const std::array<const std::byte*, 3> operands = {
      step.operands[0].at<std::byte>(tile), step.operands[1].at<std::byte>(tile), step.operands[2].at<std::byte>(tile)};
  step.loop(step.result.at<std::byte>(tile), operands.data(), tile.extents[step.form].count);
}

/// How a register holds a value of some form.
Pitch register_pitch(Form form) {
  if (form == kFull) return {};
  return {form == kPerRow ? 1 : 0, form == kPerColumn ? 1 : 0};
}

/// A pitch as the steps of a form see it: to them, one element for each row is a single row.
Pitch in_form(Pitch pitch, Form form) { return form == kPerRow ? Pitch{0, pitch.row} : pitch; }

class Lowering {
 public:
  Lowering(const Region& region, const TileLayout& layout, const native::Target& target, bool stores_last)
      : region_(region),
        layout_(layout),
        operations_(select_operations(region, layout, target.vector_bytes > 0)),
        target_(target),
        stores_last_(stores_last),
        inputs_(static_cast<int>(region.inputs.size())),
        arrays_(inputs_ + static_cast<int>(region.outputs.size())),
        homes_(operations_.size()),
        outputs_of_(operations_.size()) {}

  TileProgram run() {
    for (int array = inputs_; array < arrays_; ++array) outputs_of_[output(array).value].push_back(array);
    place_constants();
    const std::vector<int> order = needed_values();
    for (auto next = order.begin(); next != order.end();) {
      const Operation& first = operations_[*next];
      const auto is_apart = [&](int value) {
        const Operation& other = operations_[value];
        return !other.native || other.form != first.form || other.is_fixed != first.is_fixed;
      };
      const std::span values(next, first.native ? std::find_if(next, order.end(), is_apart) : next + 1);
      first.native ? define_together(values, {next + std::ssize(values), order.end()}) : define(*next);
      for (const int value : values) write(value);
      next += std::ssize(values);
    }
    for (const auto& [place, array] : late_stores_) store(place, array, layout_.full_form());
    assemble();
    return std::move(program_);
  }

 private:
  /// Memory that holds a value: part of an array, a constant, or a register that is yet to be chosen.
  struct Place {
    Operand operand;
    size_t width = 0;  // Of an element, in bytes.
    Pitch pitch;
    bool is_fixed = false;
    int64_t register_bytes = 0;
    size_t last_use = 0;
  };
  struct Pending {
    TileStep step;
    std::vector<int> results, operands;
    int joined = -1;  // The input whose pieces it joins.
  };

  /// For machine code, those that one step can compute are together. No form comes before one that is part of it.
  std::vector<int> needed_values() const {
    std::vector<int> order;
    for (int value = 0; value < std::ssize(operations_); ++value) {
      if (operations_[value].is_needed) order.push_back(value);
    }
    if (target_.vector_bytes == 0) return order;
    std::ranges::stable_sort(order, {}, [&](int value) {
      const Operation& operation = operations_[value];
      return std::tuple(!operation.operands.empty(), !operation.is_fixed, operation.form);
    });
    return order;
  }

  void write(int value) {
    for (const int array : outputs_of_[value]) {
      if (output(array).reduction != ir::OpKind::kIdentity) {
        reduce(value, array);
      } else if (stores_last_) {
        late_stores_.emplace_back(value < inputs_ ? gather(homes_[value], layout_.full_form()) : homes_[value], array);
      } else {
        store(homes_[value], array, layout_.full_form());
      }
    }
  }

  const Region::Output& output(int array) const { return region_.outputs[array - inputs_]; }
  int registers() const { return arrays_; }

  int add(const Place& place) {
    places_.push_back(place);
    return static_cast<int>(places_.size()) - 1;
  }

  int add_array(int array, size_t width, bool is_fixed = false) {
    return add({{.base = array}, width, layout_.arrays[array].pitch, is_fixed});
  }

  int add_register(size_t width, Form form, bool is_fixed) {
    const int64_t bytes = round_up(layout_.room(form) * static_cast<int64_t>(width), kLineBytes);
    return add({{.base = registers()}, width, register_pitch(form), is_fixed, bytes});
  }

  void emit(const TileStep& step, const std::vector<int>& results, std::vector<int> operands, double cycles) {
    for (const int operand : operands) places_[operand].last_use = pending_.size();
    pending_.push_back({step, results, std::move(operands)});
    if (places_[results[0]].is_fixed) return;
    program_.cycles +=
        (12 + (cycles * static_cast<double>(layout_.room(step.form)))) / static_cast<double>(layout_.room(kFull));
  }

  /// True if the elements that a form has lie one after the other.
  static bool is_dense(Pitch pitch, Form form) {
    if (form != kFull) return form == kUniform || in_form(pitch, form).column == 1;
    return pitch.column == 1 && pitch.row == Pitch::kDense;
  }

  void place_constants() {
    const auto count = std::ranges::count(region_.instructions, ir::OpKind::kConstant, &Region::Instruction::kind);
    program_.constants = Array::uninitialized(DType::kInt64, {count, kSplatBytes / 8});
    int64_t offset = 0;
    for (int value = inputs_; value < std::ssize(operations_); ++value) {
      const Region::Instruction& instruction = region_.instructions[value - inputs_];
      if (instruction.kind != ir::OpKind::kConstant) continue;
      const size_t width = size_of(instruction.dtype);
      homes_[value] = add({{registers() + 1, 0, offset}, width, {0, 0}, operations_[value].is_fixed});
      for (size_t i = 0; i < kSplatBytes; i += width) {
        std::memcpy(program_.constants.bytes() + offset + i, instruction.constant.bytes(), width);
      }
      offset += kSplatBytes;
    }
  }

  void copy(int from, int to, Form form) {
    TileStep step{.run = copy_step, .form = form};
    step.to = in_form(places_[to].pitch, form);
    step.from = in_form(places_[from].pitch, form);
    step.copy = block_copy(places_[to].width, step.to, step.from);
    emit(step, {to}, {from}, step.to.column == 1 && (step.from.column == 0 || step.from.column == 1) ? 0.2 : 0.7);
  }

  /// Copies into a new register.
  int gather(int from, Form form) {
    // A tile at the edge is narrower, which moves every row of a register but the first.
    const bool shifts = form == kFull && form_of(places_[from].pitch) != kUniform && layout_.splits_rows;
    const int to = add_register(places_[from].width, form, places_[from].is_fixed && !shifts);
    copy(from, to, form);
    return to;
  }

  /// A place from which a step of some form can read a value.
  int operand(int value, Form form, bool takes_splat) {
    const int home = homes_[value];
    const Place place = places_[home];
    if (is_dense(place.pitch, form)) return home;
    const bool as_splat = takes_splat && operations_[value].form == kUniform;
    if (as_splat && place.operand.index_mask == 0) return home;
    const auto [entry, is_new] = copies_.try_emplace({value, as_splat ? kUniform : form});
    if (!is_new) return entry->second;
    if (!as_splat) return entry->second = gather(home, form);
    entry->second = add({{registers(), 0, 0}, place.width, {0, 0}, place.is_fixed, kSplatBytes});
    emit({.run = splat(place.width), .form = kUniform}, {entry->second}, {home}, 0);
    return entry->second;
  }

  /// An output that a step can write as it would a register.
  bool is_direct(int array, Form form, bool by_rows = false) const {
    const Pitch pitch = layout_.arrays[array].pitch;
    return !stores_last_ && form == form_of(pitch) && (by_rows ? pitch.column == 1 : is_dense(pitch, form)) &&
           !layout_.arrays[array].is_shared;
  }

  /// Where a step should put a value: in one of its outputs, if it can.
  int home_for(int value, bool is_fixed, bool by_rows = false) {
    const Operation& operation = operations_[value];
    const size_t width = size_of(operation.dtype);
    for (const int array : outputs_of_[value]) {
      if (!is_fixed && output(array).reduction == ir::OpKind::kIdentity && is_direct(array, operation.form, by_rows))
        return homes_[value] = add_array(array, width);
    }
    return homes_[value] = add_register(width, operation.form, is_fixed);
  }

  /// Whether machine code should take a tile row by row. That spares copying what is not dense, but wastes lanes at the
  /// end of each row.
  bool suits_rows(const NativeStep& step, std::span<const int> inputs, std::span<const int> results) const {
    int64_t spared = 0;
    for (const int value : inputs) {
      const Pitch pitch = places_[homes_[value]].pitch;
      spared += form_of(pitch) != kUniform && !is_dense(pitch, kFull) && (pitch.column == 0 || pitch.column == 1);
    }
    for (const int value : results) {
      for (const int array : outputs_of_[value]) spared += is_direct(array, kFull, true) && !is_direct(array, kFull);
    }
    const int64_t lanes = step.lanes(target_);
    const int64_t columns = layout_.columns;
    const int64_t length = layout_.lengths[kPerColumn];
    int64_t work = 0;
    for (const auto& instruction : step.instructions) work += has(instruction.kind, ir::Trait::kCostly) ? 20 : 1;
    return 4 * spared * std::max(columns, lanes) >
           work * (columns == length ? round_up(columns, lanes) - columns : length % lanes / 2);
  }

  /// As one step of machine code. The values all have one form, and `later` are those that are yet to be computed.
  void define_together(std::span<const int> values, std::span<const int> later) {
    std::map<int, int> numbers;
    std::vector<int> inputs;
    NativeStep step;
    for (const int value : values) {
      for (const int input : operations_[value].operands) {
        if (std::ranges::count(values, input) > 0 || !numbers.try_emplace(input, inputs.size()).second) continue;
        inputs.push_back(input);
        step.inputs.push_back({operations_[input].dtype});
      }
    }
    std::vector<int> results;
    for (const int value : values) {
      const Operation& operation = operations_[value];
      numbers[value] = static_cast<int>(inputs.size() + step.instructions.size());
      std::vector<int>& operands = step.instructions.emplace_back(*operation.native, operation.dtype).operands;
      for (const int input : operation.operands) operands.push_back(numbers.at(input));
      const auto reads = [&](int other) { return std::ranges::count(operations_[other].operands, value) > 0; };
      if (!outputs_of_[value].empty() || std::ranges::any_of(later, reads)) results.push_back(value);
    }

    const Form form = operations_[values[0]].form;
    step.is_by_rows = form == kFull && suits_rows(step, inputs, results);
    step.length = layout_.lengths.at(step.is_by_rows ? kPerColumn : form);
    TileStep made{.run = native_step(step.is_by_rows), .form = form};
    const auto describe = [&](int place, DType dtype) {
      const Pitch pitch = in_form(places_[place].pitch, form);
      made.arrays.push_back({{}, pitch, static_cast<int64_t>(size_of(dtype))});
      return NativeStep::Array{dtype, step.is_by_rows && pitch.row != 0, pitch.column != 0};
    };
    bool is_fixed = operations_[values[0]].is_fixed;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Pitch pitch = places_[homes_[inputs[i]]].pitch;
      const bool suits = form_of(pitch) == kUniform || (step.is_by_rows && (pitch.column == 0 || pitch.column == 1));
      inputs[i] = suits ? homes_[inputs[i]] : operand(inputs[i], form, false);
      is_fixed = is_fixed && places_[inputs[i]].is_fixed;
      step.inputs[i] = describe(inputs[i], step.inputs[i].dtype);
    }
    for (int& result : results) {
      const int value = std::exchange(result, home_for(result, is_fixed, step.is_by_rows));
      step.outputs.emplace_back(numbers.at(value), describe(result, operations_[value].dtype));
    }
    const NativeCode compiled = compile_step(step, target_);
    made.code = compiled.code;
    emit(made, results, std::move(inputs), compiled.cycles);
  }

  void define(int value) {
    const Operation& operation = operations_[value];
    const size_t width = size_of(operation.dtype);
    if (value < inputs_ && layout_.arrays[value].is_in_pieces) {
      const Form form = layout_.full_form();
      homes_[value] = add({{.base = value}, width, register_pitch(form)});
      emit({}, {add_register(width, form, false)}, {}, 0.03 * static_cast<double>(width));
      pending_.back().joined = value;
    } else if (value < inputs_) {
      homes_[value] = add_array(value, width, operation.is_fixed);
    }
    if (operation.operands.empty()) return;

    std::vector<int> operands;
    bool is_fixed = operation.is_fixed;
    for (const int input : operation.operands) {
      operands.push_back(operand(input, operation.form, operation.loop == nullptr));
      is_fixed = is_fixed && places_[operands.back()].is_fixed;
    }
    home_for(value, is_fixed);
    const TileStep step{
        .run = operation.loop != nullptr ? loop_step : operation.run, .form = operation.form, .loop = operation.loop};
    const bool is_unary = operands.size() == 1;
    const double vector_cycles = is_unary ? 0.8 : 0.05 * static_cast<double>(width);
    const double scalar_cycles = is_float(operation.dtype) ? 8 : 1.5;
    emit(step, {homes_[value]}, std::move(operands), operation.loop != nullptr ? scalar_cycles : vector_cycles);
  }

  void store(int from, int array, Form form) {
    if (places_[from].operand.base != array) copy(from, add_array(array, places_[from].width), form);
  }

  void reduce(int value, int array) {
    const Reducer parts = reducer(output(array).reduction, operations_[value].dtype);
    const Form kept = form_of(layout_.arrays[array].pitch);
    const size_t width = size_of(operations_[value].dtype);
    int partial = operand(value, layout_.full_form(), false);
    if (kept != layout_.full_form()) {
      const int whole = partial;
      partial = is_direct(array, kept) ? add_array(array, width) : add_register(width, kept, false);
      const TileStep::Function along_one = kept == kPerRow ? parts.each_row : parts.each_column;
      emit({.run = kept == kUniform ? parts.whole_tile : along_one}, {partial}, {whole}, 0.15);
    }
    if (!layout_.arrays[array].is_shared) return store(partial, array, kept);
    emit({.run = parts.accumulate, .form = kept, .to = in_form(layout_.arrays[array].pitch, kept)},
         {add_array(array, parts.total_bytes)}, {partial}, 0.4);
  }

  /// Chooses registers, reusing the one that was freed last since it is likeliest to be in the cache.
  void assemble() {
    // A step may write over its own operand only if their elements line up.
    using Kind = std::tuple<int64_t, size_t, Form>;
    const auto kind_of = [](const Place& place) {
      return Kind{place.register_bytes, place.width, form_of(place.pitch)};
    };
    std::map<Kind, std::vector<int64_t>> unused;
    std::vector<size_t> last_read(inputs_, 0);
    std::vector<size_t> first_write(arrays_, pending_.size());
    // Steps of machine code all have their frames at the start.
    for (const Pending& pending : pending_) {
      if (pending.step.code) program_.register_bytes = std::max(program_.register_bytes, frame_bytes(pending.step));
    }
    for (size_t position = 0; position < pending_.size(); ++position) {
      auto& [step, results, operands, joined] = pending_[position];
      if (joined >= 0) program_.joins.emplace_back(program_.steps.size(), joined);
      for (size_t i = 0; i < operands.size(); ++i) {
        Place& place = places_[operands[i]];
        (step.code ? step.arrays[i].operand : step.operands.at(i)) = place.operand;
        if (place.operand.base < inputs_) last_read[place.operand.base] = position;
        if (place.register_bytes == 0 || place.is_fixed || place.last_use != position) continue;
        unused[kind_of(place)].push_back(place.operand.offset);
        place.register_bytes = 0;
      }
      if (step.code) step.result = {.base = registers()};
      for (size_t i = 0; i < results.size(); ++i) {
        Place& place = places_[results[i]];
        if (place.register_bytes == 0) {
          first_write[place.operand.base] = position;
        } else if (std::vector<int64_t>& offsets = unused[kind_of(place)]; !offsets.empty() && !place.is_fixed) {
          place.operand.offset = offsets.back();
          offsets.pop_back();
        } else {
          place.operand.offset = program_.register_bytes;
          program_.register_bytes += place.register_bytes;
        }
        (step.code ? step.arrays[operands.size() + i].operand : step.result) = place.operand;
      }
      (places_[results[0]].is_fixed ? program_.prologue : program_.steps).push_back(std::move(step));
    }
    for (int input = 0; input < inputs_; ++input) {
      for (int array = inputs_; array < arrays_; ++array) {
        if (first_write[array] < last_read[input]) program_.hazards.emplace_back(input, array);
      }
    }
  }

  const Region& region_;
  const TileLayout& layout_;
  const std::vector<Operation> operations_;
  const native::Target& target_;
  const bool stores_last_;
  const int inputs_, arrays_;
  std::vector<Place> places_;
  std::vector<int> homes_;                        // By value.
  std::vector<std::vector<int>> outputs_of_;      // Likewise.
  std::vector<std::pair<int, int>> late_stores_;  // Places, and their arrays.
  std::map<std::pair<int, Form>, int> copies_;    // Of a value in another form. A splat's is kUniform.
  std::vector<Pending> pending_;
  TileProgram program_;
};

}  // namespace

TileProgram lower(const Region& region, const TileLayout& layout, const native::Target& target, bool stores_last) {
  return Lowering(region, layout, target, stores_last).run();
}

}  // namespace refluent::kernels::cpu
