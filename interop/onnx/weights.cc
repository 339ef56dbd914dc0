#include "interop/onnx/weights.h"

#include <cmath>

namespace refluent::importers::onnx {
namespace {

constexpr std::string_view kAllSettings = "Shape Size ConstantOfShape Range EyeLike OneHot";
constexpr std::string_view kSettingsAfterFirst =
    "Reshape Expand Resize Upsample Slice Pad Tile Clip Pow Dropout CastLike Split TopK Gather Squeeze Unsqueeze";
// Not InstanceNormalization, whose weights are constant ones and zeros where it stands for a group norm.
constexpr std::string_view kWeightsAfterFirst =
    "Conv ConvTranspose Gemm MatMul PRelu BatchNormalization LayerNormalization "
    "CausalConvWithState GroupNormalization RMSNormalization LSTM GRU RNN";
constexpr std::string_view kRearrangements = "Identity Cast Reshape Transpose Squeeze Unsqueeze";

bool is_named_as_weight(const std::string& name) {
  return name.ends_with("weight") || name.ends_with("bias") || name.ends_with(".w_0") || name.ends_with(".b_0");
}

// What PyTorch's exporters call a tensor that is neither a parameter nor a buffer of the module.
bool is_named_by_exporter(const std::string& name) {
  const std::string stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  return name.starts_with("onnx::") || name.starts_with('/') || stem == "val_" || stem == "lifted_tensor_";
}

bool holds_mask_values(const Array& array) {
  constexpr double kBeyondAnyWeight = 1e30;
  return dispatch(array.dtype(), [&]<typename T>(T) {
    return std::ranges::any_of(array.values<T>(),
                               [](T number) { return std::abs(static_cast<double>(number)) > kBeyondAnyWeight; });
  });
}

bool has_only_whole_numbers(const Array& array) {
  return dispatch(array.dtype(), [&]<typename T>(T) {
    return std::ranges::none_of(array.values<T>(), [](T number) { return std::floor(number) < number; });
  });
}

}  // namespace

Roles::Use Roles::use_of(const std::string& name) const {
  const auto found = uses_.find(name);
  return found == uses_.end() ? Use::kSetting : found->second;
}

void Roles::survey(const Graph& graph) {
  std::set<std::string> lacking_bias;
  for (const Operation& op : graph.operations) {
    if (op.inputs.size() == 2 && is_listed(op.type, "MatMul Gemm Conv ConvTranspose")) {
      lacking_bias.insert(op.outputs.begin(), op.outputs.end());
    }
  }
  for (const Declaration& output : graph.outputs) note(output.name, Use::kData);
  for (auto op = graph.operations.rbegin(); op != graph.operations.rend(); ++op) {
    for (const auto& entry : op->graphs) survey(*entry.second);
    Use result = Use::kSetting;
    for (const std::string& output : op->outputs) result = std::max(result, use_of(output));
    if (is_listed(op->type, kAllSettings)) continue;
    for (size_t i = 0; i < op->inputs.size(); ++i) {
      if (i > 0 && is_listed(op->type, kSettingsAfterFirst)) {
        settings_.insert(op->inputs[i]);
        continue;
      }
      const bool is_state = i >= 4 && i <= 6 && is_listed(op->type, "LSTM GRU RNN");
      const bool is_bias = op->type == "Add" && op->inputs.size() == 2 && lacking_bias.contains(op->inputs[1 - i]);
      Use use = is_listed(op->type, kRearrangements) ? result : std::min(result, Use::kData);
      if (is_bias || (i > 0 && !is_state && is_listed(op->type, kWeightsAfterFirst))) use = Use::kWeight;
      if (i == 3 && op->type == "CausalConvWithState") use = Use::kData;
      if (i >= 3 && op->type == "BatchNormalization") use = Use::kStatistic;
      if (use == Use::kSetting) settings_.insert(op->inputs[i]);
      note(op->inputs[i], use);
    }
  }
}

Role Roles::of(const Tensor& tensor) const {
  const Role role = by_use(tensor);
  if (role != Role::kWeight) return role;
  // PyTorch writes each parameter as an initializer, and keeps its name unless it folds a layer's weight.
  const bool is_computed = is_named_by_exporter(tensor.name) && use_of(tensor.name) != Use::kWeight;
  const bool is_constant = tensor.is_from_pytorch && (!tensor.is_initializer || is_computed);
  return is_constant || holds_mask_values(tensor.array) ? Role::kFrozen : Role::kWeight;
}

Role Roles::by_use(const Tensor& tensor) const {
  const Use use = use_of(tensor.name);
  const Array& array = tensor.array;
  if (!is_float(array.dtype()) || array.size() == 0 || use == Use::kSetting) return Role::kConstant;
  if (use == Use::kStatistic) return Role::kFrozen;
  if (is_named_as_weight(tensor.name) || (use == Use::kWeight && array.rank() > 0)) return Role::kWeight;
  // A lone number may be an epsilon or a trained temperature. As a frozen parameter, it is the user's to decide.
  if (array.size() == 1)
    return tensor.is_initializer && !settings_.contains(tensor.name) ? Role::kFrozen : Role::kConstant;
  // A node's whole numbers and infinities are masks and grids.
  return tensor.is_initializer || !has_only_whole_numbers(array) ? Role::kWeight : Role::kConstant;
}

}  // namespace refluent::importers::onnx
