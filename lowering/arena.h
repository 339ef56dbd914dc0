#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace refluent::execution {

/// Memory that is needed from one step to another, both included.
struct Lifetime {
  size_t bytes = 0;
  int first = 0;
  int last = 0;
};

/// What is known of one of a plan's buffers while its steps are made.
struct BufferUse {
  int home;  // Itself, or the buffer that it points into.
  bool in_arena = false;
  bool used = false;
  Lifetime lifetime = {};
};

struct ArenaLayout {
  std::vector<size_t> offsets;  // Each aligned to a cache line.
  size_t bytes = 0;
};

/// Places buffers so that those alive together never overlap.
ArenaLayout lay_out_arena(std::span<const Lifetime> buffers);

}  // namespace refluent::execution
