#pragma once

#include <string>

#include "training/progress.h"
#include "training/report.h"

namespace refluent::training {

/// Is told how a job goes, in order to show it. This one shows nothing.
class Observer {
 public:
  Observer() = default;
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() = default;

  virtual void step(const Progress& /*progress*/, const Report& /*metrics*/, double /*rows_per_second*/) {}
  virtual void epoch(int64_t /*number*/, const Report& /*metrics*/, const Report& /*evaluated*/,
                     double /*rows_per_second*/) {}
  /// Any other news, such as that the job resumes.
  virtual void line(const std::string& /*text*/) {}
};

}  // namespace refluent::training
