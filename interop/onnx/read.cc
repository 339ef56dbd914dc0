#include <charconv>
#include <fstream>
#include <set>

#include "base/file.h"
#include "graph/messages.h"
#include "interop/arrays/elements.h"
#include "interop/onnx/model.h"
#include "interop/onnx/schema.pb.h"

namespace refluent::importers::onnx {
namespace {

namespace fs = std::filesystem;
namespace schema = onnx_schema;
using ir::fail;

constexpr int64_t kOldestOpset = 7;
constexpr int64_t kNewestOpset = 28;
constexpr int kFloat16 = 10;
constexpr int kBrainFloat16 = 16;
constexpr int kDeepest = 60;
constexpr size_t kMostOperations = 2'000'000;

bool is_default_domain(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

template <typename Opsets>
int64_t default_opset(const Opsets& opsets, int64_t fallback) {
  for (const schema::Opset& opset : opsets) {
    if (is_default_domain(opset.domain())) return opset.version();
  }
  return fallback;
}

uint64_t parse_count(const std::string& text) {
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || *end != '\0') fail("'{}' is not an offset or a length", text);
  return count;
}

/// A file that a model names. Links may lead only where the model's own does, as in a cache of downloads.
fs::path file_beside(const fs::path& model, const std::string& location) {
  const auto is_within = [](const fs::path& file, const fs::path& folder) {
    return std::ranges::mismatch(folder, file).in1 == folder.end();
  };
  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model).parent_path(), error);
  const fs::path named = (folder / location).lexically_normal();
  const fs::path file = fs::weakly_canonical(named, error);
  const bool beside_target = file.parent_path() == fs::canonical(model, error).parent_path();
  if (fs::path(location).is_absolute() || !is_within(named, folder) || !(is_within(file, folder) || beside_target)) {
    fail("its external data '{}' lies outside the model's folder", location);
  }
  if (!fs::is_regular_file(file, error)) fail("its external data '{}' is missing from the model's folder", location);
  return file;
}

std::string external_bytes(const schema::Tensor& tensor, const fs::path& model, uint64_t needed) {
  std::map<std::string, std::string> entries;
  for (const schema::Entry& entry : tensor.external()) entries[entry.key()] = entry.value();
  const fs::path file = file_beside(model, entries["location"]);
  const uint64_t offset = entries.contains("offset") ? parse_count(entries["offset"]) : 0;
  const uint64_t length = entries.contains("length") ? parse_count(entries["length"]) : needed;
  const uint64_t size = fs::file_size(file);
  if (offset > size || length > size - offset) fail("its external data '{}' is cut off", entries["location"]);
  std::string bytes(length, '\0');
  std::ifstream stream(file, std::ios::binary);
  if (!stream.seekg(offset).read(bytes.data(), length))
    fail("its external data '{}' is unreadable", entries["location"]);
  return bytes;
}

template <typename Numbers>
std::string_view bytes_in(const Numbers& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(*numbers.data())};
}

Array decode(const schema::Tensor& tensor, DType dtype, const fs::path& model) {
  formats::Encoding encoding = narrow_integer(tensor.element()).value_or(formats::encoding_of(dtype));
  if (const auto narrow = narrow_float(tensor.element())) encoding = formats::encoding_of(*narrow);
  const Shape shape(tensor.sizes().begin(), tensor.sizes().end());
  if (tensor.is_external() != 0) {
    return formats::decode(encoding, shape, external_bytes(tensor, model, element_count(shape) * encoding.width));
  }
  if (tensor.has_raw()) return formats::decode(encoding, shape, tensor.raw());
  if (dtype == DType::kInt64) return formats::decode(encoding, shape, bytes_in(tensor.int64s()));
  if (dtype == DType::kFloat64) return formats::decode(encoding, shape, bytes_in(tensor.doubles()));
  if (dtype == DType::kFloat32 && encoding.width == 4)
    return formats::decode(encoding, shape, bytes_in(tensor.floats()));
  std::string bytes;
  for (const int32_t number : tensor.int32s()) bytes += formats::to_little_endian(number, encoding.width);
  return formats::decode(encoding, shape, bytes);
}

/// Where nodes are being read: the model's own graphs, or one call of a function.
struct Context {
  std::string rename(const std::string& name) const {
    const auto found = arguments.find(name);
    return found != arguments.end() ? found->second : name.empty() ? name : prefix + name;
  }

  int64_t opset = 0;
  std::string prefix = {};
  std::map<std::string, std::string> arguments = {};
  /// Each attribute of the call, with the context in which it was written.
  std::map<std::string, std::pair<const schema::Attribute*, const Context*>> attributes = {};
};

class Reader {
 public:
  Reader(const schema::Model& model, fs::path path)
      : path_(std::move(path)), is_from_pytorch_(model.producer_name() == "pytorch") {
    for (const schema::Function& function : model.functions()) {
      functions_[function.domain() + '\n' + function.name() + '\n' + function.overload()] = &function;
    }
  }

  Graph read(const schema::Graph& from, const Context& context, int depth) {
    Graph graph;
    std::set<std::string> initialized;
    for (const schema::Tensor& tensor : from.initializers()) {
      initialized.insert(tensor.name());
      graph.tensors.push_back({context.rename(tensor.name()), array_of(tensor), true, identity_of(&tensor),
                               tensor.element(), is_from_pytorch_});
    }
    // Their names are not read, so they count as an output, which is always in use.
    for (int i = 0; i < from.sparse_initializers_size(); ++i)
      graph.outputs.push_back({.foreign_kind = "sparse tensor"});
    for (const schema::Declaration& input : from.inputs()) {
      if (!initialized.contains(input.name())) graph.inputs.push_back(declared(input, context));
    }
    for (const schema::Declaration& output : from.outputs()) graph.outputs.push_back(declared(output, context));
    size_t place = 0;
    for (const schema::Node& node : from.nodes()) add(node, place++, context, depth, graph);
    return graph;
  }

 private:
  size_t identity_of(const void* message) { return identities_.emplace(message, identities_.size()).first->second; }

  Array array_of(const schema::Tensor& tensor) {
    const std::optional<DType> dtype = element_type(tensor.element());
    try {
      return dtype ? decode(tensor, *dtype, path_) : Array();
    } catch (const Error& error) {
      fail("the tensor '{}': {}", tensor.name(), error.what());
    }
  }

  Declaration declared(const schema::Declaration& from, const Context& context) {
    Declaration declaration{context.rename(from.name())};
    const schema::Type& type = from.type();
    if (type.has_sequence()) declaration.foreign_kind = "sequence";
    if (type.has_map()) declaration.foreign_kind = "map";
    if (type.has_sparse()) declaration.foreign_kind = "sparse tensor";
    if (type.has_maybe()) declaration.foreign_kind = "optional";
    declaration.element = type.tensor().element();
    declaration.dtype = element_type(declaration.element);
    if (!type.tensor().has_shape()) return declaration;
    Shape& shape = declaration.shape.emplace();
    for (const schema::Axis& axis : type.tensor().shape().axes()) {
      shape.push_back(axis.has_size() ? std::max(axis.size(), kUnknown) : kUnknown);
    }
    return declaration;
  }

  Attribute value_of(const schema::Attribute& from) {
    Attribute value{{from.integers().begin(), from.integers().end()},
                    {from.reals().begin(), from.reals().end()},
                    {from.texts().begin(), from.texts().end()}};
    // Some writers leave out a zero, and then only the kind tells what it was.
    if (from.has_real() || from.kind() == 1) value.reals = {from.real()};
    if (from.has_integer() || from.kind() == 2) value.integers = {from.integer()};
    if (from.has_text() || from.kind() == 3) value.texts = {from.text()};
    if (from.has_tensor()) value.array = array_of(from.tensor());
    return value;
  }

  static std::pair<const schema::Attribute*, const Context*> resolve(const schema::Attribute& attribute,
                                                                     const Context& context) {
    if (attribute.reference().empty()) return {&attribute, &context};
    const auto found = context.attributes.find(attribute.reference());
    if (found == context.attributes.end()) return {};
    return found->second;
  }

  void add(const schema::Node& node, size_t place, const Context& context, int depth, Graph& graph) {
    if (depth > kDeepest) fail("its graphs and functions nest more than {} deep, or a function calls itself", kDeepest);
    if (++operations_ > kMostOperations) fail("it has more than {} nodes, with its functions inlined", kMostOperations);
    const auto function = functions_.find(node.domain() + '\n' + node.type() + '\n' + node.overload());
    if (function != functions_.end()) return call(node, place, *function->second, context, depth, graph);

    const bool is_standard = is_default_domain(node.domain());
    Operation op{is_standard ? node.type() : node.domain() + "." + node.type(), node.name()};
    op.opset = context.opset;
    op.is_from_pytorch = is_from_pytorch_;
    op.place = place;
    if (is_standard && (op.opset < kOldestOpset || op.opset > kNewestOpset)) {
      op.faults.push_back(fmt::format("opset {}, which is not among {} to {}", op.opset, kOldestOpset, kNewestOpset));
    }
    for (const std::string& name : node.inputs()) op.inputs.push_back(context.rename(name));
    for (const std::string& name : node.outputs()) op.outputs.push_back(context.rename(name));
    const void* origin = &node;
    int64_t element = 0;
    for (const schema::Attribute& attribute : node.attributes()) {
      const auto [given, written_in] = resolve(attribute, context);
      if (given == nullptr) continue;
      origin = given;
      if (given->has_tensor()) element = given->tensor().element();
      op.attributes.entries[attribute.name()] = value_of(*given);
      if (given->has_graph())
        op.graphs[attribute.name()] = std::make_shared<Graph>(read(given->graph(), *written_in, depth + 1));
    }
    const bool is_tensor = op.type == "Constant" && op.outputs.size() == 1 && op.attributes.entries.size() == 1;
    if (is_tensor && element != 0 && op.attributes.has("value")) {
      graph.tensors.push_back(
          {op.outputs[0], op.attributes.array("value"), false, identity_of(origin), element, is_from_pytorch_});
    } else {
      if (element != 0 && (!element_type(element) || narrow_integer(element)))
        op.faults.push_back("the type " + element_name(element));
      graph.operations.push_back(std::move(op));
    }
  }

  void call(const schema::Node& node, size_t place, const schema::Function& function, const Context& context, int depth,
            Graph& graph) {
    if (node.inputs_size() > function.inputs_size() || node.outputs_size() > function.outputs_size()) {
      fail("a call of the function '{}' has too many inputs or outputs", function.name());
    }
    Names faults;
    Context inner{default_opset(function.opsets(), context.opset), fmt::format("{}#{}/", function.name(), ++calls_)};
    for (int i = 0; i < function.inputs_size(); ++i) {
      inner.arguments[function.inputs(i)] = i < node.inputs_size() ? context.rename(node.inputs(i)) : "";
    }
    for (const schema::Attribute& attribute : function.defaults())
      inner.attributes[attribute.name()] = {&attribute, &inner};
    for (const schema::Attribute& attribute : node.attributes()) {
      if (!inner.attributes.contains(attribute.name()) &&
          std::ranges::count(function.attribute_names(), attribute.name()) == 0) {
        faults.push_back(fmt::format("{} with the attribute {}", function.name(), attribute.name()));
      }
      if (const auto given = resolve(attribute, context); given.first != nullptr)
        inner.attributes[attribute.name()] = given;
    }
    for (const schema::Node& step : function.nodes()) add(step, place, inner, depth + 1, graph);
    for (int i = 0; i < node.outputs_size(); ++i) {
      graph.operations.push_back({.type = "Identity",
                                  .label = node.name(),
                                  .inputs = {inner.rename(function.outputs(i))},
                                  .outputs = {context.rename(node.outputs(i))},
                                  .opset = inner.opset,
                                  .place = place,
                                  .faults = faults});
    }
  }

  fs::path path_;
  bool is_from_pytorch_;
  std::map<std::string, const schema::Function*> functions_;
  std::map<const void*, size_t> identities_;
  size_t operations_ = 0;
  size_t calls_ = 0;
};

}  // namespace

std::optional<DType> narrow_float(int64_t number) {
  if (number == kFloat16) return DType::kFloat16;
  return number == kBrainFloat16 ? std::optional(DType::kBFloat16) : std::nullopt;
}

std::optional<DType> element_type(int64_t number) {
  if (number == 1 || narrow_float(number)) return DType::kFloat32;
  if (number == 6 || narrow_integer(number)) return DType::kInt32;
  if (number == 7) return DType::kInt64;
  if (number == 9) return DType::kBool;
  if (number == 11) return DType::kFloat64;
  return std::nullopt;
}

std::optional<formats::Encoding> narrow_integer(int64_t number) {
  using Kind = formats::Encoding::Kind;
  if (number < 2 || number > 5) return std::nullopt;
  return formats::Encoding{number % 2 == 0 ? Kind::kUnsigned : Kind::kSigned, number < 4 ? 1U : 2U};
}

std::string element_name(int64_t number) {
  const std::vector<std::string_view> names = pieces(
      "undefined float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 complex64 "
      "complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 "
      "uint2 int2",
      ' ');
  return number >= 0 && number < std::ssize(names) ? std::string(names[number]) : fmt::format("number {}", number);
}

Graph read_model(const fs::path& path) {
  Graph graph;
  ir::read_file(path, [&](std::string_view bytes) {
    if (bytes.starts_with("version https://git-lfs")) fail("it is a Git LFS pointer. Fetch it with `git lfs pull`.");
    if (bytes.size() > INT32_MAX) {
      fail("it has {} bytes, and the limit for a model is 2 GiB. Save its weights as external data.", bytes.size());
    }
    schema::Model model;
    if (!model.ParseFromString(bytes) || !model.has_graph() || model.opsets().empty()) {
      fail("it is not an ONNX model, or it is damaged or cut off");
    }
    graph = Reader(model, path).read(model.graph(), {default_opset(model.opsets(), 0)}, 0);
  });
  return graph;
}

}  // namespace refluent::importers::onnx
