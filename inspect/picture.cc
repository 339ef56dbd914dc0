#include "inspect/picture.h"

#include <array>
#include <unordered_set>

#include "base/file.h"
#include "graph/messages.h"
#include "inspect/lookup.h"
#include "inspect/outline.h"
#include "inspect/text.h"
#include "program/builder.h"

namespace refluent {
namespace {

using inspect::Outline;
using Role = Outline::Role;

constexpr std::string_view kGrey = "#57606a";
constexpr std::string_view kPurple = "#8250df";
constexpr std::string_view kRed = "#cf222e";

ir::Values default_targets(const ir::Graph& graph) {
  ir::Values targets;
  std::unordered_set<const ir::Value*> used;
  walk(*graph.root(), [&](const ir::Op& op) {
    if (op.kind == ir::OpKind::kGradient) targets.insert(targets.end(), op.inputs.begin() + 1, op.inputs.end());
    used.insert(op.inputs.begin(), op.inputs.end());
    used.insert(op.captures.begin(), op.captures.end());
  });
  if (!targets.empty()) return targets;
  if (!graph.outputs.empty()) return graph.outputs;
  for (const ir::Op* op : graph.root()->ops) {
    const bool is_used = std::ranges::any_of(op->outputs, [&](const ir::Value* value) { return used.contains(value); });
    if (!is_used && op->kind != ir::OpKind::kAssign)
      targets.insert(targets.end(), op->outputs.begin(), op->outputs.end());
  }
  return targets;
}

// Text for an HTML label. Graphviz gives backslashes a meaning there too.
std::string escaped(const std::string& raw) {
  constexpr size_t kLongest = 60;
  std::string text;
  size_t characters = 0;
  for (const char byte : inspect::printable(raw)) {
    if ((byte & 0xc0) != 0x80 && ++characters > kLongest) return text + "…";
    const size_t special = std::string_view("&<>\"\\").find(byte);
    constexpr std::array kSpellings = {"&amp;", "&lt;", "&gt;", "&quot;", "\\\\"};
    special == std::string_view::npos ? text += byte : text += kSpellings[special];
  }
  return text;
}

bool flows_backwards(Role role) { return role >= Role::kGradient; }

std::string_view look_of(Role role) {
  switch (role) {
    case Role::kInput:
      return R"(fillcolor="#dafbe1", color="#1a7f37")";
    case Role::kParameter:
    case Role::kUpdate:
      return R"(fillcolor="#fff1b8", color="#9a6700")";
    case Role::kPort:
      return R"(fillcolor="#ddf4ff", color="#0969da")";
    case Role::kGradient:
      return R"(fillcolor="#f3e8ff", color="#8250df")";
    case Role::kFinishedGradient:
      return R"(fillcolor="#dcc2ff", color="#8250df")";
    default:
      return R"(fillcolor="#ffffff")";
  }
}

std::string spell(const Outline::Node& node, size_t id) {
  std::string label = escaped(node.title);
  if (!node.name.empty()) label = escaped(node.name) + " = " + label;
  if (!node.detail.empty()) {
    label += fmt::format(R"(<br/><font point-size="10" color="{}">{}</font>)", kGrey, escaped(node.detail));
  }
  std::string look(look_of(node.role));
  if (node.cut != Outline::Cut::kNo) look += fmt::format(R"(, color="{}", penwidth=2)", kRed);
  if (node.cut == Outline::Cut::kHere) look += R"(, fillcolor="#ffcecb")";
  return fmt::format("n{} [label=<{} >, {}];\n", id, label, look);
}

std::string spell(const Outline& outline, size_t tail, size_t head, const Outline::Arrow& arrow) {
  const bool from_gradient = flows_backwards(outline.nodes[tail].role);
  const bool to_gradient = flows_backwards(outline.nodes[head].role);
  const std::string_view colour = arrow.is_cut ? kRed : (to_gradient ? kPurple : kGrey);
  std::string look = fmt::format(R"(color="{}")", colour);
  if (arrow.is_cut) look += ", penwidth=2";
  if (arrow.to_next_step) look += ", style=dashed, constraint=false";
  // Gradients climb back beside the forward pass, which halves the picture's height.
  if (from_gradient && to_gradient) return fmt::format("n{} -> n{} [dir=back, {}];\n", head, tail, look);
  if (to_gradient) look += outline.nodes[head].role == Role::kGradient ? ", minlen=0" : ", constraint=false";
  return fmt::format("n{} -> n{} [{}];\n", tail, head, look);
}

}  // namespace

std::string to_dot(const Program& program, const PictureOptions& options) {
  ir::Graph& graph = *ir::Access::graph(program);
  if (graph.open.size() > 1) ir::fail("cannot draw a program while a branch or a loop of it is being built");
  const Outline outline =
      inspect::outline(graph, options.of ? ir::Values{inspect::find_outer_value(graph, *options.of, "the loss")}
                                         : default_targets(graph));

  std::vector<std::string> contents(outline.boxes.size());
  for (size_t i = 0; i < outline.nodes.size(); ++i) contents[outline.nodes[i].box] += spell(outline.nodes[i], i);
  for (size_t i = outline.boxes.size() - 1; i > 0; --i) {
    const Outline::Box& box = outline.boxes[i];
    if (contents[i].empty()) continue;
    contents[box.parent] += fmt::format("subgraph cluster{} {{\nlabel=<{} >; color=\"{}\"; fillcolor=\"{}\";\n{}}}\n",
                                        i, escaped(box.title), box.is_gradient ? kPurple : "#0969da",
                                        box.is_gradient ? "#fbf7ff" : "#f4faff", contents[i]);
  }
  std::string text = fmt::format(
      "digraph program {{\n"
      "graph [fontname=Helvetica, fontsize=13, style=\"rounded,filled\", fillcolor=white, labeljust=l, newrank=true, "
      "ranksep=0.25, nodesep=0.3, pad=0.15];\n"
      "node [fontname=Helvetica, fontsize=13, shape=box, style=\"rounded,filled\", color=\"{}\", height=0.3, "
      "margin=\"0.12,0.04\"];\n"
      "edge [arrowsize=0.7];\n{}",
      kGrey, contents[0]);
  for (const auto& [ends, arrow] : outline.arrows) text += spell(outline, ends.first, ends.second, arrow);
  return text + "}\n";
}

void draw(const Program& program, const std::filesystem::path& path, const PictureOptions& options) {
  std::string extension = path.extension();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (extension != ".dot" && extension != ".svg" && extension != ".png" && extension != ".pdf") {
    ir::fail_to_write(path, "a picture's name must end in .svg, .png, .pdf or .dot");
  }
  ir::require_writable(path);
  const std::string dot = to_dot(program, options);
  ir::write_file(path, {extension == ".dot" ? dot : render_dot(dot, extension.substr(1))});
}

}  // namespace refluent
