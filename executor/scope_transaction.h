#pragma once

#include <map>
#include <mutex>
#include <shared_mutex>

#include "executor/scope.h"

namespace refluent {

/// A run's hold on a scope and its parents. What it stages stays invisible until `commit`.
class ScopeTransaction {
 public:
  /// Runs that only read may share a scope. One that `writes` has it to itself.
  ScopeTransaction(const Scope& scope, bool writes);

  /// The stored array itself, or null.
  const Array* find(const std::string& name) const;

  /// Stages a value, which nothing else may share, for the scope that holds the name; or else for this one.
  void stage(const std::string& name, Array value);
  void commit() noexcept;

 private:
  Scope::State& state_;
  std::shared_lock<std::shared_mutex> reading_;
  std::unique_lock<std::shared_mutex> writing_;
  std::vector<std::pair<Array*, Array>> replacements_;
  std::map<std::string, Array> additions_;
};

}  // namespace refluent
