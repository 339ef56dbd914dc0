// Program::save and Program::load: the bytes of a program file, binary or text.
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <cctype>
#include <limits>

#include "base/checksum.h"
#include "base/file.h"
#include "graph/messages.h"
#include "graph/verifier.h"
#include "program/builder.h"
#include "program/program_bytes.h"
#include "program/serialization.h"

namespace refluent {
namespace {

namespace protobuf = google::protobuf;
using ir::fail;

constexpr std::string_view kFormat = "refluent";
constexpr uint32_t kVersion = 2;
constexpr std::string_view kEnd = "end of program";
constexpr std::string_view kChecksumLabel = "crc32 ";
// Field 1, eight bytes long, holding `kFormat`.
constexpr std::string_view kBinaryStart = "\x0a\x08refluent";
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
// Protobuf's own limit.
constexpr size_t kMaxBytes = std::numeric_limits<int>::max();

// Protobuf's text format with one op on each line, so that people and `diff` can read it.
class TextWriter {
 public:
  TextWriter() {
    printer_.SetSingleLineMode(true);
    printer_.SetUseShortRepeatedPrimitives(true);
    printer_.SetUseUtf8StringEscaping(true);
  }

  std::string write(const protobuf::Message& message, const std::string& indent = "") const {
    const protobuf::Reflection& reflection = *message.GetReflection();
    std::vector<const protobuf::FieldDescriptor*> fields;
    reflection.ListFields(message, &fields);
    std::string text;
    for (const protobuf::FieldDescriptor* field : fields) {
      const std::string start = indent + std::string(field->name());
      if (!field->is_repeated()) {
        text += fmt::format("{}: {}\n", start, value(message, field, -1));
        continue;
      }
      const int count = reflection.FieldSize(message, field);
      for (int i = 0; i < count; ++i) {
        if (field->message_type() == proto::Block::descriptor()) {
          text += fmt::format("{} {{  # {}\n{}}}\n", start, i,
                              write(reflection.GetRepeatedMessage(message, field, i), "  "));
        } else if (field->message_type() != nullptr) {
          text += fmt::format("{} {{ {}}}\n", start, value(message, field, i));
        } else {
          text += (i == 0 ? start + ": [" : ", ") + value(message, field, i) + (i + 1 == count ? "]\n" : "");
        }
      }
    }
    return text;
  }

 private:
  std::string value(const protobuf::Message& message, const protobuf::FieldDescriptor* field, int index) const {
    std::string text;
    printer_.PrintFieldValueToString(message, field, index, &text);
    return text;
  }

  protobuf::TextFormat::Printer printer_;
};

std::string end_field(std::string_view text) {
  proto::Program message;
  message.set_end(text);
  return message.SerializeAsString();
}

// The checksum is an earlier value of the field `end`, of which protobuf keeps only the last. So every release reads
// the file, and a tool that edits the message drops the checksum with the bytes that it was of.
std::string checksum_field(std::string_view body) {
  return end_field(std::string(kChecksumLabel) + ir::Checksum().add_bytes(body).text());
}

bool fails_checksum(std::string_view bytes) {
  const size_t field_size = checksum_field("").size();
  const std::string last = end_field(kEnd);
  if (!bytes.ends_with(last) || bytes.size() < field_size + last.size()) return false;
  const std::string_view body = bytes.substr(0, bytes.size() - field_size - last.size());
  const std::string_view field = bytes.substr(body.size(), field_size);
  return field.find(kChecksumLabel) != std::string_view::npos && field != checksum_field(body);
}

std::string encode(const ir::Graph& graph, bool as_text) {
  if (graph.open.size() > 1) fail("a branch or a loop of the program is still being built");
  ir::verify(graph);
  proto::Program message = ir::serialize(graph);
  message.set_format(kFormat);
  message.set_version(kVersion);
  const auto require_fit = [](size_t size) {
    if (size > kMaxBytes) fail("it needs {} bytes, and the limit is 2 GiB. Keep large arrays in the scope.", size);
  };
  require_fit(message.ByteSizeLong());
  if (!as_text) {
    std::string bytes = message.SerializeAsString();
    bytes += checksum_field(bytes) + end_field(kEnd);
    require_fit(bytes.size());
    return bytes;
  }
  message.set_end(kEnd);
  std::string text = TextWriter().write(message);
  // Without the last newline, there is no byte that a file can lose and still load.
  text.pop_back();
  require_fit(text.size());
  return text;
}

struct FirstComplaint : protobuf::io::ErrorCollector {
  void RecordError(int line, protobuf::io::ColumnNumber column, absl::string_view message) override {
    if (text.empty()) text = fmt::format("line {}, column {}: {}", line + 1, column + 1, message);
  }

  std::string text;
};

// Returns what is wrong, if anything. `message` keeps the fields that came before the fault.
std::string parse(std::string_view bytes, proto::Program& message) {
  if (bytes.starts_with(kBinaryStart)) return message.ParseFromString(bytes) ? "" : "it is cut off or damaged";
  if (bytes.starts_with(kByteOrderMark)) bytes.remove_prefix(kByteOrderMark.size());
  FirstComplaint complaint;
  protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&complaint);
  return parser.ParseFromString(bytes, &message) ? "" : complaint.text;
}

void decode(std::string_view bytes, ir::Graph& graph) {
  if (bytes.empty()) fail("it is empty");
  if (bytes.size() > kMaxBytes) fail("it has {} bytes, and the limit for a program is 2 GiB", bytes.size());
  if (bytes.size() <= kBinaryStart.size() && kBinaryStart.starts_with(bytes)) fail("it is cut off");
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) fail("it is UTF-16 text. Save it as UTF-8.");

  proto::Program message;
  const std::string fault = parse(bytes, message);
  if (message.format() != kFormat) {
    // Text that was edited may go wrong before its first field.
    const bool was_ours = !fault.empty() && bytes.find("end: \"end of program\"") != std::string_view::npos;
    fail("{}", was_ours ? fault : "it is not a Refluent program, as Program.save writes one");
  }
  // A newer file may well fail to parse, and then its version is the cause.
  if (message.version() > kVersion) {
    fail("it has format version {}, and this Refluent reads up to version {}. Upgrade Refluent.", message.version(),
         kVersion);
  }
  if (!fault.empty()) throw Error(fault);
  if (message.end() != kEnd) fail("it is cut off: the mark that ends a program is missing");
  if (message.version() == 0) fail("it has no format version");
  // A binary field whose tag is damaged parses as one that nobody knows, and the program would silently lack it.
  const size_t size = message.ByteSizeLong();
  message.DiscardUnknownFields();
  if (message.ByteSizeLong() != size)
    fail("it is damaged: it has fields that version {} does not define", message.version());
  ir::migrate(message);
  ir::deserialize(message, graph);
}

}  // namespace

std::string ir::to_bytes(const Program& program) { return encode(*Access::graph(program), /*as_text=*/false); }

Program ir::from_bytes(std::string_view bytes) {
  Program program;
  try {
    if (fails_checksum(bytes)) fail("its checksum does not match");
    decode(bytes, *Access::graph(program));
  } catch (const Error& error) {
    fail("cannot restore a program: {}", error.what());
  }
  return program;
}

void Program::save(const std::filesystem::path& path) const {
  std::string extension = path.extension().string();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  std::string bytes;
  try {
    bytes = encode(*graph_, extension == ".pbtxt");
  } catch (const Error& error) {
    ir::fail_to_write(path, error.what());
  }
  ir::write_file(path, {bytes});
}

Program Program::load(const std::filesystem::path& path) {
  Program program;
  bool has_changed = false;
  ir::read_file(path, [&](std::string_view bytes) {
    decode(bytes, *program.graph_);
    has_changed = fails_checksum(bytes);
  });
  if (has_changed) {
    const ir::Site site(path.string(), "", 0);
    ir::caution(
        "its checksum does not match, so it was damaged or edited after it was saved. If the change is meant, "
        "load it and save it again.");
  }
  return program;
}

}  // namespace refluent
