#include "kernels/cuda/launches.h"

#include <bit>

namespace refluent::kernels::cuda {
namespace {

// Gives the body `claimed`, `report` and `site`.
Work with_failure(Work work, const GpuStream::Failure& failure) {
  work.body =
      fmt::format("  int32_t* const claimed = p{};\n  int64_t* const report = p{};\n  const int64_t site = {};\n{}",
                  work.pointers.size(), work.pointers.size() + 1, argument(failure.site), work.body);
  work.pointers.push_back({.dtype = DType::kInt32, .fixed = failure.claimed});
  work.pointers.push_back({.dtype = DType::kInt64, .fixed = static_cast<std::byte*>(failure.report)});
  work.can_fail = true;
  return work;
}

}  // namespace

Launches::Launches(std::shared_ptr<GpuStream> stream, const std::vector<Layout>& operands,
                   std::shared_ptr<const ir::Source> source) {
  kernel_->stream = std::move(stream);
  kernel_->operands = operands;
  kernel_->source = std::move(source);
  for (const Layout& operand : operands) operands_.push_back({operands_.size(), operand.dtype});
}

std::optional<std::vector<Work>> Launches::in_loop(const LaunchSequence& kernel, std::optional<Members> members) {
  if (!kernel.recipe) return std::nullopt;
  Launches launches(kernel.stream, kernel.operands, kernel.source);
  launches.is_in_loop_ = true;
  launches.members_ = members;
  kernel.recipe(launches);
  if (!launches.is_all_work_ || launches.kernel_->scratch_bytes > kernel.scratch_bytes) return std::nullopt;
  return std::move(launches.works_);
}

Pointer Launches::scratch(DType dtype, int64_t count) {
  const Pointer pointer{operands_.size(), dtype, true, kernel_->scratch_bytes};
  kernel_->scratch_bytes += aligned(count * static_cast<int64_t>(size_of(dtype)));
  return pointer;
}

Pointer Launches::tickets() const { return {.dtype = DType::kInt32, .fixed = stream().composer().tickets()}; }

// Division by multiplying, as Granlund and Montgomery give it.
std::string Launches::size(int64_t value) const {
  const auto divisor = static_cast<uint64_t>(std::max<int64_t>(value, 1));
  const auto shift = static_cast<unsigned>(std::bit_width(divisor - 1));
  const auto excess = static_cast<unsigned __int128>((uint64_t{1} << shift) - divisor);
  const auto multiplier = static_cast<int64_t>((excess << 64U) / divisor);
  return fmt::format("Size{{{}, {}, {}}}", number(value), number(multiplier), number(shift));
}

void Launches::for_each(int64_t count, const Call& call) {
  constexpr int64_t kCyclesOfCall = 100;
  constexpr int64_t kCyclesOfStep = 40;
  if (count == 0) return;
  std::string arguments = "i";
  for (size_t i = 0; i < call.pointers.size(); ++i) arguments += fmt::format(", p{}", i);
  if (!call.arguments.empty()) arguments += ", " + call.arguments;
  const bool can_fail = call.checks_indices || call.error;
  if (can_fail) arguments += ", Failure{claimed, report, site}";
  Work work{.name = call.function.substr(0, call.function.find('<')),
            .blocks = ceil_divide(count, kBlockThreads),
            .pointers = call.pointers,
            .body = fmt::format("  const int64_t i = (int64_t{{block}} * kBlockThreads) + threadIdx.x;\n"
                                "  if (i < {}) {}({});\n",
                                number(count), call.function, arguments),
            .cycles_of_block = kCyclesOfCall + (kCyclesOfStep * call.steps)};
  if (!can_fail) return add(std::move(work));
  const Error error = call.error.value_or(Error(ErrorKind::kIndex, "")).at(kernel_->source);
  add(with_failure(std::move(work), stream().failure(error, call.describe)));
}

void Launches::add(Work work) {
  if (!is_in_loop_) launch(work, kBlockThreads);
  works_.push_back(std::move(work));
}

void Launches::generated(const std::string& name, int64_t blocks, int threads, const std::vector<Pointer>& pointers,
                         const std::string& body, std::optional<GpuStream::Failure> failure) {
  is_all_work_ = false;
  const Work work{name, blocks, pointers, body};
  if (!is_in_loop_) launch(failure ? with_failure(work, *failure) : work, threads);
}

void Launches::library(std::function<void(std::byte* const*)> call) {
  is_all_work_ = false;
  kernel_->steps.push_back(std::move(call));
}

void Launches::launch(const Work& work, int threads) {
  Source source{.pointers = work.pointers};
  source.body = "  const uint32_t block = blockIdx.x;\n" +
                declare_pointers(work.pointers, [](size_t i) { return fmt::format("given.pointers[{}]", i); }) +
                take_arguments(work.body, source.numbers);
  kernel_->steps.emplace_back(Launch(*kernel_, work.name, work.blocks, threads, std::move(source)));
}

Compiled Launches::finish(size_t inputs, Recipe recipe) {
  kernel_->inputs = inputs;
  kernel_->recipe = std::move(recipe);
  if (is_all_work_ && works_.size() == 1 && !works_[0].can_fail && fallback_.empty())
    kernel_->sole = std::move(works_[0]);
  const int64_t scratch_bytes = kernel_->scratch_bytes;
  return {.kernel = std::move(kernel_),
          .scratch_bytes = static_cast<size_t>(scratch_bytes > 0 ? scratch_bytes + kAlignment : 0),
          .fallback = std::move(fallback_)};
}

}  // namespace refluent::kernels::cuda
