#include "executor/scope.h"

#include <atomic>
#include <set>
#include <utility>

#include "executor/scope_contents.h"
#include "executor/scope_lock.h"
#include "graph/messages.h"
#include "interop/arrays/state.h"

namespace refluent {

struct Scope::State {
  std::shared_ptr<Stored>* find(const std::string& name) {
    for (State* scope = this; scope != nullptr; scope = scope->parent.get()) {
      if (const auto found = scope->values.find(name); found != scope->values.end()) return &found->second;
    }
    return nullptr;
  }

  std::vector<std::string> names() const {
    std::set<std::string> all;
    for (const State* scope = this; scope != nullptr; scope = scope->parent.get()) {
      for (const auto& entry : scope->values) all.insert(entry.first);
    }
    return {all.begin(), all.end()};
  }

  struct Locks {
    ScopeLock values;
    std::mutex transfers;  // For readers, which share `values`, to add a copy on the other side.
    std::atomic<uint64_t> revision = 0;
  };

  std::map<std::string, std::shared_ptr<Stored>> values;  // Several names may have one.
  std::shared_ptr<State> parent;
  // One for the whole family, since a run in a child updates its parents.
  std::shared_ptr<Locks> locks = std::make_shared<Locks>();
};

Scope::Scope() : state_(std::make_shared<State>()) {}

Scope Scope::new_scope() const {
  Scope child;
  child.state_->parent = state_;
  child.state_->locks = state_->locks;
  return child;
}

bool Scope::contains(const std::string& name) const { return ScopeTransaction(*this, false).contains(name); }

Array Scope::get(const std::string& name) const {
  {
    const ScopeTransaction reading(*this, false);
    if (const Array* value = reading.find(name)) return value->copy();
  }
  ir::fail("the scope has no value named '{}'.{}", name, ir::suggestion(name, names()));
}

void Scope::set(const std::string& name, const Array& value) const {
  if (!value.valid()) ir::fail("'{}' cannot be set to an array that holds nothing", name);
  Stored own{value.copy()};
  ScopeTransaction(*this, true).set(name, std::move(own));
}

std::vector<std::string> Scope::names() const {
  const ScopeTransaction reading(*this, false);
  return state_->names();
}

void Scope::save(const std::filesystem::path& path) const {
  const ScopeTransaction reading(*this, false);
  std::map<std::string, Array> all;
  for (const std::string& name : state_->names()) all[name] = *reading.find(name);
  formats::write_safetensors(path, all);
}

void Scope::load(const std::filesystem::path& path) const { load(path, {}); }

void Scope::load(const std::filesystem::path& path, const LoadOptions& options) const {
  decltype(State::values) loaded;
  for (const auto& [name, array] : formats::read_state(path, nullptr, options.keep_narrow).arrays)
    loaded[name] = std::make_shared<Stored>(array);
  const ScopeTransaction writing(*this, true);
  loaded.merge(state_->values);
  state_->values.swap(loaded);
  ++state_->locks->revision;
}

std::map<std::string, Array> execution::contents_of(const Scope& scope) {
  const ScopeTransaction reading(scope, false);
  std::map<std::string, Array> contents;
  for (const std::string& name : scope.names()) contents[name] = reading.find(name)->copy();
  return contents;
}

ScopeTransaction::ScopeTransaction(const Scope& scope, bool writes) : state_(*scope.state_), hold_{.writes = writes} {
  state_.locks->values.acquire(hold_);
}

ScopeTransaction::~ScopeTransaction() { state_.locks->values.release(hold_); }

uint64_t ScopeTransaction::revision() const { return state_.locks->revision; }

bool ScopeTransaction::contains(const std::string& name) const { return state_.find(name) != nullptr; }

const Array* ScopeTransaction::find(const std::string& name, kernels::Memory* memory, int64_t names) const {
  Slot* slot = state_.find(name);
  if (slot == nullptr) return nullptr;
  if (const Stored& shared = **slot; hold_.writes && slot->use_count() > names) {
    *slot = std::make_shared<Stored>(shared.host.valid() ? shared.host.copy() : shared.memory->download(shared.remote));
    ++state_.locks->revision;
  }
  Stored* stored = slot->get();
  std::unique_lock lock(state_.locks->transfers, std::defer_lock);
  if (!hold_.writes) lock.lock();
  Array& wanted = memory != nullptr ? stored->remote : stored->host;
  Array& other = memory != nullptr ? stored->host : stored->remote;
  if (!wanted.valid()) {
    wanted = memory != nullptr ? memory->upload(other) : stored->memory->download(other);
    if (memory != nullptr) stored->memory = memory;
    ++state_.locks->revision;
    // A run that this one interrupted would leave the new copy behind.
    state_.locks->values.overtake_own_writers(hold_);
  }
  // An update in place would leave the other copy behind.
  if (hold_.writes && other.valid()) {
    other = {};
    ++state_.locks->revision;
  }
  return &wanted;
}

const Stored* ScopeTransaction::peek(const std::string& name) const {
  const Slot* slot = state_.find(name);
  return slot != nullptr ? slot->get() : nullptr;
}

ScopeTransaction::Slot& ScopeTransaction::slot_for(const std::string& name) {
  Slot* slot = state_.find(name);
  return slot != nullptr ? *slot : additions_[name];
}

void ScopeTransaction::set(const std::string& name, Stored value) {
  state_.values[name] = std::make_shared<Stored>(std::move(value));
  ++state_.locks->revision;
}

void ScopeTransaction::stage(const std::string& name, Array value, kernels::Memory* memory) {
  Slot staged = std::make_shared<Stored>(Stored{.memory = memory});
  (memory != nullptr ? staged->remote : staged->host) = std::move(value);
  replacements_.emplace_back(&slot_for(name), std::move(staged));
}

void ScopeTransaction::stage_alias(const std::string& name, const std::string& other) {
  aliases_.emplace_back(&slot_for(name), &slot_for(other));
}

void ScopeTransaction::commit() noexcept {
  bool changes = !replacements_.empty();
  for (auto& [slot, value] : replacements_) *slot = std::move(value);
  for (const auto& [slot, other] : aliases_) changes |= std::exchange(*slot, *other) != *other;
  state_.values.merge(additions_);
  if (changes) ++state_.locks->revision;
}

}  // namespace refluent
