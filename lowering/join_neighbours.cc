#include <algorithm>
#include <set>

#include "lowering/compose.h"

namespace refluent::execution {
namespace {

class Joiner {
 public:
  Joiner(kernels::Composer& composer, Plan& plan, std::span<BufferUse> buffers)
      : composer_(composer), plan_(plan), buffers_(buffers) {}

  void join(Steps& steps) {
    Steps joined;
    for (std::span<Step> rest = steps; !rest.empty();) {
      Step& first = rest.front();
      if (first.loop) join(first.loop->body);
      if (first.cond) join(first.cond->if_true);
      if (first.cond) join(first.cond->if_false);
      const std::vector<const kernels::Kernel*> kernels = independent_kernels(rest);
      const size_t count = kernels.size() > 1 ? composer_.fitting(kernels) : 1;
      joined.push_back(count > 1 ? as_one(rest.first(count), std::span(kernels).first(count)) : std::move(first));
      rest = rest.subspan(count);
    }
    steps = std::move(joined);
  }

 private:
  // Those of the first steps, for as long as none touches what another writes.
  std::vector<const kernels::Kernel*> independent_kernels(std::span<const Step> steps) const {
    constexpr size_t kMostLookedAt = 128;
    std::vector<const kernels::Kernel*> kernels;
    std::set<int> touched;
    std::set<int> written;
    for (const Step& step : steps.first(std::min(steps.size(), kMostLookedAt))) {
      const std::optional<size_t> inputs = step.kernel ? composer_.inputs_of(*step.kernel) : std::nullopt;
      if (!inputs) break;
      const auto home = [&](size_t i) { return buffers_[step.addresses[i].buffer].home; };
      for (size_t i = 0; i < step.addresses.size(); ++i) {
        if ((i < *inputs ? written : touched).contains(home(i))) return kernels;
      }
      for (size_t i = 0; i < step.addresses.size(); ++i) {
        touched.insert(home(i));
        if (i >= *inputs) written.insert(home(i));
      }
      kernels.push_back(step.kernel.get());
    }
    return kernels;
  }

  Step as_one(std::span<const Step> steps, std::span<const kernels::Kernel* const> kernels) {
    Step joined{.kernel = composer_.side_by_side(kernels), .source = steps.back().source};
    for (const Step& step : steps) {
      joined.addresses.insert(joined.addresses.end(), step.addresses.begin(), step.addresses.end());
      for (const ir::OpKind kind : step.ops) {
        if (std::ranges::count(joined.ops, kind) == 0) joined.ops.push_back(kind);
      }
      if (!step.call.empty()) joined.call = step.call;
    }
    plan_.pointers.resize(std::max(plan_.pointers.size(), joined.addresses.size()));
    let_live_together(joined, buffers_);
    return joined;
  }

  kernels::Composer& composer_;
  Plan& plan_;
  std::span<BufferUse> buffers_;
};

}  // namespace

void let_live_together(const Step& step, std::span<BufferUse> buffers) {
  const auto lifetime = [&](const Address& address) -> Lifetime& {
    return buffers[buffers[address.buffer].home].lifetime;
  };
  int latest_start = 0;
  for (const Address& address : step.addresses) latest_start = std::max(latest_start, lifetime(address).first);
  for (const Address& address : step.addresses) lifetime(address).last = std::max(lifetime(address).last, latest_start);
}

void join_neighbours(kernels::Composer& composer, Plan& plan, std::span<BufferUse> buffers) {
  Joiner joiner(composer, plan, buffers);
  joiner.join(plan.steps);
  joiner.join(plan.commit_steps);
}

}  // namespace refluent::execution
