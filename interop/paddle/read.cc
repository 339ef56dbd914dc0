#include "base/file.h"
#include "graph/messages.h"
#include "interop/arrays/elements.h"
#include "interop/paddle/model.h"
#include "interop/paddle/schema.pb.h"

namespace refluent::importers::paddle {
namespace {

namespace fs = std::filesystem;
namespace schema = paddle_schema;
using ir::fail;

constexpr int kFloat16 = 4;
constexpr int kBrainFloat16 = 22;
constexpr int kTensorKind = 7;
constexpr int kArrayKind = 13;

bool is_file(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

template <typename Messages>
Slots slots_of(const Messages& messages) {
  Slots slots;
  for (const schema::Slot& slot : messages) {
    if (!slot.variables().empty()) slots[slot.name()] = {slot.variables().begin(), slot.variables().end()};
  }
  return slots;
}

Attribute value_of(const schema::Attribute& from) {
  Attribute value;
  for (const auto* list :
       {&from.int32(), &from.int32s(), &from.flag(), &from.flags(), &from.block(), &from.int64(), &from.int64s()}) {
    value.integers.insert(value.integers.end(), list->begin(), list->end());
  }
  for (const auto* list : {&from.float32(), &from.float32s()})
    value.reals.insert(value.reals.end(), list->begin(), list->end());
  for (const auto* list : {&from.float64(), &from.float64s()})
    value.reals.insert(value.reals.end(), list->begin(), list->end());
  for (const auto* list : {&from.text(), &from.texts()})
    value.texts.insert(value.texts.end(), list->begin(), list->end());
  for (const auto* list : {&from.scalar(), &from.scalars()}) {
    for (const schema::Scalar& scalar : *list) {
      if (scalar.has_real()) value.reals.push_back(scalar.real());
      if (scalar.has_flag() || scalar.has_integer()) value.integers.push_back(scalar.flag() | scalar.integer());
    }
  }
  return value;
}

Block block_of(const schema::Block& from, Unsupported& unsupported) {
  Block block;
  for (const schema::Variable& variable : from.variables()) {
    Declaration& declaration = block.variables[variable.name()];
    declaration.is_array = variable.type().kind() == kArrayKind;
    if (variable.type().kind() != kTensorKind) continue;
    const schema::Tensor& tensor = variable.type().dense().tensor();
    declaration.dtype = element_type(tensor.element());
    declaration.narrow = narrow_float(tensor.element());
    for (const int64_t size : tensor.sizes()) declaration.shape.push_back(std::max(size, kUnknown));
    declaration.is_parameter = variable.persistable();
    if (declaration.is_parameter && !declaration.dtype) unsupported.add("the type " + element_name(tensor.element()));
  }
  for (const schema::Op& message : from.ops()) {
    Operation& op =
        block.operations.emplace_back(message.type(), slots_of(message.inputs()), slots_of(message.outputs()));
    for (const schema::Attribute& attribute : message.attributes()) {
      if (attribute.variable_size() + attribute.variables_size() > 0) {
        unsupported.add(fmt::format("{} with a variable as the attribute {}", op.type, attribute.name()));
      }
      op.attributes.entries[attribute.name()] = value_of(attribute);
    }
    if (op.type != "feed") continue;
    for (const schema::Variable& variable : from.variables()) {
      const int element = variable.type().dense().tensor().element();
      if (op.outputs["Out"] == Names{variable.name()} && !element_type(element))
        unsupported.add("the type " + element_name(element));
    }
  }
  return block;
}

std::string_view take(std::string_view& bytes, uint64_t count) {
  if (count > bytes.size()) fail("it is cut off, or does not belong to this program");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

uint64_t take_number(std::string_view& bytes, size_t width) { return formats::little_endian(take(bytes, width)); }

Array take_tensor(std::string_view& bytes, const std::string& name, const Declaration& declared) {
  if (take_number(bytes, 4) != 0) fail("it does not hold Paddle's saved tensors");
  for (uint64_t levels = take_number(bytes, 8); levels > 0; --levels) take(bytes, take_number(bytes, 8));
  schema::Tensor tensor;
  if (take_number(bytes, 4) != 0 || !tensor.ParseFromString(take(bytes, take_number(bytes, 4))))
    fail("'{}' is damaged", name);
  const Shape shape(tensor.sizes().begin(), tensor.sizes().end());
  if (shape != declared.shape || element_type(tensor.element()) != declared.dtype) {
    fail("it has {} {} for '{}', which the program declares as {} {}", element_name(tensor.element()), to_string(shape),
         name, to_string(*declared.dtype), to_string(declared.shape));
  }
  formats::Encoding encoding = formats::encoding_of(*declared.dtype);
  if (const auto narrow = narrow_float(tensor.element())) encoding = formats::encoding_of(*narrow);
  return formats::decode(encoding, shape, take(bytes, element_count(shape) * encoding.width));
}

}  // namespace

std::optional<DType> narrow_float(int64_t number) {
  if (number == kFloat16) return DType::kFloat16;
  return number == kBrainFloat16 ? std::optional(DType::kBFloat16) : std::nullopt;
}

std::optional<DType> element_type(int64_t number) {
  if (number == 0) return DType::kBool;
  if (number == 2) return DType::kInt32;
  if (number == 3) return DType::kInt64;
  if (number == 5 || narrow_float(number)) return DType::kFloat32;
  if (number == 6) return DType::kFloat64;
  return std::nullopt;
}

std::string element_name(int64_t number) {
  static const std::map<int64_t, const char*> kNames = {
      {1, "int16"}, {20, "uint8"}, {21, "int8"}, {23, "complex64"}, {24, "complex128"}};
  if (const std::optional<DType> dtype = element_type(number)) return to_string(*dtype);
  return kNames.contains(number) ? kNames.at(number) : fmt::format("number {}", number);
}

fs::path find_program(const fs::path& path) {
  std::error_code error;
  if (!fs::is_directory(path, error)) {  // Paddle itself takes the files' common prefix.
    for (const char* extension : {".pdmodel", ".json"}) {
      if (!is_file(path) && is_file(path.string() + extension)) return path.string() + extension;
    }
    return path;
  }
  Names programs;
  Names json_programs;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, error)) {
    const fs::path& file = entry.path();
    const std::string name = file.filename().string();
    if (file.extension() == ".pdmodel" || name == "__model__" || (name == "model" && is_file(file)))
      programs.push_back(name);
    if (file.extension() == ".json" && is_file(fs::path(file).replace_extension(".pdiparams")))
      json_programs.push_back(name);
    if (name == "inference.json" || name == "model.json") json_programs.push_back(name);
  }
  if (programs.empty() && !json_programs.empty()) return path / json_programs[0];
  if (programs.empty())
    fail("'{}' holds no Paddle model: it has neither a .pdmodel nor a __model__ file", path.string());
  std::ranges::sort(programs);
  if (programs.size() > 1) fail("'{}' holds several models, so name one: {}", path.string(), ir::quoted_list(programs));
  return path / programs[0];
}

std::vector<Block> read_program(const fs::path& file, Unsupported& unsupported) {
  std::vector<Block> blocks;
  ir::read_file(file, [&](std::string_view bytes) {
    if (bytes.starts_with("version https://git-lfs")) fail("it is a Git LFS pointer. Fetch it with `git lfs pull`.");
    if (bytes.size() > INT32_MAX) fail("it has {} bytes, and the limit for a program is 2 GiB", bytes.size());
    if (bytes.starts_with('{') && bytes.find("\"pir\"") != std::string_view::npos) {
      fail(
          "it is a JSON program of Paddle 3. Convert it to ONNX: paddle2onnx --model_dir FOLDER --model_filename "
          "NAME.json --params_filename NAME.pdiparams --save_file model.onnx");
    }
    schema::Program program;
    if (!program.ParseFromString(bytes) || program.blocks().empty()) {
      fail("it is not a Paddle program, or it is damaged or cut off");
    }
    for (const schema::Block& block : program.blocks()) blocks.push_back(block_of(block, unsupported));
  });
  return blocks;
}

std::map<std::string, Array> read_parameters(const fs::path& file, const Block& root) {
  Names names;  // Sorted bytewise, as a combined file is.
  for (const auto& [name, declaration] : root.variables) {
    if (declaration.is_parameter) names.push_back(name);
  }
  std::map<std::string, Array> arrays;
  const auto read = [&](const fs::path& path, const Names& wanted) {
    ir::read_file(path, [&](std::string_view bytes) {
      for (const std::string& name : wanted) arrays[name] = take_tensor(bytes, name, root.variables.at(name));
      if (!bytes.empty()) fail("it holds more than the program's parameters");
    });
  };
  const fs::path folder = file.parent_path();
  for (const fs::path& combined :
       {fs::path(file).replace_extension(".pdiparams"), folder / "__params__", folder / "params"}) {
    if (!is_file(combined)) continue;
    read(combined, names);
    return arrays;
  }
  if (std::ranges::none_of(names, [&](const std::string& name) { return is_file(folder / name); })) return arrays;
  for (const std::string& name : names) {
    const fs::path relative(name);
    if (relative.is_absolute() || std::ranges::count(relative, fs::path("..")) > 0) {
      fail("the parameter '{}' would be read from outside the model's folder", name);
    }
    read(folder / relative, {name});
  }
  return arrays;
}

}  // namespace refluent::importers::paddle
