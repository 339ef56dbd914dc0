#include "kernels/cuda/source.h"

#include <charconv>
#include <limits>

namespace refluent::kernels::cuda {
namespace {

// No C++ has it. It stands on both sides of an argument's value.
constexpr char kMark = '`';

}  // namespace

std::byte* Pointer::in(std::byte* const* pointers) const {
  if (fixed != nullptr) return fixed + bytes;
  const auto address = reinterpret_cast<intptr_t>(pointers[slot]);
  return pointers[slot] + (is_scratch ? aligned(address) - address : 0) + bytes;
}

Pointer Pointer::operator+(int64_t elements) const {
  return {slot, dtype, is_scratch, bytes + (elements * static_cast<int64_t>(size_of(dtype))), fixed};
}

const char* type_name(DType dtype) {
  constexpr std::array kNames = {"bool",     "int32_t",  "int64_t",  "float",  "double",
                                 "uint32_t", "uint64_t", "BFloat16", "Float16"};
  static_assert(kNames.size() == ir::kDTypes.size());
  return kNames.at(static_cast<size_t>(dtype));
}

std::string integer_literal(int64_t value) {
  return value == std::numeric_limits<int64_t>::min() ? "lowest<int64_t>()" : fmt::format("({}LL)", value);
}

std::string argument(int64_t value) { return fmt::format("{0}{1}{0}", kMark, value); }

std::string take_arguments(std::string_view text, std::vector<int64_t>& numbers, std::string_view offset) {
  std::string result;
  for (size_t open = text.find(kMark); open != std::string_view::npos; open = text.find(kMark)) {
    const size_t close = text.find(kMark, open + 1);
    result += fmt::format("{}given.numbers[{}{}]", text.substr(0, open), offset, numbers.size());
    std::from_chars(&text[open + 1], &text[close], numbers.emplace_back());
    text.remove_prefix(close + 1);
  }
  return result += text;
}

std::string declare_pointers(const std::vector<Pointer>& pointers, const std::function<std::string(size_t)>& address) {
  std::string text;
  for (size_t i = 0; i < pointers.size(); ++i)
    text +=
        fmt::format("  {0}* const p{1} = reinterpret_cast<{0}*>({2});\n", type_name(pointers[i].dtype), i, address(i));
  return text;
}

Launch::Launch(OnStream& owner, const std::string& name, int64_t blocks, int threads, Source source)
    : stream_(owner.stream.get()), blocks_(blocks), pointers_(std::move(source.pointers)), words_(pointers_.size()) {
  if (blocks > std::numeric_limits<int32_t>::max()) {
    fail(true, fmt::format("a kernel would need {} threads, which is more than a GPU can start", blocks * threads));
  }
  if (source.numbers.empty()) source.numbers.push_back(0);
  words_.insert(words_.end(), source.numbers.begin(), source.numbers.end());
  const std::string text = fmt::format("(const __grid_constant__ Given<{}, {}> given) {{\n{}}}\n", pointers_.size(),
                                       source.numbers.size(), source.body);
  function_ = owner.functions.emplace_back(declare({name, threads, text})).get();
}

void Launch::operator()(std::byte* const* given) {
  for (size_t i = 0; i < pointers_.size(); ++i) words_[i] = reinterpret_cast<intptr_t>(pointers_[i].in(given));
  void* parameter = words_.data();
  stream_->launch(*function_, blocks_, &parameter);
}

}  // namespace refluent::kernels::cuda
