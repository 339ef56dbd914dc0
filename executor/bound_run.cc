#include "executor/bound_run.h"

#include "executor/arguments.h"
#include "executor/prepared_run.h"
#include "graph/messages.h"
#include "program/builder.h"
#include "program/names.h"

namespace refluent::execution {
namespace {

using Bytes = std::span<std::byte>;

template <typename... Arguments>
[[noreturn]] void fail_in_size(fmt::format_string<Arguments...> text, Arguments&&... arguments) {
  throw SizeError(fmt::format(text, std::forward<Arguments>(arguments)...));
}

Bytes bytes_of(const Array& array) { return {array.bytes(), array.byte_size()}; }

bool overlap(Bytes a, Bytes b) {
  const std::less<> before;
  return !a.empty() && !b.empty() && before(a.data(), b.data() + b.size()) && before(b.data(), a.data() + a.size());
}

Array borrow(const std::string& name, DType wanted, DType dtype, const Shape& shape, const void* elements) {
  if (dtype != wanted) ir::fail("'{}' is {}, but its buffer is {}", name, to_string(wanted), to_string(dtype));
  int64_t count = 0;
  try {
    count = element_count(shape);
  } catch (const Error& error) {
    fail_in_size("the buffer for '{}': {}", name, error.what());
  }
  // Plans add offsets to an address even if nothing lies there.
  if (count == 0) return Array::uninitialized(dtype, shape);
  if (elements == nullptr) ir::fail("the buffer for '{}' is null", name);
  if (reinterpret_cast<uintptr_t>(elements) % size_of(dtype) != 0) {
    ir::fail("the buffer for '{}' is not aligned to the {} bytes of its elements", name, size_of(dtype));
  }
  return {dtype, shape, const_cast<void*>(elements)};
}

struct Destination {
  void require_room() const {
    if (element_count(*shape) <= buffer.size()) return;
    fail_in_size("'{}' has the shape {}, but its buffer has room for {} elements", name, to_string(*shape),
                 buffer.size());
  }

  std::string name;
  ir::Value* value;
  Array buffer;
  std::optional<Shape> shape = std::nullopt;  // In the last run.
};

}  // namespace

class BoundRun::State {
 public:
  State(const Program& program, Scope scope, const ExecutorOptions& options)
      : program_(program.clone()), graph_(*ir::Access::graph(program_)), scope_(std::move(scope)) {
    context_.configure(options);
    context_.options = &run_options_;
  }

  void feed(const std::string& name, DType dtype, const Shape& shape, const void* elements) {
    check_feed_names(graph_, {{name, Array()}});
    const ir::Type& type = ir::find_declared(graph_, name)->type;
    if (!compatible(type, {type.dtype, shape})) {
      fail_in_size("the input '{}' has the shape {}, but its buffer has {}", name, to_string(type.shape),
                   to_string(shape));
    }
    feed_.insert_or_assign(name, borrow(name, type.dtype, dtype, shape, elements));
    unbind();
  }

  void fetch(const std::string& name, DType dtype, int64_t capacity, void* elements) {
    const ir::Values parts = ir::find_values(graph_, name);
    if (parts.size() > 1 || parts[0]->block != graph_.root()) {
      ir::fail("'{}' lies inside a loop or a branch. Fetch a value that the loop or the branch gives.", name);
    }
    ir::Value* value = latest_version(graph_, parts[0]);
    const ir::Type& type = value->type;
    const Array buffer = borrow(name, type.dtype, dtype, {capacity}, elements);
    if (type.is_static() && element_count(type.shape) != capacity) {
      fail_in_size("'{}' has the shape {}, so its buffer must have {} elements, not {}", name, to_string(type.shape),
                   element_count(type.shape), capacity);
    }
    unbind();
    if (const auto known = std::ranges::find(destinations_, name, &Destination::name); known != destinations_.end()) {
      known->buffer = buffer;
    } else {
      prepared_.reset();
      destinations_.push_back({name, value, buffer});
    }
  }

  void run() {
    if (!prepared_) prepare();
    if (is_indirect_ || !run_directly()) run_and_copy();
  }

  ir::Type result_type(const std::string& name) const {
    const auto found = std::ranges::find(destinations_, name, &Destination::name);
    if (found == destinations_.end()) ir::fail("'{}' is not among the call's fetches", name);
    if (!found->shape) ir::fail("no run has computed '{}' yet", name);
    return {found->buffer.dtype(), *found->shape};
  }

 private:
  struct Binding {
    PreparedRun::SolePlan sole;
    uint64_t revision;
    /// The arguments whose elements decided the plan, and what those were.
    std::vector<std::pair<Array, Array>> deciders = {};
    /// Results that cannot be computed where they are going: from where, and to where.
    std::vector<std::pair<Array, std::byte*>> copies = {};
    std::optional<Repetition> repetition = std::nullopt;
  };

  void unbind() {
    binding_.reset();
    is_indirect_ = false;
  }

  void prepare() {
    std::vector<ir::Values> fetches;
    for (const Destination& destination : destinations_) fetches.push_back({destination.value});
    prepared_.emplace(context_, program_, fetches, /*commits=*/true, /*checks_numerics=*/false);
    if (!fetches.empty() || prepared_->updates_scope()) return;
    prepared_.reset();
    ir::fail("the run would do nothing. Fetch a value first.");
  }

  // Only now, since a caller may exchange two buffers one after the other.
  void require_apart() const {
    for (auto a = destinations_.begin(); a != destinations_.end(); ++a) {
      for (auto b = destinations_.begin(); b != a; ++b) {
        if (overlap(bytes_of(a->buffer), bytes_of(b->buffer)))
          ir::fail("the buffers for '{}' and '{}' overlap", b->name, a->name);
      }
    }
  }

  bool is_fed(const Array& buffer) const {
    return std::ranges::any_of(feed_, [&](const auto& fed) { return overlap(bytes_of(fed.second), bytes_of(buffer)); });
  }

  bool is_current(const ScopeTransaction& transaction) const {
    return binding_ && binding_->revision == transaction.revision() &&
           std::ranges::all_of(binding_->deciders, [](const auto& pair) { return pair.first == pair.second; });
  }

  void bind(ScopeTransaction& transaction) {
    binding_.reset();
    require_apart();
    context_.count_run();
    std::optional<PreparedRun::SolePlan> sole = prepared_->sole_plan(feed_, transaction);
    is_indirect_ = !sole;
    if (!sole) return;
    has_parameters_ = true;

    auto binding = std::make_unique<Binding>(*std::move(sole), transaction.revision());
    for (const Array& decider : binding->sole.deciders) binding->deciders.emplace_back(decider, decider.copy());
    const std::vector<Plan::Result>& results = binding->sole.plan->results;
    std::vector<std::byte*> places(results.size());
    const auto by_way_of_copy = [&](size_t i, const Array& destination) {
      const Array own = Array::uninitialized(results[i].type.dtype, results[i].type.shape);
      binding->copies.emplace_back(own, destination.bytes());
      return own.bytes();
    };
    for (size_t i = 0; i < destinations_.size(); ++i) {
      if (results[i].stack < 0) destinations_[i].shape = results[i].type.shape;
    }
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].buffer < 0) continue;
      if (i >= destinations_.size()) {
        places[i] = by_way_of_copy(i, binding->sole.updated[i - destinations_.size()]);
        continue;
      }
      const Destination& destination = destinations_[i];
      destination.require_room();
      places[i] = is_fed(destination.buffer) ? by_way_of_copy(i, destination.buffer) : destination.buffer.bytes();
    }
    binding->repetition.emplace(context_, *binding->sole.plan, binding->sole.arguments, places);
    binding_ = std::move(binding);
  }

  bool run_directly() {
    ScopeTransaction transaction(scope_, prepared_->updates_scope() || !has_parameters_);
    if (!is_current(transaction)) bind(transaction);
    if (!binding_) return false;
    const PreparedRun::SolePlan& sole = binding_->sole;
    Repetition& repetition = *binding_->repetition;
    if (sole.draws != nullptr) *sole.key = prepared_->random_key(*sole.draws);
    repetition.run();
    const bool has_stacks = !sole.plan->stacks.empty();
    if (has_stacks) measure_stacks();

    // Nothing can fail from here on. The commit may read the feeds, which a copy may write over.
    repetition.commit();
    if (sole.draws != nullptr) *sole.draws = next_draw(*sole.draws);
    for (const auto& [from, to] : binding_->copies) std::copy_n(from.bytes(), from.byte_size(), to);
    for (size_t i = 0; has_stacks && i < destinations_.size(); ++i) {
      const int stack = sole.plan->results[i].stack;
      if (stack >= 0) std::ranges::copy(repetition.bytes_in(stack), destinations_[i].buffer.bytes());
    }
    return true;
  }

  void measure_stacks() {
    const Plan& plan = *binding_->sole.plan;
    for (size_t i = 0; i < destinations_.size(); ++i) {
      const int stack = plan.results[i].stack;
      if (stack < 0) continue;
      const Shape& step = plan.stacks[stack].step.shape;
      Shape& shape = destinations_[i].shape ? *destinations_[i].shape : destinations_[i].shape.emplace();
      shape.assign(1, binding_->repetition->steps_in(stack));
      shape.insert(shape.end(), step.begin(), step.end());
    }
    for (const Destination& destination : destinations_) destination.require_room();
  }

  void run_and_copy() {
    context_.count_run();
    const std::vector<Fetched> results = prepared_->run(feed_, scope_, [this](const std::vector<Fetched>& fetched) {
      for (size_t i = 0; i < fetched.size(); ++i) destinations_[i].shape = fetched[i].shape();
      for (const Destination& destination : destinations_) destination.require_room();
    });
    for (size_t i = 0; i < results.size(); ++i)
      std::ranges::copy(bytes_of(results[i]), destinations_[i].buffer.bytes());
  }

  const Program program_;
  ir::Graph& graph_;
  const Scope scope_;
  const RunOptions run_options_;
  Context context_;
  Feed feed_;
  std::vector<Destination> destinations_;
  std::optional<PreparedRun> prepared_;
  std::unique_ptr<Binding> binding_;
  bool is_indirect_ = false;     // For these buffers.
  bool has_parameters_ = false;  // Until then, binding may have to store their initial values.
};

BoundRun::BoundRun(const Program& program, const Scope& scope, const ExecutorOptions& options)
    : state_(std::make_unique<State>(program, scope, options)) {}

BoundRun::~BoundRun() = default;

void BoundRun::feed(const std::string& name, DType dtype, const Shape& shape, const void* elements) {
  state_->feed(name, dtype, shape, elements);
}

void BoundRun::fetch(const std::string& name, DType dtype, int64_t capacity, void* elements) {
  state_->fetch(name, dtype, capacity, elements);
}

void BoundRun::run() { state_->run(); }

ir::Type BoundRun::result_type(const std::string& name) const { return state_->result_type(name); }

}  // namespace refluent::execution
