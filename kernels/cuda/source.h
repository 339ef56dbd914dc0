// The source of a generated kernel, and its arguments.
#pragma once

#include <functional>

#include "kernels/cuda/gpu_stream.h"
#include "kernels/device.h"

namespace refluent::kernels::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kBlockThreads = 256;
/// A kernel's parameters may take 32,764 bytes, and each of its pointers and numbers takes eight.
inline constexpr size_t kMostArguments = 4000;

/// An array in the memory that a kernel is given: one of its operands, or a part of its scratch memory. Or else it lies
/// in memory of the stream's own.
struct Pointer {
  std::byte* in(std::byte* const* pointers) const;
  Pointer operator+(int64_t elements) const;

  size_t slot = 0;
  DType dtype = DType::kFloat32;
  bool is_scratch = false;
  int64_t bytes = 0;
  std::byte* fixed = nullptr;
};

/// The name of an element type in generated source.
const char* type_name(DType dtype);

std::string integer_literal(int64_t value);
/// Stands in source for an int64 that a launch passes, so that one kernel serves all of its values.
std::string argument(int64_t value);
/// Appends the value of each `argument` to `numbers`, and puts a read of it in its place. `offset`, such as "first + ",
/// goes before its index.
std::string take_arguments(std::string_view text, std::vector<int64_t>& numbers, std::string_view offset = "");

/// Statements that declare p0, p1 and so on, from an expression for each address.
std::string declare_pointers(const std::vector<Pointer>& pointers, const std::function<std::string(size_t)>& address);

/// What each of some blocks of `kBlockThreads` does. It may be a kernel of its own, run beside others in one, or be a
/// step of a loop in which one block takes the turn of each. So the body knows its number as `block`, and does not
/// return. To it the pointers are p0, p1 and so on.
struct Work {
  std::string name;
  int64_t blocks = 0;
  std::vector<Pointer> pointers;
  std::string body;
  int64_t cycles_of_block = 0;  // A rough estimate.
  bool can_fail = false;
  /// For a region in a loop: how it steps through its pointers, and how many of those it only reads.
  std::vector<Layout> layouts = {};
  size_t inputs = 0;
};

/// The members of a batch, of which each block of a loop takes some. Its source knows how many it has as `members`.
struct Members {
  bool lie_along(const Shape& shape) const { return !shape.empty() && shape[0] == count; }
  int64_t blocks() const { return ceil_divide(count, in_block); }

  int64_t count = 0, in_block = 0;
};

/// The body reads `given.pointers` and `given.numbers`.
struct Source {
  std::vector<Pointer> pointers = {};
  std::vector<int64_t> numbers = {};
  std::string body = {};
};

/// A function with its arguments. The function is added to those of its `owner`.
class Launch {
 public:
  Launch(OnStream& owner, const std::string& name, int64_t blocks, int threads, Source source);

  void operator()(std::byte* const* given);
  void set_number(size_t place, int64_t value) { words_[pointers_.size() + place] = value; }

 private:
  const GpuStream* stream_;
  const Function* function_ = nullptr;
  int64_t blocks_;
  std::vector<Pointer> pointers_;
  std::vector<int64_t> words_;  // The prelude's `Given`.
};

}  // namespace refluent::kernels::cuda
