// Runs and scopes whose arrays lie on the GPU. An executor of the device "cuda" takes such a feed as it is.
#pragma once

#include "executor/executor.h"
#include "kernels/exchange.h"

namespace refluent::execution {

/// While it lives, this thread's runs with these options may leave their results on the device.
class ResultsOnDevice {
 public:
  explicit ResultsOnDevice(const RunOptions& options);
  ResultsOnDevice(const ResultsOnDevice&) = delete;
  ResultsOnDevice& operator=(const ResultsOnDevice&) = delete;
  ~ResultsOnDevice();

  static bool are_wanted(const RunOptions& options);

 private:
  const RunOptions* outer_;
};

/// As `Scope::set` and `Scope::get`, with copies that are made on the GPU.
void set_on_device(const Scope& scope, const std::string& name, const Array& value);
Array get_on_device(const Scope& scope, const std::string& name);

}  // namespace refluent::execution
