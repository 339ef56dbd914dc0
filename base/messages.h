// The pieces that error messages are made of.
#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "base/error.h"
#include "base/source.h"

namespace refluent::ir {

template <typename... Arguments>
[[noreturn]] void fail(fmt::format_string<Arguments...> text, Arguments&&... arguments) {
  throw Error(fmt::format(text, std::forward<Arguments>(arguments)...));
}

/// The same, for the fault of a call.
template <typename... Arguments>
[[noreturn]] void fail_at(const std::shared_ptr<const Source>& call, fmt::format_string<Arguments...> text,
                          Arguments&&... arguments) {
  throw Error(ErrorKind::kInvalid, fmt::format(text, std::forward<Arguments>(arguments)...), call);
}

void warn(const std::string& message);

/// "model.py:12".
std::string place(const Source& source);
/// "tanh at model.py:12", or "the gradient of tanh at model.py:12".
std::string describe(const Source& source);
/// "'a', 'b' and 3 more".
std::string quoted_list(const std::vector<std::string>& names, size_t limit = 8);
/// " Did you mean 'loss'?", or nothing if there are no candidates.
std::string suggestion(const std::string& wrong, const std::vector<std::string>& candidates);

}  // namespace refluent::ir
