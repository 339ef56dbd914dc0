#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/array.h"

namespace refluent {

struct LoadOptions {
  /// Whether the bfloat16 and float16 arrays of another tool's file stay so. Those that a scope saved always do.
  bool keep_narrow = false;
};

/// Named arrays that outlive a run: parameters, optimizer state and random counters. Copies are handles to one scope.
class Scope {
 public:
  Scope();

  /// A scope that sees this one's values, until it is given its own.
  Scope new_scope() const;

  bool contains(const std::string& name) const;
  /// A copy of the value, from here or the nearest parent that has it.
  Array get(const std::string& name) const;
  /// Stores a copy here, hiding any value in a parent.
  void set(const std::string& name, const Array& value) const;
  /// Every name that `get` finds, sorted.
  std::vector<std::string> names() const;

  /// Writes every value that `get` finds, as safetensors. An existing file is replaced whole or not at all.
  void save(const std::filesystem::path& path) const;
  /// Sets every value in the file or, if it is damaged, none.
  void load(const std::filesystem::path& path) const;
  void load(const std::filesystem::path& path, const LoadOptions& options) const;

 private:
  friend class ScopeTransaction;
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace refluent
