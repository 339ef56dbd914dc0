#pragma once

#include <string>
#include <vector>

#include "executor/executor.h"
#include "interop/arrays/elements.h"

namespace refluent::cli {

struct Feeds {
  Feed arrays;
  /// The files that they came from.
  std::vector<std::string> files;
};

/// Reads the values of --feed: "NAME=LITERAL", "NAME=FILE", or a lone file of named arrays, which feeds each input
/// that it names and that has no feed of its own.
Feeds read_feeds(const Program& program, const std::vector<std::string>& arguments);

std::vector<std::string> input_names(const Program& program);

/// The same for any option and inputs, with the arrays left as their files hold them. It adds to `files`.
formats::StoredArrays open_arrays(std::string_view option, const std::vector<std::string>& inputs,
                                  const std::vector<std::string>& arguments, std::vector<std::string>& files);

}  // namespace refluent::cli
