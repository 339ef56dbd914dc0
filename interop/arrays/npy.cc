#include "interop/arrays/npy.h"

#include <charconv>
#include <optional>

#include "base/array.h"
#include "base/file.h"
#include "base/messages.h"
#include "interop/arrays/cursor.h"
#include "interop/arrays/foreign.h"

namespace refluent::formats {
namespace {

using ir::fail;
using Kind = Encoding::Kind;

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kAlignment = 64;
// NumPy's letters for the kinds, in the order of `Encoding::Kind`.
constexpr std::string_view kKindLetters = "biuf";

struct Header {
  std::optional<Encoding> encoding;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
};

void require(bool well_formed) {
  if (!well_formed) fail("its header is damaged");
}

int64_t parse_count(std::string_view digits) {
  int64_t count = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), count);
  require(error == std::errc() && end == digits.end() && count >= 0);
  return count;
}

std::string_view parse_string(Cursor& cursor) {
  const std::string_view quote = cursor.rest().starts_with('"') ? "\"" : "'";
  require(cursor.accept(quote[0]));
  const std::string_view text = cursor.until(quote);
  require(cursor.accept(quote[0]));
  return text;
}

Encoding parse_encoding(Cursor& cursor) {
  if (cursor.accept('[')) fail("it holds records with named fields. Save each field as an array of its own.");
  std::string_view code = parse_string(cursor);
  const bool big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  require(!code.empty());
  if (code[0] == 'O') {
    fail("it holds pickled Python objects, and reading those can run code. Save numbers: x.astype('float32').");
  }
  if (code[0] == 'c') fail("it holds complex numbers. Save the real and imaginary parts as arrays of their own.");
  if (code[0] == 'U' || code[0] == 'S') fail("it holds strings. Encode them as numbers first.");
  if (code[0] == 'M' || code[0] == 'm') fail("it holds dates or durations. Save numbers: x.astype('int64').");
  if (const size_t kind = kKindLetters.find(code[0]); kind != std::string_view::npos) {
    const Encoding encoding{static_cast<Kind>(kind), static_cast<size_t>(parse_count(code.substr(1))), big_endian};
    if (is_known(encoding)) return encoding;
  }
  fail("its element type {:?} is not supported. Save numbers: x.astype('float32').", code);
}

Shape parse_shape(Cursor& cursor) {
  Shape shape;
  require(cursor.accept('('));
  while (!cursor.accept(')')) {
    std::string_view size = cursor.word();
    if (size.ends_with('L')) size.remove_suffix(1);  // Python 2 wrote long integers so.
    shape.push_back(parse_count(size));
    require(cursor.accept(',') || cursor.rest().starts_with(')'));
  }
  return shape;
}

Header parse_header(std::string_view text) {
  Header header;
  Cursor cursor(text);
  require(cursor.accept('{'));
  while (!cursor.accept('}')) {
    const std::string_view key = parse_string(cursor);
    require(cursor.accept(':'));
    if (key == "descr") {
      header.encoding = parse_encoding(cursor);
    } else if (key == "shape") {
      header.shape = parse_shape(cursor);
    } else {
      const std::string_view flag = cursor.word();
      require(key == "fortran_order" && (flag == "True" || flag == "False"));
      header.fortran_order = flag == "True";
    }
    require(cursor.accept(',') || cursor.rest().starts_with('}'));
  }
  require(cursor.rest().empty());
  return header;
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with(kMagic); }

Array parse_npy(std::string_view bytes) { return view_npy(bytes).decode(); }

StoredArray view_npy(std::string_view bytes) {
  if (!is_npy(bytes)) refuse_foreign(bytes, "a .npy file");
  const auto take = [&](size_t count) {
    if (count > bytes.size()) fail("it is cut off within its header");
    const std::string_view taken = bytes.substr(0, count);
    bytes.remove_prefix(count);
    return taken;
  };
  take(kMagic.size());
  const uint64_t version = little_endian(take(2).substr(0, 1));
  if (version < 1 || version > 3) fail("it is a .npy file of version {}, and versions 1 to 3 are supported", version);
  const Header header = parse_header(take(little_endian(take(version == 1 ? 2 : 4))));
  if (!header.encoding || !header.fortran_order || !header.shape) fail("its header is damaged: an entry is missing");
  return {*header.encoding, *header.shape, bytes, *header.fortran_order};
}

std::string npy_header(const Array& array) {
  const Encoding encoding = encoding_of(array.dtype());
  std::string sizes;
  for (const int64_t size : array.shape()) sizes += fmt::format("{}, ", size);
  std::string text =
      fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}), }}", encoding.width == 1 ? '|' : '<',
                  kKindLetters[static_cast<size_t>(encoding.kind)], encoding.width, sizes);
  const std::string start = std::string(kMagic) + to_little_endian(1, 2);
  text.append(-(start.size() + 2 + text.size() + 1) % kAlignment, ' ');
  text += '\n';
  return start + to_little_endian(text.size(), 2) + text;
}

Array read_npy(const std::filesystem::path& path) {
  Array array;
  ir::read_file(path, [&](std::string_view bytes) { array = parse_npy(bytes); });
  return array;
}

Array as_npy_type(const Array& array) {
  return array.valid() && array.dtype() == DType::kBFloat16 ? array.astype(DType::kFloat32) : array;
}

void write_npy(const std::filesystem::path& path, const Array& array) {
  const Array stored = as_npy_type(array);
  ir::write_file(path, {npy_header(stored), bytes_of(stored)});
}

}  // namespace refluent::formats
