#pragma once

#include <string>
#include <utility>
#include <vector>

namespace refluent::training {

/// Metrics by name, in the order in which they are shown.
using Report = std::vector<std::pair<std::string, double>>;

}  // namespace refluent::training
