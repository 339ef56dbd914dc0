#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

namespace refluent {

namespace ir {
struct Source;
}  // namespace ir

enum class ErrorKind : uint8_t {
  kInvalid,   // An argument, a size or a file that does not fit.
  kGradient,  // Always a `GradientError`.
  kCheck,     // A condition of the program was false.
  kIndex,     // An index was out of range.
  kMemory,    // There was too little. The same call may succeed later.
};

/// Anything that Refluent refuses. `what` names the call at fault, if one is known, and then the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
  Error(ErrorKind kind, const std::string& message, std::shared_ptr<const ir::Source> source = nullptr);

  ErrorKind kind() const { return kind_; }
  /// The cause alone.
  const char* message() const { return what() + message_start_; }
  /// The call at fault, or null.
  const std::shared_ptr<const ir::Source>& source() const { return source_; }
  /// The same error, laid to a call unless it has one already.
  Error at(const std::shared_ptr<const ir::Source>& call) const { return {kind_, message(), source_ ? source_ : call}; }

 private:
  ErrorKind kind_ = ErrorKind::kInvalid;
  std::shared_ptr<const ir::Source> source_;
  size_t message_start_ = 0;
};

/// A gradient that does not exist, or would be wrong.
class GradientError : public Error {
 public:
  explicit GradientError(const std::string& message, std::shared_ptr<const ir::Source> source = nullptr)
      : Error(ErrorKind::kGradient, message, std::move(source)) {}
};

/// Receives the text of a warning. It may throw, to turn the warning into an error.
using WarningHandler = std::function<void(const std::string&)>;

/// Replaces the handler, which at first prints to standard error, and returns the old one.
WarningHandler set_warning_handler(WarningHandler handler);

}  // namespace refluent
