#pragma once

#include <map>
#include <thread>

#include "executor/scope.h"
#include "kernels/stream.h"

namespace refluent {

/// A value of a scope. It lies on the host, on a device, or on both; never on neither.
struct Stored {
  Array host;
  Array remote = {};
  kernels::Memory* memory = nullptr;  // That holds `remote`.
};

/// A place in the queue for a scope's lock.
struct ScopeHold {
  bool writes = false;
  std::thread::id thread = std::this_thread::get_id();
  bool is_granted = false;
  bool is_overtaken = false;
};

/// A run's hold on a scope and its parents. What it stages stays invisible until `commit`.
class ScopeTransaction {
 public:
  /// Runs that only read may share a scope. One that `writes` has it to itself.
  ScopeTransaction(const Scope& scope, bool writes);
  ScopeTransaction(const ScopeTransaction&) = delete;
  ScopeTransaction& operator=(const ScopeTransaction&) = delete;
  ~ScopeTransaction();

  bool writes() const { return hold_.writes; }

  /// A callback of the run, such as a signal's handler, has changed the scope. The run must begin again.
  struct Overtaken {};
  void require_current() const {
    if (hold_.is_overtaken) throw Overtaken();
  }

  /// It stays the same for as long as every array that `find` has given is still the one that is stored, and the only
  /// one where the transaction wrote.
  uint64_t revision() const;

  bool contains(const std::string& name) const;
  /// The stored array itself, or null. It is first brought to a device's memory, or else to the host's, and stays there
  /// for later runs. A transaction that writes may then overwrite it, so if it has more than so many `names`, this one
  /// is first given a copy.
  const Array* find(const std::string& name, kernels::Memory* memory = nullptr, int64_t names = 1) const;
  /// The value where it lies, or null. Only for a transaction that writes.
  const Stored* peek(const std::string& name) const;

  /// At once, and in this scope itself, as `Scope::set` does.
  void set(const std::string& name, Stored value);

  /// Stages a value, which nothing else may share, for the scope that holds the name; or else for this one.
  void stage(const std::string& name, Array value, kernels::Memory* memory = nullptr);
  /// Makes `name` one more name for the value that `other` has once all else is committed.
  void stage_alias(const std::string& name, const std::string& other);
  void commit() noexcept;

 private:
  using Slot = std::shared_ptr<Stored>;

  Slot& slot_for(const std::string& name);

  Scope::State& state_;
  ScopeHold hold_;
  std::vector<std::pair<Slot*, Slot>> replacements_;
  std::map<std::string, Slot> additions_;
  std::vector<std::pair<Slot*, const Slot*>> aliases_;
};

}  // namespace refluent
