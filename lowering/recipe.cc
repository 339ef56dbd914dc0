#include "lowering/recipe.h"

#include <atomic>

#include "lowering/native/compile_loop.h"

namespace refluent::execution {

uint64_t Recipe::new_identity() {
  static std::atomic<uint64_t> count = 0;
  return count++;
}

Recipe::Recipe(kernels::Region region, std::span<const Constant* const> constants, const ir::Symbols& sizes)
    : work_(std::make_unique<Work>(std::move(region))) {
  auto& own = std::get<kernels::Region>(*work_);
  note(own.shape, sizes);
  for (kernels::Layout& input : own.inputs) note(input, sizes);
  for (kernels::Region::Output& output : own.outputs) note(output.layout, sizes);
  for (kernels::Region::Piece& piece : own.pieces) {
    note(piece.start, sizes);
    note(piece.layout, sizes);
  }
  auto constant = constants.begin();
  for (kernels::Region::Instruction& instruction : own.instructions) {
    if (instruction.kind != ir::OpKind::kConstant) continue;
    if (const int formula = (*constant++)->formula; formula >= 0)
      formulas_.emplace_back(&instruction.constant, formula);
  }
}

Recipe::Recipe(kernels::Request request, const ir::Symbols& sizes) : work_(std::make_unique<Work>(std::move(request))) {
  auto& own = std::get<kernels::Request>(*work_);
  for (kernels::Layout& input : own.inputs) note(input, sizes);
  for (kernels::Layout& output : own.outputs) note(output, sizes);
  if (own.attributes.has("sizes")) note(std::get<ir::Integers>(own.attributes.entries.find("sizes")->second), sizes);
}

Recipe::Recipe(LoopRequest request, const ir::Symbols& sizes) : work_(std::make_unique<Work>(std::move(request))) {
  for (LoopOperand& operand : std::get<LoopRequest>(*work_).operands) note(operand.layout, sizes);
}

void Recipe::note(ir::Integers& numbers, const ir::Symbols& sizes) {
  for (int64_t& number : numbers) {
    if (!sizes.is_symbol(number)) continue;
    places_.emplace_back(&number, number);
    if (std::ranges::count(symbols_, number) == 0) symbols_.push_back(number);
  }
}

void Recipe::note(kernels::Layout& layout, const ir::Symbols& sizes) {
  note(layout.shape, sizes);
  note(layout.strides, sizes);
}

bool Recipe::compile(KernelCache& kernels, const Numbers& numbers, const Formulas& formulas) {
  if (kernel_ && !has_symbols() && !reads_function()) return true;
  for (const auto& [place, symbol] : places_) *place = numbers(symbol);
  const auto* request = std::get_if<kernels::Request>(work_.get());
  if (const auto* loop = std::get_if<LoopRequest>(work_.get())) {
    kernel_ = compile_loop(kernels, *loop);
  } else if (request != nullptr && !has_symbols()) {
    kernel_ = kernels.compile(*request);
  } else {
    const auto describe = [&](KernelCache::Key& key) {
      key.add(std::numeric_limits<int64_t>::max());  // No other key begins so.
      key.add(static_cast<int64_t>(identity_));
      for (const int64_t symbol : symbols_) key.add(numbers(symbol));
      for (const auto& [constant, formula] : formulas_) key.add(formulas.value_of(formula));
    };
    kernel_ = kernels.find_or_make(describe, [&] {
      for (const auto& [constant, formula] : formulas_) *constant = formulas.value_of(formula);
      return request != nullptr ? kernels.device().compile(*request)
                                : kernels.device().compile(std::get<kernels::Region>(*work_));
    });
  }
  if (!demands_) demands_ = demands();
  return demands_ == demands();
}

Recipe::Demands Recipe::demands() const {
  Demands demands{.prepares = kernel_->prepare != nullptr};
  if (const auto* request = std::get_if<kernels::Request>(work_.get())) {
    size_t operand = 0;
    const auto compare = [&](const std::vector<kernels::Layout>& offered, const std::vector<kernels::Strides>& wanted) {
      for (size_t i = 0; i < offered.size(); ++i, ++operand) {
        if (!kernels::same_addressing(offered[i].shape, offered[i].strides, wanted[i]))
          demands.axes[operand] = axes_outwards(wanted[i], ir::or_numbers(nullptr));
      }
    };
    compare(request->inputs, kernel_->input_strides);
    compare(request->outputs, kernel_->output_strides);
  } else if (reads_function() && kernel_->kernel) {
    std::vector<int>& stacks = demands.stacks.emplace();
    for (const auto& [step, output] : static_cast<const CompiledLoop&>(*kernel_->kernel).stacks)
      stacks.push_back(output);
  }
  return demands;
}

kernels::Strides Recipe::strides_of(size_t operand, const kernels::Layout& layout, ir::Symbols& sizes) const {
  const auto axes = demands_->axes.find(operand);
  return axes == demands_->axes.end() ? layout.strides : dense_in_order(layout.shape, axes->second, sizes);
}

}  // namespace refluent::execution
