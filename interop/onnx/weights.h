// An ONNX file does not say which of its tensors were trained. This infers it from how each is used.
#pragma once

#include <set>

#include "interop/onnx/model.h"

namespace refluent::importers::onnx {

enum class Role : uint8_t { kConstant, kWeight, kFrozen };

class Roles {
 public:
  explicit Roles(const Graph& graph) { survey(graph); }

  Role of(const Tensor& tensor) const;

 private:
  /// From the weakest evidence to the strongest. A setting decides only sizes, bounds and the like.
  enum class Use : uint8_t { kSetting, kData, kWeight, kStatistic };

  void survey(const Graph& graph);
  Role by_use(const Tensor& tensor) const;
  Use use_of(const std::string& name) const;
  void note(const std::string& name, Use use) { uses_[name] = std::max(use, use_of(name)); }

  std::map<std::string, Use> uses_;
  /// Those with any use as a setting, which must stay constant.
  std::set<std::string> settings_;
};

}  // namespace refluent::importers::onnx
