#include "interop/arrays/foreign.h"

#include <algorithm>

#include "base/array.h"
#include "base/messages.h"

namespace refluent::formats {
namespace {

bool is_text(std::string_view bytes) {
  const auto is_control = [](unsigned char c) { return c < ' ' && c != '\t' && c != '\n' && c != '\r'; };
  return bytes.starts_with("\xff\xfe") || std::ranges::none_of(bytes.substr(0, 512), is_control);
}

}  // namespace

void refuse_foreign(std::string_view bytes, std::string_view expected, std::string_view remedy) {
  using ir::fail;
  if (bytes.empty()) fail("it is empty");
  if (std::string_view("\x93NUMPY").starts_with(bytes)) fail("it is cut off");
  if (bytes.size() > 1 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5) {
    fail("it is a Python pickle, not {}. Reading one can run code, so load it in Python. {}", expected,
         remedy.empty() ? "Write it with numpy.save." : remedy);
  }
  if (bytes.starts_with("\x1f\x8b")) fail("it is compressed with gzip, not {}. Unpack it with gunzip.", expected);
  if (bytes.starts_with("version https://git-lfs")) fail("it is a Git LFS pointer. Fetch it with `git lfs pull`.");
  if (!remedy.empty()) fail("it is not {}. {}", expected, remedy);
  if (is_text(bytes)) {
    fail("it is text, not {}. Convert a CSV file with numpy.save('x.npy', numpy.loadtxt(FILE, delimiter=',')).",
         expected);
  }
  fail("it is not {}. Write it with numpy.save or numpy.savez.", expected);
}

}  // namespace refluent::formats
