#include "executor/scope.h"

#include "executor/scope_transaction.h"
#include "formats/safetensors.h"
#include "graph/messages.h"

namespace refluent {

struct Scope::State {
  Array* find(const std::string& name) {
    for (State* scope = this; scope != nullptr; scope = scope->parent.get()) {
      if (const auto found = scope->values.find(name); found != scope->values.end()) return &found->second;
    }
    return nullptr;
  }

  std::map<std::string, Array> visible() const {
    std::map<std::string, Array> all;
    for (const State* scope = this; scope != nullptr; scope = scope->parent.get()) {
      all.insert(scope->values.begin(), scope->values.end());
    }
    return all;
  }

  std::map<std::string, Array> values;
  std::shared_ptr<State> parent;
  // One for the whole family, since a run in a child updates its parents.
  std::shared_ptr<std::shared_mutex> mutex = std::make_shared<std::shared_mutex>();
};

Scope::Scope() : state_(std::make_shared<State>()) {}

Scope Scope::new_scope() const {
  Scope child;
  child.state_->parent = state_;
  child.state_->mutex = state_->mutex;
  return child;
}

bool Scope::contains(const std::string& name) const { return ScopeTransaction(*this, false).find(name) != nullptr; }

Array Scope::get(const std::string& name) const {
  {
    const ScopeTransaction reading(*this, false);
    if (const Array* value = reading.find(name)) return value->copy();
  }
  ir::fail("the scope has no value named '{}'.{}", name, ir::suggestion(name, names()));
}

void Scope::set(const std::string& name, const Array& value) const {
  if (!value.valid()) ir::fail("'{}' cannot be set to an array that holds nothing", name);
  Array own = value.copy();
  const std::scoped_lock lock(*state_->mutex);
  state_->values[name] = std::move(own);
}

std::vector<std::string> Scope::names() const {
  const std::shared_lock lock(*state_->mutex);
  std::vector<std::string> names;
  for (const auto& entry : state_->visible()) names.push_back(entry.first);
  return names;
}

void Scope::save(const std::filesystem::path& path) const {
  const std::shared_lock lock(*state_->mutex);
  formats::write_safetensors(path, state_->visible());
}

void Scope::load(const std::filesystem::path& path) const {
  std::map<std::string, Array> loaded = formats::read_safetensors(path);
  const std::scoped_lock lock(*state_->mutex);
  loaded.merge(state_->values);
  state_->values.swap(loaded);
}

ScopeTransaction::ScopeTransaction(const Scope& scope, bool writes)
    : state_(*scope.state_), reading_(*state_.mutex, std::defer_lock), writing_(*state_.mutex, std::defer_lock) {
  writes ? writing_.lock() : reading_.lock();
}

const Array* ScopeTransaction::find(const std::string& name) const { return state_.find(name); }

void ScopeTransaction::stage(const std::string& name, Array value) {
  if (Array* stored = state_.find(name)) {
    replacements_.emplace_back(stored, std::move(value));
  } else {
    additions_[name] = std::move(value);
  }
}

void ScopeTransaction::commit() noexcept {
  for (auto& [stored, value] : replacements_) *stored = std::move(value);
  state_.values.merge(additions_);
}

}  // namespace refluent
