#pragma once

#include <map>

#include "executor/scope.h"

namespace refluent::execution {

/// A copy of every value that the scope finds, as they all were at one moment, whatever other threads are running.
std::map<std::string, Array> contents_of(const Scope& scope);

}  // namespace refluent::execution
