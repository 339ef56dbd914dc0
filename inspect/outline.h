// A program as its author thinks of it: a node for each call that they made, and a box for each block that they wrote.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/ir.h"

namespace refluent::inspect {

struct Outline {
  enum class Role : uint8_t { kInput, kParameter, kCall, kPort, kGradient, kFinishedGradient, kUpdate };
  enum class Cut : uint8_t { kNo, kOnPath, kHere };

  struct Node {
    Role role;
    size_t box;
    std::string name;  // Of a call's result, if it has one.
    std::string title;
    std::string detail;
    Cut cut = Cut::kNo;
  };
  struct Box {
    size_t parent = 0;
    std::string title;
    bool is_gradient = false;
  };
  struct Arrow {
    bool to_next_step = false;
    bool is_cut = false;
  };

  std::vector<Node> nodes;
  /// Box 0 is the whole program. Each other one comes after its parent.
  std::vector<Box> boxes = {{}};
  /// By the places of their tail and their head in `nodes`.
  std::map<std::pair<size_t, size_t>, Arrow> arrows;
};

/// Leaves out arithmetic on sizes, recomputations, what gradient ops read of the forward pass, and gradients that exist
/// only to be fetched. Cut paths are those from a parameter to the targets.
Outline outline(const ir::Graph& graph, const ir::Values& targets);

}  // namespace refluent::inspect
