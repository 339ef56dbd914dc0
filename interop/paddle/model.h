// A Paddle inference model in memory.
#pragma once

#include <filesystem>

#include "interop/attributes.h"

namespace refluent::importers::paddle {

/// The variables in each filled slot.
using Slots = std::map<std::string, Names, std::less<>>;

struct Operation {
  std::string type;
  Slots inputs;
  Slots outputs;
  Attributes attributes;
};

struct Declaration {
  std::optional<DType> dtype;
  Shape shape;
  bool is_array = false;
  bool is_parameter = false;
  std::optional<DType> narrow = std::nullopt;  // What it was, if `dtype` is widened.
};

struct Block {
  std::map<std::string, Declaration> variables;
  std::vector<Operation> operations;
};

/// The program file that `path`, which may be a folder, stands for.
std::filesystem::path find_program(const std::filesystem::path& path);

/// The blocks, of which there is at least one. Adds to `unsupported` the types that it meets and cannot take.
std::vector<Block> read_program(const std::filesystem::path& file, Unsupported& unsupported);

/// Every parameter of `root`, from the files beside the program, or none if there are no such files.
std::map<std::string, Array> read_parameters(const std::filesystem::path& file, const Block& root);

/// Our type for one of Paddle's numbered ones, if there is one. 16-bit floats widen to float32.
std::optional<DType> element_type(int64_t number);
/// The type itself, if it is one of those 16-bit floats.
std::optional<DType> narrow_float(int64_t number);
/// "uint8".
std::string element_name(int64_t number);

}  // namespace refluent::importers::paddle
