#pragma once

#include <functional>
#include <stdexcept>
#include <string>

namespace refluent {

/// Anything that Refluent refuses. The message names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A gradient that does not exist, or would be wrong.
class GradientError : public Error {
 public:
  using Error::Error;
};

/// Receives the text of a warning. It may throw, to turn the warning into an error.
using WarningHandler = std::function<void(const std::string&)>;

/// Replaces the handler, which at first prints to standard error, and returns the old one.
WarningHandler set_warning_handler(WarningHandler handler);

}  // namespace refluent
