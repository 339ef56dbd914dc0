// What the executor asks of a back end. passes/narrow_floats.h says how little it need know of bfloat16 and float16.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "graph/op_table.h"
#include "kernels/native/routine.h"

namespace refluent::kernels {

class Stream;

/// Steps between neighbours along each axis, in elements. They may be zero or negative in an input.
using Strides = std::vector<int64_t>;

Strides dense_strides(const Shape& shape);

/// Where the elements of an array lie, relative to its first.
struct Layout {
  DType dtype = DType::kFloat32;
  Shape shape;
  Strides strides;
};

/// True if the strides address `shape` alike: those of axes of size 1 do not matter.
bool same_addressing(const Shape& shape, const Strides& a, const Strides& b);

/// The error for an index that an axis does not have.
std::string index_out_of_range(int64_t index, int64_t size);

/// Work with every size and stride fixed. It runs on one thread's request at a time, and allocates no tensor memory.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// Pointers are aligned to their element type only. Scratch memory is aligned to 64 bytes.
  virtual void run(std::byte* const* pointers) = 0;
};

/// Elementwise ops and the reductions that close them, over one index space. With no instructions, it is a copy.
/// Its values are numbered: first the inputs, then the instructions.
struct Region {
  struct Instruction {
    ir::OpKind kind = ir::OpKind::kConstant;  // Elementwise, or kConstant.
    DType dtype = DType::kFloat32;            // Of the result.
    std::array<int, 3> operands = {-1, -1, -1};
    Array constant = {};  // One element, for kConstant.
  };
  struct Output {
    int value = 0;
    /// kIdentity to store the value; kSum, kMax or kMin to reduce it along the axes whose stride is 0. A reduction
    /// overwrites its output. Several outputs may hold one value, and reductions may differ in their axes.
    ir::OpKind reduction = ir::OpKind::kIdentity;
    Layout layout;
  };

  /// Part of an input that is not in one place. Such an input's own pointer is not read, and its strides only tell the
  /// order of its axes in memory. The pieces' pointers follow all others.
  struct Piece {
    int input = 0;
    Shape start;
    Layout layout;
  };

  Shape shape;  // Not empty of elements. Every layout has this shape.
  std::vector<Layout> inputs;
  std::vector<Instruction> instructions;
  /// A stored output may be exactly an input, address for address: every instruction still sees the old element.
  std::vector<Output> outputs;
  std::vector<Piece> pieces;  // Only for a device that `reads_pieces`.
  /// Whether it lies among products large enough for threads, which leave its arrays spread over their caches.
  bool is_among_products = false;
};

/// One op that is not elementwise, a rearrangement or a reduction. Its results are not empty of elements, unless the op
/// can fail; its inputs may be. An op with the trait kUpdate finds its base in its output already, and changes only the
/// elements that it picks: its input 0 is that same memory.
struct Request {
  const Layout& output() const { return outputs.front(); }
  Layout& output() { return outputs.front(); }

  ir::OpKind kind = ir::OpKind::kMatmul;
  ir::Attributes attributes;
  std::vector<Layout> inputs;
  std::vector<Layout> outputs;  // With the strides that would save a copy.
  /// For each input, whether it stays the same over the steps of a loop around the op.
  std::vector<bool> invariant;
  /// The call that it comes from, if any. A kernel that fails on a stream names it, since nothing else can by then.
  std::shared_ptr<const ir::Source> source = nullptr;
};

struct Compiled {
  /// Takes the inputs, the outputs, the scratch memory and the prepared memory, in that order.
  std::unique_ptr<Kernel> kernel;
  size_t scratch_bytes = 0;

  // The rest is for a `Request`.
  /// What the kernel reads and writes. Where these differ from the request's, the executor makes a copy. They must
  /// then be dense in some order of the axes.
  std::vector<Strides> input_strides = {};
  std::vector<Strides> output_strides = {};
  /// Optional work, such as packing weights, done once before the loop. It takes the same pointers as `kernel`, but
  /// may touch only the invariant inputs and the prepared memory.
  std::unique_ptr<Kernel> prepare = nullptr;
  size_t prepared_bytes = 0;
  /// If the kernel is a much slower stand-in for the usual one: why. It is warned of once, and shows in a profile.
  std::string fallback = {};
};

class Device {
 public:
  virtual ~Device() = default;
  virtual Compiled compile(const Region& region) = 0;
  virtual Compiled compile(const Request& request) = 0;
  /// Whether it takes a request of kFused for this call of graph/calls.h, which has passed its type rule. No operand is
  /// empty. The answer may depend on the attributes, element types and ranks, but not on sizes.
  virtual bool has_kernel(const ir::Signature& /*call*/) const { return false; }
  /// Whether it takes a request for this kMatmul or convolution, whose operands and result have one narrow type. It
  /// must add up in float32, and round once. Sizes may be symbols, so ask about them only through the signature's.
  virtual bool has_narrow_product(ir::OpKind /*kind*/, const ir::Signature& /*product*/) const { return false; }
  virtual bool reads_pieces() const { return false; }
  /// It has no vectors if the device runs no native code.
  virtual native::Target native_target() const { return {}; }
  /// Machine code for a routine of that target, which has been put in order.
  virtual std::unique_ptr<native::Code> assemble(const native::Routine& /*routine*/) { return nullptr; }
  /// Null if the kernels work on host memory, and are done when they return.
  virtual Stream* stream() { return nullptr; }
};

}  // namespace refluent::kernels
