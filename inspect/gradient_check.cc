// Each input x becomes x + t * direction, for a new scalar input t of its own. A random weighting of the target is then
// a function of a few scalars, and so is a random weighting of its derivatives by them, and so on at each order.
#include "inspect/gradient_check.h"

#include <cmath>

#include "backward/backward.h"
#include "backward/diagnosis.h"
#include "graph/messages.h"
#include "inspect/fault_search.h"
#include "inspect/varied_copy.h"
#include "ops/elementwise.h"
#include "ops/reduction.h"
#include "program/builder.h"

namespace refluent {
namespace {

using inspect::kSteps;
using ir::Access;
using ir::Value;

class Check {
 public:
  Check(const Program& program, const Fetch& target, const std::vector<Fetch>& inputs,
        const GradientCheckOptions& options)
      : original_(program), target_(target), inputs_(inputs), options_(options), copy_(program, options) {
    Variable varied = Access::variable(copy_.program(), copy_.find(target));
    const ir::Diagnosis diagnosis(copy_.graph(), {Access::value(varied)});
    for (const Fetch& fetch : inputs) {
      const Value* input = copy_.find(fetch);
      if (diagnosis.verdict(input) != ir::Verdict::kExists) throw GradientError(diagnosis.message(input));
    }

    for (const Fetch& fetch : inputs) {
      Value* input = copy_.find(fetch);
      const Variable moved = copy_.vary(input, distances_.emplace_back(copy_.new_input({})));
      if (input == copy_.find(target)) varied = moved;
    }
    Variable summary = sum(varied * copy_.direction(varied.sizes()));
    for (int order = 0; order < options_.order; ++order) {
      summaries_.emplace_back(summary);
      Variable next;
      for (const Variable& slope : gradients({summary}, distances_)) {
        slopes_.emplace_back(slope);
        next = next.valid() ? next + (slope * copy_.direction({})) : slope;
      }
      summary = next;
    }
  }

  std::vector<double> run(const Feed& given) const {
    Feed feed = given;
    for (const Variable& distance : distances_) feed[distance.name()] = Array::scalar(0.0);
    const std::vector<double> slopes = copy_.evaluate(slopes_, feed);
    const std::vector<double> centre = copy_.evaluate(summaries_, feed);

    std::vector<double> worst(options_.order);
    for (size_t input = 0; input < inputs_.size(); ++input) {
      std::vector<std::vector<double>> estimates;
      double scale = 0;
      for (size_t order = 0; order < worst.size(); ++order) {
        const size_t place = (order * inputs_.size()) + input;
        scale = std::max(scale, std::abs(centre[order]));
        double excess = INFINITY;
        for (size_t i = 0; i < kSteps.size() && !(excess <= 1); ++i) {
          if (i == estimates.size()) {
            estimates.push_back(copy_.differences(summaries_, feed, distances_[input], kSteps.at(i)));
          }
          excess = copy_.excess(slopes[place], estimates[i][order], scale, kSteps.at(i));
        }
        worst[order] = std::max(worst[order], excess);
        if (excess <= 1) continue;

        const bool has_nan = std::isnan(slopes[place] + estimates[0][order]);
        std::string cause = has_nan ? find_nan({summaries_[order], slopes_[place]}, feed, distances_[input]) : "";
        if (cause.empty()) cause = find_fault(order + 1, given);
        throw GradientError(fmt::format(
            "the derivative of order {} of {} with respect to {} is {:.9g} along a random direction, but finite "
            "differences give {:.9g}.\n  {}",
            order + 1, describe(copy_.find(target_)), describe(copy_.find(inputs_[input])), slopes[place],
            estimates[0][order], cause));
      }
    }
    return worst;
  }

 private:
  std::string find_nan(const std::vector<Fetch>& fetches, Feed feed, const Variable& distance) const {
    for (const double step : {0.0, kSteps[0], -kSteps[0]}) {
      feed[distance.name()] = Array::scalar(step);
      try {
        copy_.evaluate(fetches, feed, /*check_numerics=*/true);
      } catch (const Error& error) {
        return fmt::format("{} the feed, {}", step == 0 ? "At" : "Just beside", error.what());
      }
    }
    return {};
  }

  std::string find_fault(size_t order, const Feed& feed) const {
    GradientCheckOptions options = options_;
    options.order = static_cast<int>(order);
    const std::string fault = inspect::find_faulty_op(original_, target_, inputs_, feed, options);
    return fault.empty() ? "No one op is at fault. The feed may lie near a kink, or rounding errors may add up."
                         : fault;
  }

  const Program& original_;
  const Fetch& target_;
  const std::vector<Fetch>& inputs_;
  const GradientCheckOptions& options_;
  inspect::VariedCopy copy_;
  Variables distances_;
  std::vector<Fetch> summaries_;  // By order.
  std::vector<Fetch> slopes_;     // Of each summary, by each distance.
};

}  // namespace

std::vector<double> check_gradients(const Program& program, const Fetch& target, const std::vector<Fetch>& inputs,
                                    const Feed& feed, const GradientCheckOptions& options) {
  const ir::Site site("check_gradients", "", 0);
  if (options.order < 1) ir::refuse(fmt::format("the order must be at least 1, not {}", options.order));
  if (inputs.empty()) ir::refuse("the list of inputs is empty");
  return Check(program, target, inputs, options).run(feed);
}

}  // namespace refluent
