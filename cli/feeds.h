#pragma once

#include <string>
#include <vector>

#include "executor/executor.h"

namespace refluent::cli {

struct Feeds {
  Feed arrays;
  /// The files that they came from.
  std::vector<std::string> files;
};

/// Reads the values of --feed: "NAME=LITERAL", "NAME=FILE", or a lone file of named arrays, which feeds each input
/// that it names and that has no feed of its own.
Feeds read_feeds(const Program& program, const std::vector<std::string>& arguments);

}  // namespace refluent::cli
