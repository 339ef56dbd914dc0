#include "kernels/cpu/regions/programs.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "base/recent.h"
#include "kernels/cpu/regions/pieces.h"

namespace refluent::kernels::cpu {
namespace {

using Shared = std::shared_ptr<const TileProgram>;
// The hash comes first, since many descriptions begin alike.
using Key = std::pair<size_t, std::vector<int64_t>>;

// All that `lower` reads.
Key key_of(const Region& region, const TileLayout& layout, const native::Target& target, bool stores_last) {
  std::vector<int64_t> words;
  words.reserve(16 + (4 * layout.arrays.size()) + (3 * region.instructions.size()));
  const auto pack = [](auto first, auto second) {
    return (static_cast<int64_t>(first) << 32U) + static_cast<int64_t>(second);
  };
  words.insert(words.end(), {pack(target.vector_bytes, stores_last), pack(region.inputs.size(), region.outputs.size()),
                             layout.rows, layout.columns, pack(layout.repeats, layout.splits_rows)});
  words.insert(words.end(), layout.lengths.begin(), layout.lengths.end());
  for (const auto& [pitch, is_fixed, is_shared, is_in_pieces] : layout.arrays)
    words.insert(words.end(), {pitch.row, pitch.column, pack(is_fixed, (is_shared ? 2 : 0) + (is_in_pieces ? 1 : 0))});
  for (const Layout& input : region.inputs) words.push_back(static_cast<int64_t>(input.dtype));
  for (const Region::Output& output : region.outputs) words.push_back(pack(output.value, output.reduction));
  for (const auto& [kind, dtype, operands, constant] : region.instructions) {
    words.insert(words.end(), {pack(kind, dtype), pack(operands[0], operands[1]), operands[2]});
    if (kind == ir::OpKind::kConstant) std::memcpy(&words.back(), constant.bytes(), size_of(dtype));
  }
  const std::string_view bytes(reinterpret_cast<const char*>(words.data()), words.size() * sizeof(int64_t));
  return {std::hash<std::string_view>()(bytes), std::move(words)};
}

template <typename Program, typename Visit>
void for_each_pitch(Program& program, const Visit& visit) {
  for (auto* steps : {&program.prologue, &program.steps}) {
    for (auto& step : *steps) {
      visit(step.to);
      visit(step.from);
      for (auto& array : step.arrays) visit(array.pitch);
    }
  }
}

Shared for_any_size(const Region& region, const TileLayout& layout, const native::Target& target, bool stores_last) {
  constexpr size_t kRemembered = 2048;
  static std::mutex mutex;
  static execution::Recent<Key, Shared> programs(kRemembered);
  const Key key = key_of(region, layout, target, stores_last);
  const std::scoped_lock lock(mutex);
  return programs.get(key,
                      [&] { return std::make_shared<const TileProgram>(lower(region, layout, target, stores_last)); });
}

Shared fitted(Shared general, const Region& region, const Tiling& tiling) {
  bool is_complete = general->joins.empty();
  for_each_pitch(*general,
                 [&](Pitch pitch) { is_complete &= !is_placeholder(pitch.row) && !is_placeholder(pitch.column); });
  if (is_complete) return general;
  const auto own = std::make_shared<TileProgram>(*general);
  for_each_pitch(*own, [&](Pitch& pitch) { fill_in(pitch, tiling); });
  for (const auto& [place, input] : own->joins) {
    TileStep& step = own->steps[place];
    const Operand result = step.result;
    step = join_pieces(region, tiling, input);
    step.result = result;
  }
  return own;
}

}  // namespace

Programs::Programs(const Region& region, const Tiling& tiling, const native::Target& target) {
  const TileLayout layout(region, tiling);
  eager_ = fitted(for_any_size(region, layout, target, false), region, tiling);
  std::ranges::copy_if(eager_->hazards, std::back_inserter(hazards_), [&](std::pair<int, int> hazard) {
    const Region::Output& output = region.outputs[hazard.second - region.inputs.size()];
    return same_addressing(region.shape, region.inputs[hazard.first].strides, output.layout.strides);
  });
  if (!hazards_.empty()) careful_ = fitted(for_any_size(region, layout, target, true), region, tiling);
}

}  // namespace refluent::kernels::cpu
