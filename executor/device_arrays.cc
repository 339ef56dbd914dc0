#include "executor/device_arrays.h"

#include <utility>

#include "executor/scope_transaction.h"

namespace refluent::execution {
namespace {

thread_local const RunOptions* wanting = nullptr;

}  // namespace

ResultsOnDevice::ResultsOnDevice(const RunOptions& options) : outer_(std::exchange(wanting, &options)) {}

ResultsOnDevice::~ResultsOnDevice() { wanting = outer_; }

bool ResultsOnDevice::are_wanted(const RunOptions& options) { return wanting == &options; }

void set_on_device(const Scope& scope, const std::string& name, const Array& value) {
  kernels::Exchange& exchange = kernels::cuda_exchange();
  Stored own{.remote = exchange.copy_to_device(value), .memory = &exchange.memory()};
  ScopeTransaction(scope, true).set(name, std::move(own));
}

Array get_on_device(const Scope& scope, const std::string& name) {
  kernels::Exchange& exchange = kernels::cuda_exchange();
  {
    const ScopeTransaction reading(scope, false);
    if (const Array* value = reading.find(name, &exchange.memory())) return exchange.copy_to_device(*value);
  }
  // This names what is missing.
  return exchange.copy_to_device(scope.get(name));
}

}  // namespace refluent::execution
