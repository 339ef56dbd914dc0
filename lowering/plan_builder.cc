#include "lowering/plan_builder.h"

#include <utility>

#include "graph/symbols.h"
#include "lowering/compose.h"
#include "lowering/fallback.h"
#include "lowering/stretch.h"

namespace refluent::execution {
namespace {

kernels::Region with_layouts(const RegionOfViews& given) {
  kernels::Region region{.shape = given.shape, .instructions = {given.instructions.begin(), given.instructions.end()}};
  region.is_among_products = given.is_among_products;
  auto constant = given.constants.begin();
  for (kernels::Region::Instruction& instruction : region.instructions) {
    if (instruction.kind == ir::OpKind::kConstant) instruction.constant = **constant++;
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

}  // namespace

View PlanBuilder::add_buffer(const ir::Type& type, BufferUse buffer) {
  const int id = static_cast<int>(buffers_.size());
  buffer.home = buffer.home < 0 ? id : buffers_[buffer.home].home;
  buffers_.push_back(buffer);
  plan_.buffers.push_back(nullptr);
  return {id, 0, {type.dtype, type.shape, kernels::dense_strides(type.shape)}};
}

View PlanBuilder::temporary(const ir::Type& type, kernels::Strides strides) {
  const size_t bytes = element_count(type.shape) * size_of(type.dtype);
  View view = add_buffer(type, {.home = -1, .in_arena = true, .lifetime = {bytes}});
  if (!strides.empty()) view.layout.strides = std::move(strides);
  return view;
}

View PlanBuilder::movable(const ir::Type& type, int within) { return add_buffer(type, {.home = within}); }

View PlanBuilder::constant(const Array& array) {
  View view = movable(ir::type_of(array));
  plan_.buffers[view.buffer] = plan_.constants.emplace_back(array).bytes();
  constant_buffers_.push_back(view.buffer);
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
  return {view.buffer, view.offset * static_cast<int64_t>(size_of(view.layout.dtype))};
}

Step& PlanBuilder::append(Step step) {
  if (plan_.pointers.size() < step.addresses.size()) plan_.pointers.resize(step.addresses.size());
  ++position_;
  return (before_loop_ ? levels_.back().outer : steps_)->emplace_back(std::move(step));
}

void PlanBuilder::append(const RegionOfViews& region, Origin origin) {
  if (ir::has_no_elements(region.shape)) return;
  const auto describe = [&](KernelCache::Key& key) {
    key.add(region.shape);
    key.add(ir::Integers{std::ssize(region.instructions), std::ssize(region.writes), region.is_among_products});
    for (const auto& [kind, dtype, operands, constant] : region.instructions) {
      const std::array<int64_t, 5> fields = {static_cast<int64_t>(kind), static_cast<int64_t>(dtype), operands[0],
                                             operands[1], operands[2]};
      key.add(fields);
    }
    for (const Array* constant : region.constants) key.add(*constant);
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
  };
  std::vector<const View*> pieces;
  for (const auto& [input, patches] : region.in_pieces) {
    for (const Patch& patch : *patches) pieces.push_back(&patch.view);
  }
  const auto make = [&] { return kernels_.device().compile(with_layouts(region)); };
  append(kernels_.find_or_make(describe, make), region.operands, std::move(origin), {}, pieces);
}

Step& PlanBuilder::append(const KernelCache::Shared& shared, std::span<const View* const> operands, Origin origin,
                          const std::vector<bool>& invariant, std::span<const View* const> pieces) {
  const kernels::Compiled& compiled = *shared;
  Step step{.kernel = {shared, compiled.kernel.get()},
            .source = std::move(origin.source),
            .ops = std::move(origin.ops),
            .call = origin.call,
            .fallback = compiled.fallback};
  if (!compiled.fallback.empty()) warn_of_fallback(compiled.fallback, step.source.get());
  step.addresses.reserve(operands.size() + 2);
  for (const View* operand : operands) step.addresses.push_back(use(*operand));
  step.addresses.push_back(compiled.scratch_bytes > 0 ? use(bytes(compiled.scratch_bytes)) : step.addresses.back());
  if (!compiled.prepare) {
    step.addresses.push_back(step.addresses.back());
  } else {
    const auto prepare = [&] {
      step.addresses.push_back(use(bytes(compiled.prepared_bytes)));
      // Before the loop, the operands that move with its steps have no address yet.
      std::vector<Address> addresses = step.addresses;
      for (size_t i = 0; i < operands.size(); ++i) {
        if (i >= invariant.size() || !invariant[i]) addresses[i] = addresses.back();
      }
      append({.kernel = {shared, compiled.prepare.get()}, .addresses = std::move(addresses), .source = step.source});
    };
    in_loop() ? before_loop(prepare) : prepare();
    for (const Address& address : step.addresses) note_use(address.buffer);
  }
  for (const View* piece : pieces) step.addresses.push_back(use(*piece));
  return append(std::move(step));
}

void PlanBuilder::copy(const View& from, const View& to, Origin origin) {
  if (from.same_as(to)) return;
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

void PlanBuilder::finish() {
  if (kernels::Composer* composer = kernels_.composer()) {
    join_small_loops(*composer, plan_, buffers_);
    join_neighbours(*composer, plan_, buffers_);
  }

  std::vector<Lifetime> lifetimes;
  std::vector<int> ids;
  for (const BufferUse& buffer : buffers_) {
    if (!buffer.in_arena || !buffer.used) continue;
    lifetimes.push_back(buffer.lifetime);
    ids.push_back(buffer.home);
  }
  const ArenaLayout layout = lay_out_arena(lifetimes);
  for (size_t i = 0; i < ids.size(); ++i) plan_.arena_offsets.emplace_back(ids[i], layout.offsets[i]);
  plan_.arena_bytes = layout.bytes;

  if (kernels::Stream* stream = kernels_.device().stream()) {
    upload_constants(stream->memory());
    gather_stretches(plan_.steps);
    gather_stretches(plan_.commit_steps);
    stream->load_kernels(kernels_of(plan_));
  }
}

// All in one array, since each allocation and each transfer costs far more than a typical constant's bytes.
void PlanBuilder::upload_constants(kernels::Memory& memory) {
  std::vector<Lifetime> always;
  for (const Array& constant : plan_.constants) always.push_back({constant.byte_size()});
  if (always.empty()) return;
  const ArenaLayout layout = lay_out_arena(always);
  const Array packed = Array::zeros(DType::kBool, {static_cast<int64_t>(layout.bytes)});
  for (size_t i = 0; i < always.size(); ++i)
    std::copy_n(plan_.constants[i].bytes(), always[i].bytes, packed.bytes() + layout.offsets[i]);
  plan_.constants = {memory.upload(packed)};
  for (size_t i = 0; i < always.size(); ++i)
    plan_.buffers[constant_buffers_[i]] = plan_.constants[0].bytes() + layout.offsets[i];
}

}  // namespace refluent::execution
