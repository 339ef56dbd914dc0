#include "cli/feeds.h"

#include <cstdlib>
#include <filesystem>

#include "base/file.h"
#include "graph/messages.h"
#include "interop/arrays/foreign.h"
#include "interop/arrays/literal.h"
#include "interop/arrays/npy.h"
#include "interop/arrays/npz.h"
#include "interop/arrays/safetensors.h"

namespace refluent::cli {
namespace {

using formats::StoredArray;
using formats::StoredArrays;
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
StoredArrays parse_archive(std::string_view bytes, const Names& wanted, Names& names) {
  const auto note = [&](const std::string& name) {
    names.push_back(name);
    return std::ranges::count(wanted, name) > 0;
  };
  if (formats::is_npz(bytes)) return formats::unpack_npz(bytes, note);
  if (!formats::is_safetensors(bytes)) formats::refuse_foreign(bytes, "a .npy, .npz or safetensors file");
  StoredArrays arrays = formats::view_safetensors(bytes, note);
  std::erase_if(arrays, [&](const auto& entry) { return std::ranges::count(wanted, entry.first) == 0; });
  return arrays;
}

std::string holdings(const Names& names) { return names.empty() ? "no arrays" : ir::quoted_list(names); }

StoredArray parse_one(std::string_view bytes, const std::string& input) {
  if (formats::is_npy(bytes)) return formats::view_npy(bytes);
  Names names;
  StoredArrays arrays = parse_archive(bytes, {input}, names);
  if (arrays.empty() && names.size() == 1) arrays = parse_archive(bytes, Names(names), names);
  if (arrays.empty()) fail("it has no array named '{}'. It holds {}.", input, holdings(names));
  return arrays.begin()->second;
}

StoredArrays parse_all(std::string_view bytes, const Names& inputs, std::string_view option) {
  if (formats::is_npy(bytes)) fail("its array has no name. Say which input it feeds: {} NAME=FILE.", option);
  Names names;
  StoredArrays arrays = parse_archive(bytes, inputs, names);
  if (arrays.empty()) fail("it holds {}, but the inputs to feed are {}", holdings(names), holdings(inputs));
  return arrays;
}

// Arrays that point into the file keep it open.
StoredArrays open_file(const std::string& path, const std::function<StoredArrays(std::string_view)>& parse) {
  StoredArrays arrays;
  ir::map_file(path, [&](std::string_view bytes, const std::shared_ptr<const void>& owner) {
    for (auto& [name, array] : arrays = parse(bytes)) {
      if (!array.owner) array.owner = owner;
    }
  });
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

StoredArray open_value(const std::string& name, const std::string& value, Names& files) {
  const std::string path = expand_home(value);
  // A file's name may begin with a bracket, but a file named "1" must not change what "n=1" means.
  if (formats::is_literal(value) && (value.ends_with(']') || !value.starts_with('[') || !exists(path))) {
    return StoredArray(formats::parse_literal(value));
  }
  if (!exists(path)) fail("'{}' is neither a file nor a literal such as 0.5, true or [1,2]", value);
  const auto parse = [&](std::string_view bytes) { return StoredArrays{{name, parse_one(bytes, name)}}; };
  return open_file(files.emplace_back(path), parse).at(name);
}

}  // namespace

Names input_names(const Program& program) {
  Names inputs;
  for (const Variable& input : program.inputs()) inputs.push_back(input.name());
  return inputs;
}

StoredArrays open_arrays(std::string_view option, const Names& inputs, const Names& arguments, Names& files) {
  StoredArrays named;
  Names archives;
  for (const std::string& argument : arguments) {
    const size_t separator = find_separator(argument, inputs);
    if (separator == std::string::npos) {
      if (!exists(argument)) {
        fail("{} {}: there is no such file. To feed one input, write NAME=VALUE.", option, argument);
      }
      archives.push_back(argument);
      continue;
    }
    const std::string name = argument.substr(0, separator);
    if (std::ranges::count(inputs, name) == 0) {
      fail("the program has no input named '{}'.{}", name, ir::suggestion(name, inputs));
    }
    if (named.contains(name)) fail("'{}' is fed twice", name);
    try {
      named.emplace(name, open_value(name, argument.substr(separator + 1), files));
    } catch (const Error& error) {
      fail("{} {}: {}", option, name, error.what());
    }
  }

  StoredArrays archived;
  for (const std::string& path : archives) {
    const auto parse = [&](std::string_view bytes) { return parse_all(bytes, inputs, option); };
    for (const auto& [name, array] : open_file(files.emplace_back(path), parse)) {
      if (named.contains(name) || archived.emplace(name, array).second) continue;
      fail("'{0}' is in two of the files. Choose one with {1} {0}=FILE.", name, option);
    }
  }
  named.merge(archived);
  return named;
}

Feeds read_feeds(const Program& program, const Names& arguments) {
  Feeds feeds;
  feeds.arrays = formats::decode(open_arrays("--feed", input_names(program), arguments, feeds.files));
  return feeds;
}

}  // namespace refluent::cli
