#include "training/best.h"

#include <cmath>

#include "base/messages.h"

namespace refluent::training {

Best::Best(Checkpoint checkpoint, const std::optional<std::string>& criterion, const std::vector<std::string>& metrics)
    : checkpoint_(std::move(checkpoint)),
      metric_(criterion.value_or(metrics.empty() ? "loss" : metrics[0])),
      prefers_greater_(metric_ == "accuracy" || metric_.starts_with("max:")) {
  if (metric_.starts_with("max:") || metric_.starts_with("min:")) metric_.erase(0, metric_.find(':') + 1);
  if (std::ranges::count(metrics, metric_) == 0) {
    ir::fail("--best-by: the job does not report '{}'. It reports {}, and --fetch adds to those.", metric_,
             metrics.empty() ? "nothing" : ir::quoted_list(metrics));
  }
}

void Best::consider(const Report& evaluated, const Scope& scope, Progress& progress) const {
  const double figure = std::ranges::find(evaluated, metric_, &Report::value_type::first)->second;
  const double cost = prefers_greater_ ? -figure : figure;
  if (std::isnan(cost) || (progress.best && cost >= *progress.best)) return;
  Progress improved = progress;
  improved.best = cost;
  checkpoint_.save(scope, improved);
  progress = improved;
}

}  // namespace refluent::training
