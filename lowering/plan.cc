#include "lowering/plan.h"

#include "base/messages.h"

namespace refluent::execution {

void require_length(const std::shared_ptr<const ir::Source>& loop, int64_t length, int64_t of_sequence) {
  if (length < 0) ir::fail_at(loop, "it cannot take {} steps", length);
  if (of_sequence != kUnknown && of_sequence != length) {
    ir::fail_at(loop, "it takes {} steps, but a sequence has {}", length, of_sequence);
  }
}

}  // namespace refluent::execution
