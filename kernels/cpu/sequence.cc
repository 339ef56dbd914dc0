#include "kernels/cpu/sequence.h"

#include <algorithm>

namespace refluent::kernels::cpu {
namespace {

constexpr int kScratch = 3;
constexpr int kPrepared = 4;

void run_at(Kernel& kernel, const std::vector<Sequence::Address>& arguments, std::byte* const* pointers) {
  std::array<std::byte*, kPrepared + 1> own{};
  for (size_t i = 0; i < arguments.size(); ++i) {
    // Memory that is not needed, or not yet, may be null.
    std::byte* const base = pointers[arguments[i].pointer];
    own[i] = base == nullptr ? nullptr : base + arguments[i].offset;
  }
  kernel.run(own.data());
}

}  // namespace

Sequence::Address Sequence::allocate(int64_t bytes) {
  const Address address{kScratch, allocated_};
  allocated_ += round_up(bytes, kLineBytes);
  return address;
}

void Sequence::append(Compiled compiled, std::vector<Address> arguments) {
  stages_.push_back({std::move(compiled), std::move(arguments)});
}

Compiled Sequence::finish() && {
  Compiled whole;
  for (auto& [compiled, arguments] : stages_) {
    whole.scratch_bytes = std::max(whole.scratch_bytes, allocated_ + compiled.scratch_bytes);
    if (compiled.scratch_bytes > 0 || compiled.prepare) arguments.push_back({kScratch, allocated_});
    if (!compiled.prepare) continue;
    arguments.push_back({kPrepared, static_cast<int64_t>(whole.prepared_bytes)});
    whole.prepared_bytes += round_up(static_cast<int64_t>(compiled.prepared_bytes), kLineBytes);
  }
  const auto stages = std::make_shared<std::vector<Stage>>(std::move(stages_));
  whole.kernel = make_kernel([stages](std::byte* const* pointers) {
    for (const Stage& stage : *stages) run_at(*stage.compiled.kernel, stage.arguments, pointers);
  });
  if (whole.prepared_bytes == 0) return whole;
  whole.prepare = make_kernel([stages](std::byte* const* pointers) {
    for (const Stage& stage : *stages) {
      if (stage.compiled.prepare) run_at(*stage.compiled.prepare, stage.arguments, pointers);
    }
  });
  return whole;
}

}  // namespace refluent::kernels::cpu
