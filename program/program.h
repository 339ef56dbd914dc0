#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "base/array.h"
#include "graph/initializer.h"
#include "program/variable.h"

namespace refluent {

struct ProgramOptions {
  std::string name = "main";
  /// Decides initial values and random draws.
  int64_t seed = 0;
  /// The type of a float that is given none, and meets none.
  DType default_dtype = DType::kFloat32;
};

struct ParameterOptions {
  std::optional<DType> dtype = std::nullopt;
  Initializer init = {};
  bool trainable = true;
};

struct CloneOptions {
  /// Drops updates and dropout, and gives batch norm its running statistics.
  bool for_test = false;
};

/// A graph of ops. Copies are handles to one graph; `clone` makes another.
class Program {
 public:
  explicit Program(const ProgramOptions& options = {});

  const std::string& name() const;
  int64_t seed() const;
  /// What an empty `dtype` stands for, wherever a float is made.
  DType default_dtype() const;

  /// Declares an input, which a run feeds. Declaring it again returns it, if the two agree.
  Variable data(const std::string& name, const Shape& shape, std::optional<DType> dtype = std::nullopt,
                Location location = Location::current()) const;

  /// Declares a value that lives in the scope. Declaring it again returns it, if the two agree.
  Variable parameter(const std::string& name, const Shape& shape, const ParameterOptions& options = {},
                     Location location = Location::current()) const;

  /// A copy of `array`, stored in the program.
  Variable constant(const Array& array, Location location = Location::current()) const;
  Variable full(const Sizes& shape, const Operand& value, std::optional<DType> dtype = std::nullopt) const;
  Variable zeros(const Sizes& shape, std::optional<DType> dtype = std::nullopt,
                 Location location = Location::current()) const;
  Variable ones(const Sizes& shape, std::optional<DType> dtype = std::nullopt,
                Location location = Location::current()) const;

  /// The variable with this name, which may end in "@GRAD".
  Variable var(const std::string& name) const;

  Variables inputs() const;
  /// Every parameter but the optimizers' state.
  Variables parameters() const;
  /// The values that the program is for. None, until they are set.
  Variables outputs() const;
  void set_outputs(const Variables& outputs) const;

  /// A program of its own, from which this one's variables can also be fetched.
  Program clone(const CloneOptions& options = {}) const;

  /// Writes text if the name ends in ".pbtxt", and binary if not. An existing file is replaced whole or not at all.
  void save(const std::filesystem::path& path) const;
  static Program load(const std::filesystem::path& path);

  /// True if both are handles to one graph.
  bool operator==(const Program&) const = default;

 private:
  friend struct ir::Access;
  explicit Program(std::shared_ptr<ir::Graph> graph) : graph_(std::move(graph)) {}

  std::shared_ptr<ir::Graph> graph_;
};

/// The program as text for people to read.
std::string to_string(const Program& program);

/// Makes a new version of a parameter, and returns it. Ops built later read that version, and a run stores the last.
Variable assign(const Input& parameter, const Operand& value);

}  // namespace refluent
