#include "graph/messages.h"

namespace refluent::ir {

std::string name_of(const Value* value) {
  return value->names.empty() ? fmt::format("%{}", value->id) : value->names.front();
}

std::string describe(const Value* value) {
  if (!value->names.empty() || value->op == nullptr) return "'" + name_of(value) + "'";
  return "the result of " + describe(*value->op->source);
}

}  // namespace refluent::ir
