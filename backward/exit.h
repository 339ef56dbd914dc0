#pragma once

#include "backward/sweep.h"

namespace refluent::ir {

/// Carries cotangents out of one or more blocks: each as a value, and a scalar that says whether any of it arrived.
class Exit {
 public:
  Exit(const Sweep& sweep, Values sources)
      : sweep_(sweep), sources_(std::move(sources)), present_(sources_.size()), uncertain_(sources_.size()) {}

  Variables results(const Cotangents& cotangents) {
    Variables results;
    for (size_t i = 0; i < sources_.size(); ++i) {
      const Cotangent& cotangent = cotangents[i];
      present_[i] = present_[i] || cotangent.present();
      uncertain_[i] = uncertain_[i] || !cotangent.present() || cotangent.scalar_mask().valid();
      results.push_back(cotangent.settled_or_zeros(sweep_.variable(sources_[i])));
      results.push_back(cotangent.presence(sweep_.program()));
    }
    return results;
  }

  Contributions contributions(const Variables& outputs) const {
    Contributions contributions;
    for (size_t i = 0; i < sources_.size(); ++i) {
      if (!present_[i]) continue;
      contributions.emplace_back(sources_[i],
                                 Cotangent{outputs[2 * i], uncertain_[i] ? outputs[(2 * i) + 1] : Variable(), true});
    }
    return contributions;
  }

 private:
  const Sweep& sweep_;
  Values sources_;
  std::vector<bool> present_;
  std::vector<bool> uncertain_;
};

}  // namespace refluent::ir
