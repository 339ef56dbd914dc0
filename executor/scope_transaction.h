#pragma once

#include <map>
#include <mutex>
#include <shared_mutex>

#include "executor/scope.h"
#include "kernels/stream.h"

namespace refluent {

/// A value of a scope. It lies on the host, on a device, or on both; never on neither.
struct Stored {
  Array host;
  Array remote = {};
  kernels::Memory* memory = nullptr;  // That holds `remote`.
};

/// A run's hold on a scope and its parents. What it stages stays invisible until `commit`.
class ScopeTransaction {
 public:
  /// Runs that only read may share a scope. One that `writes` has it to itself.
  ScopeTransaction(const Scope& scope, bool writes);

  bool contains(const std::string& name) const;
  /// The stored array itself, or null. It is first brought to a device's memory, or else to the host's, and stays there
  /// for later runs. A transaction that writes may then overwrite it.
  const Array* find(const std::string& name, kernels::Memory* memory = nullptr) const;

  /// Stages a value, which nothing else may share, for the scope that holds the name; or else for this one.
  void stage(const std::string& name, Array value, kernels::Memory* memory = nullptr);
  void commit() noexcept;

 private:
  Scope::State& state_;
  std::shared_lock<std::shared_mutex> reading_;
  std::unique_lock<std::shared_mutex> writing_;
  std::vector<std::pair<Stored*, Stored>> replacements_;
  std::map<std::string, Stored> additions_;
};

}  // namespace refluent
