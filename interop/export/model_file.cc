#include "interop/export/model_file.h"

#include <array>
#include <limits>

#include "base/file.h"
#include "base/messages.h"
#include "interop/onnx/schema.pb.h"

namespace refluent::exporters {
namespace {

namespace schema = onnx_schema;

// The oldest that has our opset.
constexpr int64_t kIrVersion = 8;
constexpr size_t kMostBytesInside = size_t{1} << 30U;
// Shape inference reads small tensors, and only from the model itself.
constexpr size_t kLeastBytesOutside = 1024;
// A runtime can map a tensor that starts on a page.
constexpr size_t kPageBytes = 4096;
constexpr std::array<char, kPageBytes> kPadding{};

// ONNX's numbers for the alternatives of `Attribute`, in their order.
constexpr std::array<int32_t, std::variant_size_v<Attribute>> kAttributeKinds = {2, 1, 7, 3, 4, 5};

std::string_view bytes_of(const Array& array) {
  return {reinterpret_cast<const char*>(array.bytes()), array.byte_size()};
}

class Encoder {
 public:
  /// With no name for a file of data, every tensor is in the model.
  explicit Encoder(std::string data_file) : data_file_(std::move(data_file)) {}

  const std::vector<std::string_view>& data() const { return data_; }

  void encode(const Graph& graph, schema::Graph& message, bool is_outermost = false) {
    message.set_name(graph.name);
    for (const Declaration& input : graph.inputs) encode(input, *message.add_inputs(), is_outermost);
    for (const Declaration& output : graph.outputs) encode(output, *message.add_outputs(), false);
    for (const auto& [name, array] : graph.initializers) {
      schema::Tensor& tensor = *message.add_initializers();
      tensor.set_name(name);
      encode(array, tensor, !data_file_.empty() && array.byte_size() >= kLeastBytesOutside);
    }
    for (const Node& node : graph.nodes) encode(node, *message.add_nodes());
  }

 private:
  static void encode(const Declaration& declaration, schema::Declaration& message, bool names_sizes) {
    message.set_name(declaration.name);
    schema::TensorType& type = *message.mutable_type()->mutable_tensor();
    type.set_element(element_number(declaration.type.dtype));
    schema::Shape& shape = *type.mutable_shape();
    for (const int64_t size : declaration.type.shape) {
      schema::Axis& axis = *shape.add_axes();
      if (size != kUnknown) {
        axis.set_size(size);
      } else if (names_sizes) {
        axis.set_name(fmt::format("{}_{}", declaration.name, shape.axes_size() - 1));
      }
    }
  }

  void encode(const Array& array, schema::Tensor& message, bool is_external) {
    message.set_element(element_number(array.dtype()));
    message.mutable_sizes()->Add(array.shape().begin(), array.shape().end());
    if (!is_external) return message.set_raw(bytes_of(array));
    const size_t padding = (kPageBytes - (data_bytes_ % kPageBytes)) % kPageBytes;
    const auto note = [&](const char* key, const std::string& value) {
      schema::Entry& entry = *message.add_external();
      entry.set_key(key);
      entry.set_value(value);
    };
    message.set_is_external(1);
    note("location", data_file_);
    note("offset", std::to_string(data_bytes_ + padding));
    note("length", std::to_string(array.byte_size()));
    data_.insert(data_.end(), {{kPadding.data(), padding}, bytes_of(array)});
    data_bytes_ += padding + array.byte_size();
  }

  void encode(const Node& node, schema::Node& message) {
    message.set_type(node.type);
    if (!node.name.empty()) message.set_name(node.name);
    for (const std::string& input : node.inputs) message.add_inputs(input);
    for (const std::string& output : node.outputs) message.add_outputs(output);
    for (const auto& [name, value] : node.attributes) {
      schema::Attribute& attribute = *message.add_attributes();
      attribute.set_name(name);
      attribute.set_kind(kAttributeKinds.at(value.index()));
      std::visit([&](const auto& alternative) { set(attribute, alternative); }, value);
    }
  }

  static void set(schema::Attribute& message, int64_t integer) { message.set_integer(integer); }
  static void set(schema::Attribute& message, float real) { message.set_real(real); }
  static void set(schema::Attribute& message, const std::string& text) { message.set_text(text); }
  static void set(schema::Attribute& message, const ir::Integers& integers) {
    message.mutable_integers()->Add(integers.begin(), integers.end());
  }
  void set(schema::Attribute& message, const Array& array) { encode(array, *message.mutable_tensor(), false); }
  void set(schema::Attribute& message, const std::shared_ptr<Graph>& graph) {
    encode(*graph, *message.mutable_graph());
  }

  std::string data_file_;
  std::vector<std::string_view> data_;
  size_t data_bytes_ = 0;
};

}  // namespace

void write_model(const Graph& graph, const std::filesystem::path& path, std::optional<bool> external_data) {
  size_t bytes = 0;
  for (const auto& [name, array] : graph.initializers) bytes += array.byte_size();
  const std::filesystem::path data_path = path.string() + ".data";
  Encoder encoder(external_data.value_or(bytes > kMostBytesInside) ? data_path.filename().string() : "");

  schema::Model model;
  model.set_ir_version(kIrVersion);
  model.set_producer_name("refluent");
  schema::Opset& opset = *model.add_opsets();
  opset.set_domain("");
  opset.set_version(kOpset);
  encoder.encode(graph, *model.mutable_graph(), /*is_outermost=*/true);
  if (const size_t size = model.ByteSizeLong(); size > std::numeric_limits<int>::max()) {
    ir::fail_to_write(path, fmt::format("it needs {} bytes, and the limit is 2 GiB. Use external data.", size));
  }
  // An older model here would be left with weights that are not its own, if only those could be replaced.
  const std::string encoded = model.SerializeAsString();
  ir::require_writable(path);
  if (!encoder.data().empty()) ir::write_file(data_path, encoder.data());
  ir::write_file(path, {encoded});
}

}  // namespace refluent::exporters
