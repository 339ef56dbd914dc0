#include "graph/parser.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "graph/messages.h"
#include "graph/op_table.h"

namespace refluent::ir {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// Of a name or a number.
bool is_in_word(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
         std::string_view("_.@/-+").find(c) != std::string_view::npos;
}

template <typename T, typename... Base>
std::optional<T> to_number(std::string_view word, Base... base) {
  T number{};
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number, base...);
  return error == std::errc() && end == word.end() ? std::optional(number) : std::nullopt;
}

void append_utf8(std::string& text, uint32_t code) {
  if (code < 0x80) return text.push_back(static_cast<char>(code));
  const uint32_t more = 1 + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  text += static_cast<char>((0xff80U >> more) | (code >> (6 * more)));
  for (uint32_t i = more; i-- > 0;) text += static_cast<char>(0x80U | ((code >> (6 * i)) & 0x3fU));
}

// Splits text into words, quoted strings and punctuation. A copy marks a place to come back to.
class Scanner {
 public:
  Scanner(std::string_view text, int line) : rest_(text), line_(line) { skip(0); }

  int line() const { return line_; }
  bool at_end() const { return rest_.empty(); }
  bool sees(char mark) const { return rest_.starts_with(mark); }
  std::string_view next_word() const { return {rest_.begin(), std::ranges::find_if_not(rest_, is_in_word)}; }

  bool takes(char mark) { return sees(mark) && skip(1); }
  bool takes(std::string_view word) { return next_word() == word && skip(word.size()); }

  void expect(char mark) {
    if (!takes(mark)) expected(fmt::format("'{}'", mark));
  }

  std::string word(std::string_view what) {
    const std::string_view found = next_word();
    if (found.empty()) expected(what);
    skip(found.size());
    return std::string(found);
  }

  template <typename T>
  T number(std::string_view what) {
    const std::optional<T> found = to_number<T>(next_word());
    if (!found) expected(what);
    skip(next_word().size());
    return *found;
  }

  std::string quoted() {
    std::string text;
    for (take_character(); !sees('"');) {
      const char character = take_character();
      character == '\\' ? unescape(text) : text.push_back(character);
    }
    skip(1);
    return text;
  }

  void skip_past(char mark) {
    while (!at_end() && !sees(mark)) skip(1);
    expect(mark);
  }

  [[noreturn]] void expected(std::string_view what) const {
    if (at_end()) fail("line {}: expected {}, but the text ends", line_, what);
    fail("line {}: expected {}, not {:?}", line_, what, rest_.substr(0, std::max<size_t>(next_word().size(), 1)));
  }

 private:
  // Passes over `count` characters, and the space and comments after them.
  bool skip(size_t count) {
    for (rest_.remove_prefix(count); sees(' ') || sees('\t') || sees('\r') || sees('\n') || sees('#');) {
      line_ += sees('\n') && rest_.size() > 1 ? 1 : 0;
      rest_.remove_prefix(sees('#') ? std::min(rest_.find('\n'), rest_.size()) : 1);
    }
    return true;
  }

  char take_character() {
    if (at_end() || sees('\n')) fail("line {}: a quoted string is not closed", line_);
    const char character = rest_.front();
    rest_.remove_prefix(1);
    return character;
  }

  void unescape(std::string& text) {
    const char letter = take_character();
    if (const size_t simple = std::string_view("nrt\\\"").find(letter); simple != std::string_view::npos) {
      return text.push_back(std::string_view("\n\r\t\\\"")[simple]);
    }
    const size_t form = std::string_view("xuU").find(letter);
    const size_t digits = form == std::string_view::npos ? 0 : size_t{2} << form;
    const auto code = rest_.size() < digits ? std::nullopt : to_number<uint32_t>(rest_.substr(0, digits), 16);
    if (!code) fail("line {}: a quoted string has a bad escape", line_);
    rest_.remove_prefix(digits);
    letter == 'x' ? text.push_back(static_cast<char>(*code)) : append_utf8(text, *code);
  }

  std::string_view rest_;
  int line_;
};

class Parser {
 public:
  Parser(Graph& graph, std::string_view text, int first_line) : graph_(graph), in_(text, first_line) {}

  void parse() {
    block(*graph_.root());
    if (!in_.at_end()) in_.expected("the end of the text");
  }

 private:
  // How the text refers to a value: %12, %name, %"any name", or %name~12 where several share a name.
  struct Label {
    std::string spelling;
    std::string name;  // Empty for a number.
    int line;
  };

  // An op that has been read, but not yet checked.
  struct Draft {
    int line;
    OpKind kind = OpKind::kIdentity;
    std::vector<Label> outputs = {};
    Values operands = {}, sizes = {}, captures = {};
    Attributes attributes = {};
    std::vector<Block*> blocks = {};
    Types types = {};
  };

  // Runs `action`, whose errors know nothing of the text.
  template <typename Action>
  static auto at_line(int line, const Action& action) {
    try {
      return action();
    } catch (const Error& error) {
      fail("line {}: {}", line, error.message());
    }
  }

  // Reads items with commas between them.
  template <typename Item>
  void list(const Item& item) {
    item();
    while (in_.takes(',')) item();
  }

  template <typename Item>
  void list_until(char closing, const Item& item) {
    if (in_.takes(closing)) return;
    list(item);
    in_.expect(closing);
  }

  Label label() {
    const int line = in_.line();
    in_.expect('%');
    const bool is_quoted = in_.sees('"');
    const std::string name = is_quoted ? in_.quoted() : in_.word("a name or a number");
    std::string spelling = is_quoted ? fmt::format("%{:?}", name) : "%" + name;
    if (in_.takes('~')) spelling += "~" + in_.word("a number");
    return {spelling, !is_quoted && is_digit(name[0]) ? "" : name, line};
  }

  void define(const Label& label, Value* value) {
    if (find(label) != nullptr) fail("line {}: {} is defined twice", label.line, label.spelling);
    scopes_.back()[label.spelling] = value;
    if (!label.name.empty()) graph_.add_name(value, label.name);
  }

  Value* find(const Label& label) const {
    for (const auto& scope : scopes_) {
      if (const auto found = scope.find(label.spelling); found != scope.end()) return found->second;
    }
    return nullptr;
  }

  Value* use() {
    const Label used = label();
    Value* value = find(used);
    if (value == nullptr) fail("line {}: {} is not defined here", used.line, used.spelling);
    return value;
  }

  Type type() {
    const auto* traits = std::ranges::find(kDTypes, in_.next_word(), &DTypeTraits::short_name);
    if (traits == kDTypes.end()) in_.expected("a type, such as f32[8,?]");
    const int line = in_.line();
    in_.word("a type");
    in_.expect('[');
    Type type{traits->dtype, {}};
    list_until(']', [&] {
      if (in_.next_word().starts_with('-')) in_.expected("a size");
      type.shape.push_back(in_.takes('?') ? kUnknown : in_.number<int64_t>("a size"));
    });
    if (type.shape.size() > kMaxRank) fail("line {}: a type has at most {} axes", line, kMaxRank);
    return type;
  }

  // Appends the elements that lie within one pair of brackets.
  template <typename T>
  void read_elements(std::span<const int64_t> sizes, std::vector<T>& elements) {
    if (!sizes.empty()) {
      in_.expect('[');
      for (int64_t i = 0; i < sizes[0]; ++i) {
        if (i > 0) in_.expect(',');
        read_elements(sizes.subspan(1), elements);
      }
      in_.expect(']');
    } else if constexpr (std::is_same_v<T, bool>) {
      elements.push_back(in_.takes("true"));
      if (!elements.back() && !in_.takes("false")) in_.expected("true or false");
    } else {
      using Read = std::conditional_t<std::is_class_v<T>, double, T>;
      elements.emplace_back(in_.number<Read>("an element of type " + refluent::to_string(dtype_of<T>())));
    }
  }

  // Elements in nested brackets, and the parenthesis after them.
  Array array(const Type& type) {
    if (in_.sees('<')) fail("line {}: the array's elements were left out when it was printed", in_.line());
    if (!type.is_static()) fail("line {}: an array cannot be {}", in_.line(), to_string(type));
    const bool is_empty = at_line(in_.line(), [&] { return element_count(type.shape); }) == 0;
    Array array = dispatch_any(type.dtype, [&]<typename T>(T) {
      std::vector<T> elements;
      read_elements(is_empty ? Shape{0} : type.shape, elements);
      return Array::of(elements, type.shape);
    });
    in_.expect(')');
    return array;
  }

  int64_t size(Draft& op) {
    if (!in_.sees('%')) return in_.number<int64_t>("an integer");
    op.sizes.push_back(use());
    return kFromOperand;
  }

  Attribute attribute(Draft& op, const std::string& key) {
    if (in_.sees('"')) return in_.quoted();
    if (key == "dtype") return in_.word("an element type");
    if (in_.takes('[')) {
      Integers items;
      list_until(']', [&] { items.push_back(key == "sizes" ? size(op) : in_.number<int64_t>("an integer")); });
      return items;
    }
    if (std::ranges::count(kDTypes, in_.next_word(), &DTypeTraits::short_name) == 0) {
      return in_.number<int64_t>("an integer, a list, a quoted string or an array");
    }
    const Type declared = type();
    in_.expect('(');
    return array(declared);
  }

  void argument(Draft& op) {
    if (in_.takes("capture")) return op.captures.push_back(use());
    if (!is_loop(op.kind) && in_.sees('%')) return op.operands.push_back(use());
    if (is_loop(op.kind)) {
      if (in_.sees('%')) in_.expected("carry or slice before a loop's operand");
      if (in_.takes("slice")) return op.operands.push_back(use());
      if (in_.takes("carry")) {
        if (op.attributes.integer("carries") != std::ssize(op.operands)) {
          fail("line {}: carries come before slices", in_.line());
        }
        op.operands.push_back(use());
        return op.attributes.set("carries", std::ssize(op.operands));
      }
    }
    const std::string word = in_.word("an operand or an attribute");
    const bool is_length = is_loop(op.kind) && word == (op.kind == OpKind::kScan ? "length" : "limit");
    const std::string key = is_length ? "sizes" : word;
    if (op.attributes.has(key)) fail("line {}: '{}' is given twice", in_.line(), word);
    if (!in_.takes('=')) return op.attributes.set(key, 1);
    op.attributes.set(key, is_length ? Integers{size(op)} : attribute(op, key));
  }

  // The one type that a leaf must be given.
  Type declared_type(Draft& op) {
    if (!in_.takes(':')) in_.expected(fmt::format("':' and the type of the {}", info(op.kind).name));
    return op.types.emplace_back(type());
  }

  void constant(Draft& op) {
    Scanner other_place = in_;
    in_.skip_past(')');
    const Type declared = declared_type(op);
    std::swap(in_, other_place);
    op.attributes.set("value", array(declared));
    in_ = other_place;
  }

  void declaration(Draft& op) {
    const std::string own = op.outputs.empty() ? "" : op.outputs[0].name;
    op.attributes.set("name", in_.sees('"') ? in_.quoted() : own);
    in_.expect(')');
    const Type declared = declared_type(op);
    op.attributes.set("dtype", refluent::to_string(declared.dtype));
    op.attributes.set("shape", declared.shape);
  }

  void computation(Draft& op, Block& parent) {
    if (is_loop(op.kind)) op.attributes.set("carries", 0);
    list_until(')', [&] { argument(op); });
    const auto inner = [&] {
      in_.expect('{');
      block(*op.blocks.emplace_back(graph_.new_block(&parent)));
      in_.expect('}');
    };
    if (in_.sees('{')) {
      inner();
      if (in_.takes(op.kind == OpKind::kCond ? "else" : "gradient")) inner();
    }
    if (in_.takes(':')) list([&] { op.types.push_back(type()); });
  }

  void statement(Block& parent) {
    Draft op{.line = in_.line()};
    if (in_.sees('%')) {
      list([&] { op.outputs.push_back(label()); });
      in_.expect('=');
    }
    const std::string name = in_.word("an op");
    const std::optional<OpKind> kind = find_op_kind(name);
    if (!kind) fail("line {}: there is no op '{}'", op.line, name);
    op.kind = *kind;
    in_.expect('(');
    if (op.kind == OpKind::kConstant) {
      constant(op);
    } else if (op.kind == OpKind::kData || op.kind == OpKind::kParameter) {
      declaration(op);
    } else {
      computation(op, parent);
    }
    const Op* built = at_line(op.line, [&] { return build(op, parent); });
    for (Value* output : built->outputs) define(op.outputs[output->index], output);
  }

  const Op* build(const Draft& op, Block& parent) {
    const std::string name(info(op.kind).name);
    Values inputs = op.operands;
    inputs.insert(inputs.end(), op.sizes.begin(), op.sizes.end());
    const Op* built = graph_.append(&parent, op.kind, inputs, op.attributes,
                                    std::make_shared<const Source>(name, "text", op.line), op.blocks);
    const size_t count = built->outputs.size();
    if (op.outputs.size() != count) fail("{} has {} result(s), not {}", name, count, op.outputs.size());
    if (!op.types.empty() && op.types.size() != count) fail("{} has {} type(s), not {}", name, count, op.types.size());
    for (size_t i = 0; i < op.types.size(); ++i) {
      if (op.types[i] == built->outputs[i]->type) continue;
      fail("{} is {}, not {}", op.outputs[i].spelling, to_string(built->outputs[i]->type), to_string(op.types[i]));
    }
    if (!op.captures.empty() && !std::ranges::is_permutation(op.captures, built->captures)) {
      fail("the captures of {} are not the values that its blocks read", name);
    }
    return built;
  }

  void block(Block& block) {
    if (scopes_.size() > kMaxBlockDepth) fail("line {}: blocks nest at most {} deep", in_.line(), kMaxBlockDepth);
    scopes_.emplace_back();
    if (in_.takes('^')) {
      in_.expect('(');
      list_until(')', [&] {
        const Label argument = label();
        in_.expect(':');
        define(argument, graph_.add_argument(&block, type()));
      });
      in_.expect(':');
    }
    while (!in_.at_end() && !in_.sees('}') && in_.next_word() != "yield") statement(block);
    if (in_.takes("yield")) list([&] { block.results.push_back(use()); });
    scopes_.pop_back();
  }

  Graph& graph_;
  Scanner in_;
  std::vector<std::unordered_map<std::string, Value*>> scopes_;  // By spelling, for each block that is open.
};

}  // namespace

std::unique_ptr<Graph> parse(std::string_view text, int first_line) {
  auto graph = std::make_unique<Graph>();
  Parser(*graph, text, first_line).parse();
  return graph;
}

}  // namespace refluent::ir
