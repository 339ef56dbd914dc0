#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graph/ir.h"

namespace refluent::ir {

/// Looks up many names, without a search of the program for each. The graph may not change meanwhile.
class NameFinder {
 public:
  explicit NameFinder(const Graph& graph) : graph_(graph) {}

  /// What a name stands for: a label, a number such as "%12", or either followed by "@GRAD" or "@GRAD@2". That is one
  /// value, except for the gradient of a value in a block, which is the sum of several. An unknown or ambiguous name is
  /// an error that gives the alternatives.
  Values find(const std::string& name);

 private:
  void index_gradients();
  Values gradient_parts(const Value* value, const std::string& stem, std::optional<size_t> number);

  const Graph& graph_;
  bool is_indexed_ = false;
  std::vector<NamedGradient> gradients_;  // Those in the program, by the id of what each is the gradient of.
  std::map<int, const Block*> homes_;     // By pass: the block that it was built in.
};

/// The same, for one name.
inline Values find_values(const Graph& graph, const std::string& name) { return NameFinder(graph).find(name); }

/// The value of `graph` that stands for a value of `home`, which must be that graph or one that it was cloned from.
Value* counterpart(Graph& graph, const Graph& home, const Value* value);

/// The output of the kData or kParameter op with this name, or null.
Value* find_declared(const Graph& graph, const std::string& name);

}  // namespace refluent::ir
