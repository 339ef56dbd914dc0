#pragma once

#include "backward/sweep.h"

namespace refluent::ir {

/// Carries cotangents out of one or more blocks: each as a value, a scalar mask and a mask of elements. Which masks
/// matter is known only once every block is built, and the planner drops the others.
class Exit {
 public:
  Exit(const Sweep& sweep, const Values& sources) : sweep_(sweep) {
    for (Value* source : sources) leaving_.push_back({source});
  }

  Variables results(const Cotangents& cotangents) {
    Variables results;
    for (size_t i = 0; i < leaving_.size(); ++i) {
      const Cotangent& cotangent = cotangents[i];
      Leaving& leaving = leaving_[i];
      leaving.present |= cotangent.present();
      leaving.uncertain |= !cotangent.present() || cotangent.scalar_mask().valid();
      leaving.masks_elements |= cotangent.masks_elements();
      const Variable source = sweep_.variable(leaving.source);
      results.insert(results.end(), {cotangent.settled_or_zeros(source), cotangent.presence(sweep_.program()),
                                     cotangent.whole_mask(source)});
    }
    return results;
  }

  Contributions contributions(const Variables& outputs) const {
    Contributions contributions;
    auto output = outputs.begin();
    for (const Leaving& leaving : leaving_) {
      const Cotangent cotangent = already_masked(output[0], leaving.uncertain ? output[1] : Variable(),
                                                 leaving.masks_elements ? output[2] : Variable());
      if (leaving.present) contributions.emplace_back(leaving.source, cotangent);
      output += 3;
    }
    return contributions;
  }

 private:
  struct Leaving {
    Value* source;
    bool present = false;
    bool uncertain = false;
    bool masks_elements = false;
  };

  const Sweep& sweep_;
  std::vector<Leaving> leaving_;
};

}  // namespace refluent::ir
