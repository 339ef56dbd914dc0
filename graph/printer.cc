#include "graph/printer.h"

#include <unordered_set>

#include "graph/messages.h"
#include "graph/op_table.h"

namespace refluent::ir {
namespace {

using Words = std::vector<std::string>;

constexpr int64_t kMaxElementsShown = 8;

std::string join(const Words& words, std::string_view separator = ", ") {
  std::string text;
  for (const std::string& word : words) text.append(&word == words.data() ? "" : separator).append(word);
  return text;
}

std::string quote(std::string_view text) { return fmt::format("{:?}", text); }

// Quotes a name that could be taken for punctuation or for an id, or that would disturb a terminal.
std::string spell(const std::string& name) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const auto is_plain = [&](char c) {
    return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '.' || c == '@' ||
           c == '/' || c == '-';
  };
  return !name.empty() && !is_digit(name[0]) && std::ranges::all_of(name, is_plain) ? name : quote(name);
}

std::string spell(const Array& array) {
  return array.size() <= kMaxElementsShown ? refluent::to_string(array) : fmt::format("<{} elements>", array.size());
}

// Unlike `to_string`, it leaves nothing out. `next` counts the elements so far.
std::string spell_whole(const Array& array, int axis, int64_t& next) {
  if (array.size() == 0) return "[]";
  if (axis == array.rank()) {
    return dispatch_any(array.dtype(), [&]<typename T>(T) { return fmt::format("{}", array.values<T>()[next++]); });
  }
  Words rows;
  for (int64_t i = 0; i < array.shape()[axis]; ++i) rows.push_back(spell_whole(array, axis + 1, next));
  return "[" + join(rows) + "]";
}

std::string spell(const InitialValue& start) {
  if (start.kind == InitialValue::Kind::kArray) return spell(start.array);
  const bool uniform = start.kind == InitialValue::Kind::kUniform;
  return fmt::format("{}({:.6g}, {:.6g})", uniform ? "uniform" : "normal", start.first, start.second);
}

std::string spell(const Source& source) {
  const std::string text = quote(describe(source));
  return text.substr(1, text.size() - 2);
}

class Printer {
 public:
  // Given a graph, it also prints what only the graph knows, and comments.
  Printer(const Block& block, const Graph* graph) : graph_(graph) {
    note_names(block.arguments);
    note_names(block.results);
    walk(block, [&](const Op& op) {
      note_names(op.inputs);
      note_names(op.outputs);
      for (const Block* inner : op.blocks) note_names(inner->arguments);
    });
    if (graph == nullptr) return;
    for (const NamedGradient& entry : graph->gradients) gradient_of_[entry.gradient].push_back(entry.of);
  }

  void make_canonical(const Block& block) {
    is_canonical_ = true;
    number(block);
  }

  std::string take() { return std::move(text_); }

  void print(const Block& block, int depth) {
    if (!block.arguments.empty()) {
      Words arguments;
      for (const Value* value : block.arguments) arguments.push_back(name(value) + ": " + to_string(value->type));
      line(depth++, "^(" + join(arguments) + "):");
    }
    for (const Op* op : block.ops) print(*op, depth);
    if (!block.results.empty()) line(depth, "yield " + join(names(block.results)));
  }

  void print(const Graph& graph) {
    const std::string flags = graph.for_test ? ", for_test" : "";
    line(0, fmt::format("program {}(seed={}{}) {{", spell(graph.name), graph.seed, flags));
    print(*graph.root(), 1);
    for (const Parameter& parameter : graph.parameters) {
      if (parameter.latest == parameter.initial) continue;
      line(1, fmt::format("store {} = {}", name(parameter.initial), name(parameter.latest)));
    }
    if (!graph.outputs.empty()) line(1, "output " + join(names(graph.outputs)));
    line(0, "}");
  }

 private:
  void number(const Block& block) {
    const auto add = [&](const Values& values) {
      for (const Value* value : values) numbers_.emplace(value, static_cast<int>(numbers_.size()));
    };
    add(block.arguments);
    for (const Op* op : block.ops) {
      add(op->captures);  // Of these and the inputs, only those from around the outermost block are new.
      add(op->inputs);
      add(op->outputs);
      for (const Block* inner : op->blocks) number(*inner);
    }
    add(block.results);
  }

  void note_names(const Values& values) {
    for (const Value* value : values) {
      if (value->names.empty()) continue;
      const auto [first, added] = first_named_.try_emplace(value->names.front(), value);
      if (first->second != value) shared_names_.insert(first->first);
    }
  }

  std::string name(const Value* value) const {
    const int id = is_canonical_ ? numbers_.at(value) : value->id;
    if (value->names.empty()) return fmt::format("%{}", id);
    const std::string& label = value->names.front();
    return "%" + spell(label) + (shared_names_.contains(label) ? fmt::format("~{}", id) : "");
  }

  Words names(std::span<Value* const> values) const {
    Words words;
    for (const Value* value : values) words.push_back(name(value));
    return words;
  }

  void line(int depth, const std::string& content) {
    text_.append(2 * static_cast<size_t>(depth), ' ').append(content).append("\n");
  }

  std::string elements(const Array& array) const {
    int64_t next = 0;
    return is_canonical_ ? spell_whole(array, 0, next) : spell(array);
  }

  std::string attribute(const Op& op, const std::string& key, const Attribute& value) const {
    if (const auto* integer = std::get_if<int64_t>(&value)) return std::to_string(*integer);
    if (const auto* text = std::get_if<std::string>(&value)) return key == "dtype" ? spell(*text) : quote(*text);
    if (const auto* array = std::get_if<Array>(&value))
      return to_string(type_of(*array)) + "(" + elements(*array) + ")";
    Words items;
    size_t next = op.operands().size();
    for (const int64_t item : std::get<Integers>(value)) {
      items.push_back(key == "sizes" && item == kFromOperand ? name(op.inputs[next++]) : std::to_string(item));
    }
    return "[" + join(items) + "]";
  }

  Words declaration(const Op& op) const {
    Words words;
    const std::string& declared = op.attributes.text("name");
    if (op.output()->names.empty() || op.output()->names.front() != declared) words.push_back(quote(declared));
    if (graph_ == nullptr || !graph_->parameter_places.contains(op.output())) return words;
    const Parameter& parameter = graph_->parameters[graph_->parameter_places.at(op.output())];
    if (parameter.initial_value != InitialValue()) words.push_back("init=" + spell(parameter.initial_value));
    if (!parameter.trainable) words.emplace_back(parameter.optimizer_state ? "optimizer_state" : "frozen");
    return words;
  }

  Words arguments(const Op& op) const {
    if (op.kind == OpKind::kData || op.kind == OpKind::kParameter) return declaration(op);
    if (op.kind == OpKind::kConstant) return {elements(op.attributes.array("value"))};
    Words words = names(op.operands());
    if (is_loop(op.kind)) {
      const auto carries = static_cast<size_t>(op.attributes.integer("carries"));
      for (size_t i = 0; i < words.size(); ++i) words[i].insert(0, i < carries ? "carry " : "slice ");
    }
    for (const Value* capture : op.captures) words.push_back("capture " + name(capture));
    for (const auto& [key, value] : op.attributes.entries) {
      const bool is_flag = key == "reverse" || key == "recompute" || key == "chunks" || key == "statistic" ||
                           key == "descending" || key == "right" || has(op.kind, Trait::kMatrix);
      if (is_flag) {
        if (op.attributes.flag(key)) words.push_back(key);
      } else if (is_loop(op.kind) && key == "sizes") {
        const std::string list = attribute(op, key, value);
        words.push_back((op.kind == OpKind::kScan ? "length=" : "limit=") + list.substr(1, list.size() - 2));
      } else if (key != "carries") {
        words.push_back(key + "=" + attribute(op, key, value));
      }
    }
    return words;
  }

  // The op's other names, and the user's call if it is not that of the op before.
  std::string comment(const Op& op) {
    if (graph_ == nullptr) return "";
    Words notes;
    for (const Value* output : op.outputs) {
      const std::string subject = op.outputs.size() > 1 ? name(output) + " is " : "";
      for (size_t i = 1; i < output->names.size(); ++i) notes.push_back(subject + spell(output->names[i]));
      const auto found = gradient_of_.find(output);
      if (found == gradient_of_.end()) continue;
      for (const Value* of : found->second) {
        if (of->names.empty() || !first_named_.contains(of->names.front())) continue;
        notes.push_back(subject + spell(of->names.front() + "@GRAD"));
      }
    }
    if (std::string source = spell(*op.source); source != last_source_ && !op.source->function.empty()) {
      notes.push_back(last_source_ = std::move(source));
    }
    return notes.empty() ? "" : "  # " + join(notes, "; ");
  }

  void print(const Op& op, int depth) {
    Words types;
    for (const Value* output : op.outputs) types.push_back(to_string(output->type));
    const std::string typed = types.empty() ? "" : " : " + join(types);
    const std::string call = fmt::format("{}{}{}({})", join(names(op.outputs)), types.empty() ? "" : " = ",
                                         info(op.kind).name, join(arguments(op)));
    line(depth, call + (op.blocks.empty() ? typed : " {") + comment(op));
    for (const Block* block : op.blocks) {
      if (block != op.blocks.front()) line(depth, op.kind == OpKind::kCond ? "} else {" : "} gradient {");
      print(*block, depth + 1);
    }
    if (!op.blocks.empty()) line(depth, "}" + typed);
  }

  const Graph* graph_;
  bool is_canonical_ = false;
  std::unordered_map<const Value*, int> numbers_;
  std::unordered_map<std::string, const Value*> first_named_;
  std::unordered_set<std::string> shared_names_;
  std::unordered_map<const Value*, Values> gradient_of_;
  std::string last_source_;
  std::string text_;
};

}  // namespace

std::string to_string(const Graph& graph) {
  Printer printer(*graph.root(), &graph);
  printer.print(graph);
  return printer.take();
}

std::string to_string(const Block& block) {
  Printer printer(block, nullptr);
  printer.print(block, 0);
  return printer.take();
}

std::string to_canonical_string(const Block& block) {
  Printer printer(block, nullptr);
  printer.make_canonical(block);
  printer.print(block, 0);
  return printer.take();
}

}  // namespace refluent::ir
