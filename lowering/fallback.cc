#include "lowering/fallback.h"

#include <mutex>
#include <set>

#include "base/messages.h"

namespace refluent::execution {

void warn_of_fallback(const std::string& reason, const ir::Source* call) {
  static std::mutex mutex;
  static std::set<std::string> heard;
  if (const std::scoped_lock lock(mutex); !heard.insert(reason).second) return;
  ir::warn(call != nullptr
               ? fmt::format("{} will be slow: {}. A profile marks each such kernel.", describe(*call), reason)
               : fmt::format("a run will be slow: {}", reason));
}

}  // namespace refluent::execution
