#include "cli/feeds.h"

#include <cstdlib>
#include <filesystem>

#include "formats/foreign.h"
#include "formats/literal.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "formats/safetensors.h"
#include "graph/file.h"
#include "graph/messages.h"

namespace refluent::cli {
namespace {

using ir::fail;
using Names = std::vector<std::string>;

bool exists(const std::string& path) {
  std::error_code error;
  return std::filesystem::exists(path, error) || static_cast<bool>(error);
}

// Shells expand a tilde only at the start of a word, not after "x=".
std::string expand_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home != nullptr && path.starts_with("~/") ? home + path.substr(1) : path;
}

// The arrays that are `wanted`, from an archive of either kind. `names` receives the names of all.
Feed parse_archive(std::string_view bytes, const Names& wanted, Names& names) {
  const auto note = [&](const std::string& name) {
    names.push_back(name);
    return std::ranges::count(wanted, name) > 0;
  };
  if (formats::is_npz(bytes)) return formats::parse_npz(bytes, note);
  if (!formats::is_safetensors(bytes)) formats::refuse_foreign(bytes, "a .npy, .npz or safetensors file");
  Feed arrays = formats::parse_safetensors(bytes);
  std::erase_if(arrays, [&](const auto& entry) { return !note(entry.first); });
  return arrays;
}

std::string holdings(const Names& names) { return names.empty() ? "no arrays" : ir::quoted_list(names); }

Array parse_one(std::string_view bytes, const std::string& input) {
  if (formats::is_npy(bytes)) return formats::parse_npy(bytes);
  Names names;
  Feed arrays = parse_archive(bytes, {input}, names);
  if (arrays.empty() && names.size() == 1) arrays = parse_archive(bytes, Names(names), names);
  if (arrays.empty()) fail("it has no array named '{}'. It holds {}.", input, holdings(names));
  return arrays.begin()->second;
}

Feed parse_all(std::string_view bytes, const Names& inputs) {
  if (formats::is_npy(bytes)) fail("its array has no name. Say which input it feeds: --feed NAME=FILE.");
  Names names;
  Feed arrays = parse_archive(bytes, inputs, names);
  if (arrays.empty()) fail("it holds {}, but the inputs to feed are {}", holdings(names), holdings(inputs));
  return arrays;
}

// Where the name ends. Names and paths may both hold '=', so the program's own names decide.
size_t find_separator(const std::string& argument, const Names& inputs) {
  size_t longest = 0;
  for (const std::string& input : inputs) {
    if (argument.starts_with(input + "=")) longest = std::max(longest, input.size());
  }
  if (longest > 0) return longest;
  return exists(argument) ? std::string::npos : argument.find('=');
}

Array read_value(const std::string& name, const std::string& value, Names& files) {
  const std::string path = expand_home(value);
  // A file's name may begin with a bracket, but a file named "1" must not change what "n=1" means.
  if (formats::is_literal(value) && (value.ends_with(']') || !value.starts_with('[') || !exists(path))) {
    return formats::parse_literal(value);
  }
  if (!exists(path)) fail("'{}' is neither a file nor a literal such as 0.5, true or [1,2]", value);
  Array array;
  ir::read_file(files.emplace_back(path), [&](std::string_view bytes) { array = parse_one(bytes, name); });
  return array;
}

}  // namespace

Feeds read_feeds(const Program& program, const Names& arguments) {
  Names inputs;
  for (const Variable& input : program.inputs()) inputs.push_back(input.name());

  Feeds feeds;
  Names archives;
  for (const std::string& argument : arguments) {
    const size_t separator = find_separator(argument, inputs);
    if (separator == std::string::npos) {
      if (!exists(argument)) fail("--feed {}: there is no such file. To feed one input, write NAME=VALUE.", argument);
      archives.push_back(argument);
      continue;
    }
    const std::string name = argument.substr(0, separator);
    if (std::ranges::count(inputs, name) == 0) {
      fail("the program has no input named '{}'.{}", name, ir::suggestion(name, inputs));
    }
    if (feeds.arrays.contains(name)) fail("'{}' is fed twice", name);
    try {
      feeds.arrays[name] = read_value(name, argument.substr(separator + 1), feeds.files);
    } catch (const Error& error) {
      fail("--feed {}: {}", name, error.what());
    }
  }

  Feed archived;
  for (const std::string& path : archives) {
    Feed arrays;
    ir::read_file(feeds.files.emplace_back(path), [&](std::string_view bytes) { arrays = parse_all(bytes, inputs); });
    for (const auto& [name, array] : arrays) {
      if (feeds.arrays.contains(name) || archived.emplace(name, array).second) continue;
      fail("'{0}' is in two of the files. Choose one with --feed {0}=FILE.", name);
    }
  }
  feeds.arrays.merge(archived);
  return feeds;
}

}  // namespace refluent::cli
