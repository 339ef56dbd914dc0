#include "lowering/plan.h"

#include "base/messages.h"
#include "lowering/native/compiled_loop.h"

namespace refluent::execution {
namespace {

void list_kernels(const Steps& steps, std::vector<const kernels::Kernel*>& found) {
  for (const Step& step : steps) {
    if (step.kernel) found.push_back(step.compiled_loop != nullptr ? step.compiled_loop->driven : step.kernel.get());
    if (step.loop) list_kernels(step.loop->body, found);
    if (step.cond) list_kernels(step.cond->if_true, found);
    if (step.cond) list_kernels(step.cond->if_false, found);
    if (step.stretch) list_kernels(step.stretch->steps, found);
  }
}

}  // namespace

std::vector<const kernels::Kernel*> kernels_of(const Plan& plan) {
  std::vector<const kernels::Kernel*> found;
  list_kernels(plan.steps, found);
  list_kernels(plan.commit_steps, found);
  return found;
}

void require_length(const std::shared_ptr<const ir::Source>& loop, int64_t length, int64_t of_sequence) {
  if (length < 0) ir::fail_at(loop, "it cannot take {} steps", length);
  if (of_sequence != kUnknown && of_sequence != length) {
    ir::fail_at(loop, "it takes {} steps, but a sequence has {}", length, of_sequence);
  }
}

}  // namespace refluent::execution
