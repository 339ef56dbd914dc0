// Independent kernels as one, such as an optimizer's updates. Each block looks up the member that it belongs to, and
// members with the same source share their code.
#include <set>

#include "kernels/cuda/launches.h"

namespace refluent::kernels::cuda {
namespace {

constexpr size_t kMostMembers = 64;
// More would be slow to compile.
constexpr size_t kMostBodies = 16;
// A member's first block, body, first pointer and first number.
constexpr size_t kColumns = 4;

const LaunchSequence& sequence_of(const Kernel* kernel) { return static_cast<const LaunchSequence&>(*kernel); }

struct Member {
  explicit Member(const Kernel* kernel) : work(*sequence_of(kernel).sole) {
    body = declare_pointers(work.pointers, [](size_t i) { return fmt::format("given.pointers[pointer + {}]", i); }) +
           take_arguments(work.body, numbers, "number + ");
  }

  const Work& work;
  std::vector<int64_t> numbers;
  std::string body;
};

}  // namespace

GpuComposer::GpuComposer(GpuStream& stream)
    : stream_(stream), tickets_(stream.memory().upload(Array::zeros(DType::kInt32, {kMostMembers, kTickets}))) {}

std::optional<size_t> GpuComposer::inputs_of(const Kernel& kernel) const {
  const auto* sequence = dynamic_cast<const LaunchSequence*>(&kernel);
  return sequence != nullptr && sequence->sole ? std::optional(sequence->inputs) : std::nullopt;
}

size_t GpuComposer::fitting(std::span<const Kernel* const> kernels) const {
  std::set<std::string> bodies;
  size_t arguments = 0;
  int64_t blocks = 0;
  for (size_t count = 0; count < kernels.size(); ++count) {
    const Member member(kernels[count]);
    bodies.insert(member.body);
    arguments += kColumns + member.work.pointers.size() + member.numbers.size();
    blocks += member.work.blocks;
    if (count == kMostMembers || bodies.size() > kMostBodies || arguments > kMostArguments ||
        blocks > std::numeric_limits<int32_t>::max()) {
      return std::max<size_t>(count, 1);
    }
  }
  return kernels.size();
}

std::unique_ptr<Kernel> GpuComposer::side_by_side(std::span<const Kernel* const> kernels) {
  const size_t count = kernels.size();
  Source source{.numbers = std::vector<int64_t>(kColumns * count)};
  std::vector<std::string> bodies;
  int64_t blocks = 0;
  for (size_t i = 0, first_slot = 0; i < count; ++i) {
    const Member member(kernels[i]);
    const int64_t body = std::ranges::find(bodies, member.body) - bodies.begin();
    if (body == std::ssize(bodies)) bodies.push_back(member.body);
    const std::array<int64_t, kColumns> row = {blocks, body, std::ssize(source.pointers), std::ssize(source.numbers)};
    for (size_t column = 0; column < kColumns; ++column) source.numbers[(column * count) + i] = row[column];
    source.numbers.insert(source.numbers.end(), member.numbers.begin(), member.numbers.end());
    for (Pointer pointer : member.work.pointers) {
      pointer.slot += first_slot;
      source.pointers.push_back(pointer.fixed == tickets() ? pointer + (static_cast<int64_t>(i) * kTickets) : pointer);
    }
    blocks += member.work.blocks;
    first_slot += sequence_of(kernels[i]).operands.size() + 2;
  }

  source.body = fmt::format(
      "  const int member = partition_point({0}, [&](int64_t i) {{ return given.numbers[i] <= blockIdx.x; }}) - 1;\n"
      "  const uint32_t block = blockIdx.x - given.numbers[member];\n"
      "  const int pointer = given.numbers[{1} + member];\n"
      "  const int number = given.numbers[{2} + member];\n"
      "  switch (given.numbers[{0} + member]) {{\n",
      count, 2 * count, 3 * count);
  for (size_t i = 0; i < bodies.size(); ++i) source.body += fmt::format("  case {}: {{\n{}  }} break;\n", i, bodies[i]);
  source.body += "  }\n";

  auto joined = std::make_unique<LaunchSequence>();
  joined->stream = sequence_of(kernels[0]).stream;
  joined->steps.emplace_back(Launch(*joined, "side_by_side", blocks, kBlockThreads, std::move(source)));
  return joined;
}

}  // namespace refluent::kernels::cuda
