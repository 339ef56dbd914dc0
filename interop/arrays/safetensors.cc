#include "interop/arrays/safetensors.h"

#include <array>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "base/array.h"
#include "base/checksum.h"
#include "base/file.h"
#include "base/messages.h"

namespace refluent::formats {
namespace {

using ir::fail;
using Json = nlohmann::json;
using Kind = Encoding::Kind;

constexpr size_t kLengthBytes = 8;
constexpr size_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr int kMaxHeaderDepth = 4;
constexpr std::string_view kMetadata = "__metadata__";

struct TypeName {
  std::string_view name;
  Encoding encoding;
};

constexpr auto kTypeNames = std::to_array<TypeName>({
    {"BOOL", {Kind::kBool, 1}},
    {"I8", {Kind::kSigned, 1}},
    {"I16", {Kind::kSigned, 2}},
    {"I32", {Kind::kSigned, 4}},
    {"I64", {Kind::kSigned, 8}},
    {"U8", {Kind::kUnsigned, 1}},
    {"U16", {Kind::kUnsigned, 2}},
    {"U32", {Kind::kUnsigned, 4}},
    {"U64", {Kind::kUnsigned, 8}},
    {"BF16", {Kind::kBrainFloat, 2}},
    {"F16", {Kind::kFloat, 2}},
    {"F32", {Kind::kFloat, 4}},
    {"F64", {Kind::kFloat, 8}},
});

struct Entry {
  std::string name;
  std::optional<Encoding> encoding;  // None for a type that we lack.
  Shape shape;
  size_t begin = 0;
  size_t end = 0;
};

Json parse_header(std::string_view text) {
  std::set<std::string> names;
  const auto inspect = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > kMaxHeaderDepth) fail("its header is nested too deeply");
    if (depth == 1 && event == Json::parse_event_t::key && !names.insert(parsed.get<std::string>()).second) {
      fail("it has two arrays named '{}'", parsed.get<std::string>());
    }
    return true;
  };
  Json header = Json::parse(text.begin(), text.end(), inspect, /*allow_exceptions=*/false);
  if (!header.is_object()) fail("its header is damaged: it is not a JSON object");
  return header;
}

std::vector<int64_t> read_counts(const Json& description, const std::string& name, const std::string& field) {
  const auto list = description.find(field);
  const auto is_count = [](const Json& item) { return item.is_number_unsigned() && item.get<int64_t>() >= 0; };
  if (list == description.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_count)) {
    fail("the \"{}\" of '{}' is not a list of sizes", field, name);
  }
  return list->get<std::vector<int64_t>>();
}

Entry read_entry(const std::string& name, const Json& description, bool is_needed) {
  const auto dtype = description.find("dtype");
  if (dtype == description.end() || !dtype->is_string()) fail("'{}' has no \"dtype\"", name);
  const auto* type = std::ranges::find(kTypeNames, dtype->get<std::string>(), &TypeName::name);
  if (type == kTypeNames.end() && is_needed) {
    fail("'{}' has type {}, which is not supported. Save it as F32.", name, dtype->get<std::string>());
  }
  const std::vector<int64_t> offsets = read_counts(description, name, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) fail("the \"data_offsets\" of '{}' are not a range", name);
  return {name, type != kTypeNames.end() ? std::optional(type->encoding) : std::nullopt,
          read_counts(description, name, "shape"), static_cast<size_t>(offsets[0]), static_cast<size_t>(offsets[1])};
}

// Entries that overlapped would let a small file ask for any amount of memory.
void require_exact_cover(std::vector<Entry>& entries, size_t size) {
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::pair(entry.begin, entry.end); });
  size_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != end)
      fail("'{}' starts at byte {}, but the data before ends at {}", entry.name, entry.begin, end);
    end = entry.end;
  }
  if (end != size) {
    fail("its header lists {} bytes of data, but it has {}. The file is {}.", end, size,
         size < end ? "cut off" : "damaged");
  }
}

// Leaves `bytes` at the start of the arrays.
Json take_header(std::string_view& bytes) {
  if (bytes.empty()) fail("it is empty");
  if (!is_safetensors(bytes)) {
    fail("it is not a safetensors file. Write it with Scope.save, --save-state or the safetensors package.");
  }
  const size_t header_size = little_endian(bytes.substr(0, kLengthBytes));
  bytes.remove_prefix(kLengthBytes);
  if (header_size > bytes.size()) fail("it is cut off within its header");
  Json header = parse_header(bytes.substr(0, header_size));
  bytes.remove_prefix(header_size);
  return header;
}

std::string checksum_of(const StoredArrays& arrays, const Metadata& metadata) {
  ir::Checksum checksum;
  for (const auto& [key, text] : metadata) {
    if (key != kChecksumKey) checksum.add(key).add(text);
  }
  for (const auto& [name, array] : arrays) {
    const std::string_view type = std::ranges::find(kTypeNames, array.encoding, &TypeName::encoding)->name;
    checksum.add(name).add(type).add(array.shape).add(array.bytes);
  }
  return checksum.text();
}

}  // namespace

bool is_safetensors(std::string_view bytes) {
  return bytes.size() > kLengthBytes && bytes[kLengthBytes] == '{' &&
         little_endian(bytes.substr(0, kLengthBytes)) <= kMaxHeaderBytes;
}

Metadata parse_metadata(std::string_view bytes) {
  const Json entries = take_header(bytes).value(kMetadata, Json::object());
  Metadata metadata;
  for (const auto& [key, text] : entries.items()) {
    if (text.is_string()) metadata[key] = text.get<std::string>();
  }
  return metadata;
}

std::map<std::string, Array> parse_safetensors(std::string_view bytes, const Needs& needs, bool keeps_narrow) {
  StoredArrays arrays = view_safetensors(bytes, needs);
  const Metadata metadata = parse_metadata(bytes);
  const auto checksum = metadata.find(kChecksumKey);
  if (checksum != metadata.end() && checksum->second != checksum_of(arrays, metadata)) {
    fail("it is damaged: its checksum does not match. If you edited it, save it without '{}' in its metadata.",
         kChecksumKey);
  }
  return decode(std::move(arrays), keeps_narrow || checksum != metadata.end());
}

StoredArrays view_safetensors(std::string_view bytes, const Needs& needs) {
  const Json header = take_header(bytes);
  std::vector<Entry> entries;
  for (const auto& [name, description] : header.items()) {
    if (name != kMetadata) entries.push_back(read_entry(name, description, !needs || needs(name)));
  }
  require_exact_cover(entries, bytes.size());

  StoredArrays arrays;
  for (const Entry& entry : entries) {
    if (!entry.encoding) continue;
    try {
      arrays.try_emplace(entry.name, *entry.encoding, entry.shape, bytes.substr(entry.begin, entry.end - entry.begin));
    } catch (const Error& error) {
      fail("array '{}': {}", entry.name, error.what());
    }
  }
  return arrays;
}

void write_safetensors(const std::filesystem::path& path, const std::map<std::string, Array>& arrays,
                       const Metadata& metadata) {
  // With the widest elements first, every array is aligned for readers that map the file.
  std::vector<std::pair<std::string, Array>> ordered(arrays.begin(), arrays.end());
  std::ranges::stable_sort(ordered, std::greater(), [](const auto& item) { return size_of(item.second.dtype()); });

  Json header = Json::object();
  header[kMetadata] = metadata;
  header[kMetadata][kChecksumKey] = checksum_of({arrays.begin(), arrays.end()}, metadata);
  std::vector<std::string_view> pieces(2);
  size_t offset = 0;
  for (const auto& [name, array] : ordered) {
    if (name == kMetadata) ir::fail_to_write(path, "safetensors reserves the name '" + name + "'");
    header[name] = {{"dtype", std::ranges::find(kTypeNames, encoding_of(array.dtype()), &TypeName::encoding)->name},
                    {"shape", array.shape()},
                    {"data_offsets", {offset, offset + array.byte_size()}}};
    pieces.push_back(bytes_of(array));
    offset += array.byte_size();
  }

  std::string text;
  try {
    text = header.dump();
  } catch (const Json::type_error&) {
    ir::fail_to_write(path, "safetensors needs every name to be UTF-8 text");
  }
  text.append(-text.size() % kLengthBytes, ' ');
  if (text.size() > kMaxHeaderBytes) ir::fail_to_write(path, "its names exceed the 100 MB that safetensors allows");
  const std::string length = to_little_endian(text.size(), kLengthBytes);
  pieces[0] = length;
  pieces[1] = text;
  ir::write_file(path, pieces);
}

}  // namespace refluent::formats
