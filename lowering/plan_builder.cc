#include "lowering/plan_builder.h"

#include <utility>

#include "lowering/native/compile_loop.h"

namespace refluent::execution {
namespace {

kernels::Region with_layouts(const RegionOfViews& given) {
  kernels::Region region{.shape = given.shape, .instructions = {given.instructions.begin(), given.instructions.end()}};
  region.is_among_products = given.is_among_products;
  auto constant = given.constants.begin();
  for (kernels::Region::Instruction& instruction : region.instructions) {
    if (instruction.kind == ir::OpKind::kConstant) instruction.constant = (*constant++)->value;
  }
  const size_t inputs = given.operands.size() - given.writes.size();
  for (const View* input : given.operands.first(inputs)) region.inputs.push_back(input->broadcast(given.shape).layout);
  for (const kernels::Region::Output* write : given.writes) {
    const View& output = *given.operands[inputs + region.outputs.size()];
    region.outputs.push_back({write->value, write->reduction, output.broadcast(given.shape).layout});
  }
  for (const auto& [input, patches] : given.in_pieces) {
    for (const Patch& patch : *patches) region.pieces.push_back({input, patch.start, patch.view.layout});
  }
  return region;
}

void describe(KernelCache::Key& key, const RegionOfViews& region) {
  key.add(region.shape);
  key.add(std::array<int64_t, 3>{std::ssize(region.instructions), std::ssize(region.writes), region.is_among_products});
  for (const auto& [kind, dtype, operands, constant] : region.instructions) {
    key.add(std::array<int64_t, 5>{static_cast<int64_t>(kind), static_cast<int64_t>(dtype), operands[0], operands[1],
                                   operands[2]});
  }
  for (const Constant* constant : region.constants) {
    key.add(constant->formula);
    key.add(constant->value);
  }
  for (const kernels::Region::Output* write : region.writes) {
    key.add(write->value);
    key.add(static_cast<int64_t>(write->reduction));
  }
  for (const View* operand : region.operands) key.add(operand->layout);
  for (const auto& [input, patches] : region.in_pieces) {
    for (const Patch& patch : *patches) {
      key.add(input);
      key.add(patch.start);
      key.add(patch.view.layout);
    }
  }
}

}  // namespace

View PlanBuilder::add_buffer(const ir::Type& type, BufferUse buffer) {
  const int id = static_cast<int>(buffers_.size());
  buffer.home = buffer.home < 0 ? id : buffers_[buffer.home].home;
  buffers_.push_back(buffer);
  plan_.buffers.push_back(nullptr);
  return {id, 0, {type.dtype, type.shape, row_major(type.shape, sizes())}};
}

View PlanBuilder::temporary(const ir::Type& type, kernels::Strides strides) {
  const int64_t bytes = sizes().product(sizes().count(type.shape), static_cast<int64_t>(size_of(type.dtype)));
  View view = add_buffer(type, {.home = -1, .in_arena = true});
  blueprint_.temporaries_.push_back({view.buffer, bytes});
  if (!strides.empty()) view.layout.strides = std::move(strides);
  return view;
}

Address PlanBuilder::use_memory_of(int recipe, size_t kernels::Compiled::* need) {
  const View view = add_buffer({DType::kBool, {}}, {.home = -1, .in_arena = true});
  blueprint_.temporaries_.push_back({.buffer = view.buffer, .recipe = recipe, .need = need});
  return use(view);
}

View PlanBuilder::movable(const ir::Type& type, int within) { return add_buffer(type, {.home = within}); }

View PlanBuilder::constant(const Constant& known) {
  View view = movable(ir::type_of(known.value));
  blueprint_.constants_.push_back({view.buffer, known});
  return view;
}

void PlanBuilder::note_use(int buffer) {
  BufferUse& home = buffers_[buffers_[buffer].home];
  const int position = before_loop_ ? levels_.back().start : position_;
  home.lifetime.first = std::exchange(home.used, true) ? std::min(home.lifetime.first, position) : position;
  home.lifetime.last = position_;
  if (!levels_.empty() && home.in_arena) levels_.back().used.push_back(home.home);
}

Address PlanBuilder::use(const View& view) {
  note_use(view.buffer);
  return {view.buffer, sizes().product(view.offset, static_cast<int64_t>(size_of(view.layout.dtype)))};
}

Step& PlanBuilder::append(Step step) {
  if (plan_.pointers.size() < step.addresses.size()) plan_.pointers.resize(step.addresses.size());
  ++position_;
  return (before_loop_ ? levels_.back().outer : steps_)->emplace_back(std::move(step));
}

int PlanBuilder::find_or_add(const std::function<Recipe()>& make) {
  const auto [entry, is_new] = recipes_.try_emplace(key_.bytes(), blueprint_.recipes_.size());
  if (is_new) blueprint_.recipes_.push_back(make());
  return entry->second;
}

int PlanBuilder::compile(const kernels::Request& request) {
  key_.clear();
  key_.add(request);
  if (kernels_.is_for_one_call(request)) key_.add(reinterpret_cast<int64_t>(request.source.get()));
  return find_or_add([&] {
    Recipe recipe(request, sizes());
    recipe.compile(kernels_, examples(), formulas());
    return recipe;
  });
}

int PlanBuilder::compile(LoopRequest request) {
  if (blueprint_.function_ == nullptr) {
    blueprint_.recipes_.emplace_back(compile_loop(kernels_, request));
  } else {
    const WithNumbers function(*blueprint_.function_, examples());
    blueprint_.recipes_.emplace_back(std::move(request), sizes()).compile(kernels_, examples(), formulas());
  }
  return static_cast<int>(blueprint_.recipes_.size()) - 1;
}

void PlanBuilder::append(const RegionOfViews& region, Origin origin) {
  if (ir::has_no_elements(region.shape)) return;
  key_.clear();
  describe(key_, region);
  const int recipe = find_or_add([&] {
    Recipe open(with_layouts(region), region.constants, sizes());
    if (open.has_symbols()) return open;
    return Recipe(kernels_.find_or_make([&](KernelCache::Key& key) { key = key_; },
                                        [&] { return kernels_.device().compile(with_layouts(region)); }));
  });
  std::vector<const View*> pieces;
  for (const auto& [input, patches] : region.in_pieces) {
    for (const Patch& patch : *patches) pieces.push_back(&patch.view);
  }
  append(recipe, region.operands, std::move(origin), {}, pieces);
}

Step& PlanBuilder::append(int recipe, std::span<const View* const> operands, Origin origin,
                          const std::vector<bool>& invariant, std::span<const View* const> pieces) {
  std::vector<Address> addresses;
  addresses.reserve(operands.size() + 2 + pieces.size());
  for (const View* operand : operands) addresses.push_back(use(*operand));
  addresses.push_back(use_memory_of(recipe, &kernels::Compiled::scratch_bytes));
  if (const KernelCache::Shared& example = this->recipe(recipe).kernel(); !example || !example->prepare) {
    addresses.push_back(addresses.back());
  } else {
    const auto prepare = [&] {
      addresses.push_back(use_memory_of(recipe, &kernels::Compiled::prepared_bytes));
      // Before the loop, the operands that move with its steps have no address yet.
      std::vector<Address> early = addresses;
      for (size_t i = 0; i < operands.size(); ++i) {
        if (i >= invariant.size() || !invariant[i]) early[i] = early.back();
      }
      append({.addresses = std::move(early), .source = origin.source, .recipe = recipe, .prepares = true});
    };
    in_loop() ? before_loop(prepare) : prepare();
    for (const Address& address : addresses) note_use(address.buffer);
  }
  for (const View* piece : pieces) addresses.push_back(use(*piece));
  return append({.addresses = std::move(addresses),
                 .source = std::move(origin.source),
                 .ops = std::move(origin.ops),
                 .call = origin.call,
                 .recipe = recipe});
}

void PlanBuilder::copy(const View& from, const View& to, Origin origin) {
  if (from.same_as(to, sizes())) return;
  const kernels::Region::Output store;
  append({to.layout.shape, {}, {}, std::array{&store}, std::array{&from, &to}}, std::move(origin));
}

void PlanBuilder::enter(Steps& steps, bool is_loop) {
  levels_.push_back({std::exchange(steps_, &steps), is_loop, position_++});
}

void PlanBuilder::leave() {
  Level level = std::move(levels_.back());
  levels_.pop_back();
  steps_ = level.outer;
  // What came from before a loop is needed again at its next step.
  std::ranges::sort(level.used);
  level.used.erase(std::ranges::unique(level.used).begin(), level.used.end());
  for (const int buffer : level.used) {
    if (buffers_[buffer].lifetime.first <= level.start) note_use(buffer);
  }
}

void PlanBuilder::before_loop(const std::function<void()>& build) {
  before_loop_ = true;
  build();
  before_loop_ = false;
}

}  // namespace refluent::execution
