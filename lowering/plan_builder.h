#pragma once

#include "lowering/blueprint.h"
#include "lowering/patchwork.h"

namespace refluent::execution {

/// What a step computes, and for which call.
struct Origin {
  std::shared_ptr<const ir::Source> source;
  std::vector<ir::OpKind> ops = {};
  std::string_view call = {};
};

/// A region whose operands are views, which broadcast to its shape.
struct RegionOfViews {
  const Shape& shape;
  std::span<const kernels::Region::Instruction> instructions;
  std::span<const Constant* const> constants;  // Of the instructions that are constants, in order.
  std::span<const kernels::Region::Output* const> writes;
  std::span<const View* const> operands;  // The inputs, then one for each write.
  /// The inputs that are read in pieces, by place. Their views give only a shape, and an order of axes.
  std::span<const std::pair<int, const Patchwork*>> in_pieces = {};
  bool is_among_products = false;
};

/// Appends steps to a blueprint, and notes how long each buffer is needed.
class PlanBuilder {
 public:
  PlanBuilder(KernelCache& kernels, Blueprint& blueprint)
      : kernels_(kernels), blueprint_(blueprint), plan_(blueprint.draft_), steps_(&plan_.steps) {}

  /// Any size may be one of these symbols. Arithmetic on it, and any comparison but with 0 or 1, must go through them.
  ir::Symbols& sizes() const { return blueprint_.sizes_; }
  Formulas& formulas() const { return blueprint_.formulas_; }
  Plan& draft() const { return plan_; }
  KernelCache& cache() const { return kernels_; }
  bool has_stream() const { return kernels_.device().stream() != nullptr; }

  /// Memory in the arena. It is dense, with `strides` or else in row-major order.
  View temporary(const ir::Type& type, kernels::Strides strides = {});
  /// A buffer whose address is set while the plan runs. If it points into another, using it keeps that one alive.
  View movable(const ir::Type& type, int within = -1);
  View constant(const Constant& known);

  /// Where the view is. Every use of memory by a step must go through this, just before the step is appended.
  Address use(const View& view);

  /// These give the place of a recipe, whose kernel is that for the examples.
  int compile(const kernels::Request& request);
  int compile(LoopRequest request);
  const Recipe& recipe(int place) const { return blueprint_.recipes_[place]; }

  Step& append(Step step);
  void append(const RegionOfViews& region, Origin origin);
  /// `invariant` is that of the request.
  Step& append(int recipe, std::span<const View* const> operands, Origin origin,
               const std::vector<bool>& invariant = {}, std::span<const View* const> pieces = {});
  void copy(const View& from, const View& to, Origin origin);

  /// Steps go to `steps` until the matching `leave`.
  void enter(Steps& steps, bool is_loop);
  void leave();
  /// Whether steps are going directly into a loop's body. If so, `before_loop` runs `build` with steps going before it.
  bool in_loop() const { return !levels_.empty() && levels_.back().is_loop; }
  void before_loop(const std::function<void()>& build);

 private:
  struct Level {
    Steps* outer;
    bool is_loop;
    int start;
    std::vector<int> used = {};
  };

  View add_buffer(const ir::Type& type, BufferUse buffer);
  Address use_memory_of(int recipe, size_t kernels::Compiled::* need);
  Numbers examples() const {
    return [&sizes = sizes()](int64_t size) { return sizes.example(size); };
  }
  void note_use(int buffer);
  /// `make` gives the recipe, unless there is one for `key_` already.
  int find_or_add(const std::function<Recipe()>& make);

  KernelCache& kernels_;
  Blueprint& blueprint_;
  Plan& plan_;
  Steps* steps_;
  std::vector<BufferUse>& buffers_ = blueprint_.buffers_;
  KernelCache::Key key_;
  std::unordered_map<std::string, int> recipes_;  // By key.
  std::vector<Level> levels_;
  int position_ = 0;
  bool before_loop_ = false;
};

}  // namespace refluent::execution
