// The form from which machine code is made: scalars and short vectors, each assigned once, in nested loops and
// branches. It names no instruction set.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace refluent::kernels::native {

/// What a routine must know of the processor.
struct Target {
  int vector_bytes = 0;  // Zero where there is no native code.
  int vector_registers = 0;
  bool has_scale = false;
};

/// A word is one int64 that can serve as an address or a count. A bool is a mask: an integer whose bits are all alike.
enum class Element : uint8_t { kFloat32, kFloat64, kInt32, kInt64, kWord };

constexpr int bytes_of(Element element) { return element == Element::kFloat32 || element == Element::kInt32 ? 4 : 8; }
constexpr bool is_float(Element element) { return element == Element::kFloat32 || element == Element::kFloat64; }
constexpr Element integer_like(Element element) { return bytes_of(element) == 4 ? Element::kInt32 : Element::kInt64; }

struct Type {
  constexpr int bytes() const { return lanes * bytes_of(element); }
  bool operator==(const Type&) const = default;

  Element element = Element::kWord;
  int lanes = 1;  // A power of two.
};

/// Each comment gives (operands){immediate}. Operands have the size of the result, unless it says otherwise, and their
/// bits are read as its type.
enum class Operation : uint8_t {
  kConstant,  // {a word itself, or the place of a vector in `Routine::constants`}
  kPointers,  // The address of the array of pointers that a run is given.
  kFrame,     // The address of the routine's own memory.
  kJoined,    // A carry, or an output of a loop or a branch.

  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kSquareRoot,
  kMultiplyAdd,       // (a, b, c): a * b + c, rounded once.
  kMultiplySubtract,  // (a, b, c): c - a * b, likewise.
  kLesser,            // (a, b): a < b ? a : b, on floats.
  kGreater,           // (a, b): a > b ? a : b, likewise.
  kRound,             // {Rounding}
  kScale,             // (a, b): a * 2^b, for a whole b. Only for a target that has it.
  kCompare,           // (a, b){Relation}: a mask. Integers have kEqual and kLess.
  kAnd,
  kAndNot,  // (a, b): ~a & b.
  kOr,
  kXor,
  kSelect,      // (mask, a, b)
  kShiftLeft,   // {bits}
  kShiftRight,  // {bits}: zeros come in.
  kConvert,     // (a){its Element}. Between floats and int64, one lane only. To an integer, only values that fit.
  kShuffle,     // (a, perhaps b){the place of a pattern in `Routine::constants`}, of any sizes.
  kAny,         // (mask): a word that is zero unless some lane is true.
  kWrap,        // (a, b): the word a, plus b if it is negative.

  // (base, perhaps an index, perhaps how many lanes){bytes}: at base + index * the size of an element + bytes.
  kRead,   // Of memory that does not change while the address is in use, so it may be moved, merged or dropped.
  kLoad,   // This and all after it are statements, which keep their order.
  kStore,  // With the value as a fourth operand.

  kPin,     // (a): computes it before the next statement.
  kEscape,  // (a, b){callback}: words. If they stand in `relation`, which is rare, calls back with both. Gives a.
  kCall,    // {callback}
  kLoop,    // (limit){block}: runs while carry 0, a word, is less than the limit.
  kBranch,  // (word){block}: runs that block if the word is not zero, and otherwise its `alternative`.
};

constexpr bool is_statement(Operation operation) { return operation >= Operation::kLoad; }

enum class Rounding : uint8_t { kNearestEven, kDown, kUp, kTowardsZero };
/// Only kNotEqual holds for a NaN. kOutside is for words: a is not in [0, b).
enum class Relation : uint8_t { kEqual, kNotEqual, kLess, kLessEqual, kOutside };

/// How lanes lie in memory.
enum class Access : uint8_t {
  kAdjacent,
  kRepeated,  // One element fills every lane.
  kBools,     // A byte for each lane of an int32 mask.
  kBFloat16,  // Two bytes for each lane of float32. What is stored must be a number that the narrow type has.
  kFloat16,
};

constexpr bool is_narrow(Access access) { return access == Access::kBFloat16 || access == Access::kFloat16; }
constexpr int bytes_in_memory(Element element, Access access) {
  return access == Access::kBools ? 1 : is_narrow(access) ? 2 : bytes_of(element);
}

/// A vector, in units of four bytes. In a pattern each is the unit to take: from a, or from `kSecond` on from b.
using Units = std::array<uint32_t, 16>;
inline constexpr uint32_t kSecond = 16;
inline constexpr uint32_t kAnyUnit = ~0U;

inline constexpr int kNone = -1;

struct Node {
  Operation operation = Operation::kConstant;
  Type type = {};
  std::array<int, 4> operands = {kNone, kNone, kNone, kNone};
  int64_t immediate = 0;
  Access access = Access::kAdjacent;
  Relation relation = Relation::kEqual;
  int block = 0;   // For a statement, its own. For any other, at first the outermost that has all of its operands.
  int origin = 0;  // Whatever its builder numbers, such as lines of source.
};

struct Block {
  int parent = kNone;
  int depth = 0;
  int loops = 0;  // How many lie around its statements.
  std::vector<int> statements;
  /// A loop's results are the next values of its carries. Outputs are the last carries, or either branch's results.
  std::vector<int> initial, carries, results, outputs;
  int alternative = kNone;
  bool has_flag = false;  // The loop also stops when carry 1, a word, is zero.

  // The rest comes from kernels/native/order.h.
  std::vector<int> order;  // Every node that it computes.
  int64_t cycles = 0;      // About how long those take, without the blocks within it.
};

/// What a callback can reach.
struct Invocation {
  std::byte* const* pointers;
  std::byte* frame;
  void* host;
};

struct Callback {
  /// It may throw, which ends the run.
  std::function<void(const Invocation&, int64_t, int64_t)> call;
  int64_t cycles = 0;
};

struct Routine {
  std::vector<Node> nodes;    // Each comes after its operands.
  std::vector<Block> blocks;  // The first is the outermost.
  std::vector<Units> constants;
  std::vector<Callback> callbacks;
  int poll = kNone;  // A callback for loops to call every so often.
  int64_t frame_bytes = 0;
};

/// A routine as machine code. Threads may share it, each with a frame of its own.
class Code {
 public:
  virtual ~Code() = default;
  /// The frame is aligned to 64 bytes, and begins with the routine's own memory.
  virtual void run(const Invocation& invocation) const = 0;
  virtual size_t frame_bytes() const = 0;
};

}  // namespace refluent::kernels::native
