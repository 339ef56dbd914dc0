#include "kernels/cpu/regions/native_step.h"

#include <algorithm>
#include <mutex>

#include "base/recent.h"
#include "kernels/cpu/machine/machine.h"
#include "kernels/cpu/thread_pool.h"
#include "kernels/native/elementwise.h"
#include "kernels/native/order.h"

namespace refluent::kernels::cpu {
namespace {

using native::Value;
using native::Values;

// The code's pointers are the rows, the columns, and then each array's address and the bytes between its rows.
constexpr int64_t kFirstArray = 2;

/// A row is some strides of several vectors, whose chains overlap; then some single vectors; then part of one. Code is
/// written only for those that occur.
struct Passes {
  Passes(const NativeStep& step, const native::Target& target)
      : lanes(step.length == 1 ? 1 : step.lanes(target)),
        vectors(step.instructions.size() <= 12 && target.vector_registers > 16 ? 4 : 2),
        strides(step.length >= int64_t{vectors} * lanes),
        singles(step.length % (int64_t{vectors} * lanes) >= lanes),
        partial(step.length % lanes != 0) {}

  int lanes, vectors;
  bool strides, singles, partial;
};

class StepBuilder {
 public:
  StepBuilder(const NativeStep& step, const Passes& passes, const native::Target& target)
      : step_(step), passes_(passes), builder_(target) {
    std::vector<NativeStep::Array> arrays = step.inputs;
    for (const auto& output : step.outputs) arrays.push_back(output.second);
    Values starts = {builder_.word(0)};
    for (int64_t i = 0; i < std::ssize(arrays); ++i) {
      addresses_.push_back(builder_.pointer(kFirstArray + (2 * i)));
      if (arrays[i].has_rows) starts.push_back(addresses_.back());
    }
    if (!step.is_by_rows) {
      row();
      return;
    }
    builder_.loop(builder_.pointer(0), starts, false, [&](const Values& carries) {
      Values next = {carries[0] + builder_.word(1)};
      for (int64_t i = 0; i < std::ssize(arrays); ++i) {
        if (arrays[i].has_rows)
          next.push_back((addresses_[i] = carries[next.size()]) + builder_.pointer(kFirstArray + (2 * i) + 1));
      }
      row();
      return next;
    });
  }

  NativeCode finish() && {
    const native::Target target = builder_.target();
    native::Routine routine = std::move(builder_).finish();
    put_in_order(routine, target);
    return {assemble(routine, target), static_cast<double>(routine.blocks[first_pass_].cycles) / first_elements_};
  }

 private:
  void row() {
    const Value columns = builder_.pointer(1);
    Value done = builder_.word(0);
    const auto pass = [&](int vectors, bool is_partial) {
      const Value stride = builder_.word(vectors * passes_.lanes);
      const Value limit = is_partial ? columns : columns - builder_.word((vectors * passes_.lanes) - 1);
      done = builder_.loop(limit, {done}, false, [&](const Values& index) {
        if (first_pass_ == 0)
          std::tie(first_pass_, first_elements_) = std::pair(builder_.block(), vectors * passes_.lanes);
        compute(index[0], vectors, is_partial ? columns - index[0] : Value());
        return Values{index[0] + stride};
      })[0];
    };
    if (passes_.strides) pass(passes_.vectors, false);
    if (passes_.singles) pass(1, false);
    if (passes_.partial) pass(1, true);
  }

  Value read(size_t input, const native::Address& address, Value count) {
    const NativeStep::Array& array = step_.inputs[input];
    const native::Element element = native::element_of(array.dtype);
    const native::Access access = native::access_of(array.dtype);
    if (array.has_columns) return builder_.read({element, passes_.lanes}, address, count, access);
    const native::Lane one{builder_.read({element}, {address.base}, {}, access).node};
    return builder_.gather(element, std::vector(passes_.lanes, one));
  }

  // An output may be an input's memory, so all are computed before any is stored.
  void compute(Value index, int vectors, Value count) {
    std::vector<DType> dtypes;
    for (const NativeStep::Array& input : step_.inputs) dtypes.push_back(input.dtype);
    for (const NativeStep::Instruction& instruction : step_.instructions) dtypes.push_back(instruction.dtype);
    const auto address = [&](size_t array, DType dtype, int vector) {
      return native::Address{addresses_[array], vector * passes_.lanes * static_cast<int64_t>(size_of(dtype)), index};
    };
    for (int vector = 0; vector < vectors; ++vector) {
      Values values;
      for (size_t i = 0; i < step_.inputs.size(); ++i) values.push_back(read(i, address(i, dtypes[i], vector), count));
      for (const auto& [kind, dtype, numbers] : step_.instructions) {
        Values operands;
        for (const int number : numbers) operands.push_back(values[number]);
        values.push_back(native::elementwise(kind, operands, dtypes[numbers.back()], dtype));
      }
      for (const auto& [value, array] : step_.outputs)
        builder_.pin(values[value] = builder_.convert(values[value], native::element_of(array.dtype)));
      size_t place = step_.inputs.size();
      for (const auto& [value, array] : step_.outputs)
        builder_.store(values[value], address(place++, array.dtype, vector), count, native::access_of(array.dtype));
    }
  }

  const NativeStep& step_;
  const Passes& passes_;
  native::Builder builder_;
  Values addresses_;  // Of the row, in each array.
  int first_pass_ = 0;
  int first_elements_ = 1;
};

template <bool kIsByRows>
void run(const TileStep& step, const Tile& tile) {
  const auto [rows, columns, count] = tile.extents[step.form];
  auto* const arguments = step.result.at<int64_t>(tile);
  arguments[0] = rows;
  arguments[1] = kIsByRows ? columns : count;
  int64_t* next = arguments + kFirstArray;
  for (const TileStep::Array& array : step.arrays) {
    next[0] = reinterpret_cast<int64_t>(array.operand.at<std::byte>(tile));
    if (kIsByRows) next[1] = array.pitch.resolved(columns).row * array.element_bytes;
    next += 2;
  }
  auto* const frame = reinterpret_cast<std::byte*>(arguments) + round_up(8 * (next - arguments), kLineBytes);
  step.code->run({reinterpret_cast<std::byte* const*>(arguments), frame, nullptr});
}

}  // namespace

int NativeStep::lanes(const native::Target& target) const {
  size_t widest = 4;
  for (const Array& input : inputs) widest = std::max(widest, size_of(input.dtype));
  for (const Instruction& instruction : instructions) widest = std::max(widest, size_of(instruction.dtype));
  return target.vector_bytes / static_cast<int>(widest);
}

NativeCode compile_step(const NativeStep& step, const native::Target& target) {
  const Passes passes(step, target);
  std::string key;
  const auto add = [&](auto... fields) {
    for (const auto field : {static_cast<uint32_t>(fields)...}) key.append(reinterpret_cast<const char*>(&field), 4);
  };
  add(target.vector_bytes, passes.lanes, passes.strides, passes.singles, passes.partial, step.is_by_rows,
      step.inputs.size(), step.instructions.size());
  for (const NativeStep::Array& input : step.inputs) add(input.dtype, input.has_rows, input.has_columns);
  for (const auto& [kind, dtype, operands] : step.instructions) {
    add(kind, dtype);
    for (const int operand : operands) add(operand);
  }
  for (const auto& [value, array] : step.outputs) add(value, array.has_rows);

  constexpr size_t kRemembered = 1024;
  static std::mutex mutex;
  static execution::Recent<std::string, NativeCode> compiled(kRemembered);
  const std::scoped_lock lock(mutex);
  return compiled.get(key, [&] { return StepBuilder(step, passes, target).finish(); });
}

TileStep::Function native_step(bool is_by_rows) { return is_by_rows ? run<true> : run<false>; }

int64_t frame_bytes(const TileStep& step) {
  return round_up(8 * (kFirstArray + (2 * std::ssize(step.arrays))), kLineBytes) +
         static_cast<int64_t>(step.code->frame_bytes());
}

}  // namespace refluent::kernels::cpu
