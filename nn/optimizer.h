#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backward/backward.h"

namespace refluent::optim {

/// Appends updates to a program. Its state lives in the scope, as "<parameter>@<name>.<slot>", and is shared by all
/// its uses in one program. A new optimizer only has to define `update`.
class Optimizer {
 public:
  virtual ~Optimizer() = default;

  /// `append_backward`, then `apply_gradients`. Returns the gradients as they were before any clipping.
  std::vector<ParameterGradient> minimize(const Input& loss, const BackwardOptions& options = {});

  /// Assigns each parameter its next value. If a pair is refused, the program is unchanged.
  void apply_gradients(const std::vector<ParameterGradient>& gradients, Location location = Location::current());

 protected:
  /// What every optimizer can be told.
  struct Settings {
    std::string kind;  // The class, from which default names are made.
    Operand lr;
    std::optional<double> clip_norm;
    std::string name;
    bool lazy = false;  // Whether `Step::in_used_rows` leaves out any.
  };

  /// One parameter's step.
  struct Step {
    /// The slot of this name: zeros at first, in the parameter's shape and type.
    Variable state(const std::string& slot) const;
    /// Counts this step, and returns how many there have been, as a float64 scalar.
    Variable count() const;
    /// A scalar, in the parameter's type.
    Variable factor(const Variable& scalar) const;
    /// Assigns `value` to a slot, and returns it.
    static Variable store(const Variable& slot, const Variable& value);
    /// `next`, but `last` in each row that a lazy step leaves alone.
    Variable in_used_rows(const Variable& next, const Variable& last) const;

    Variable parameter;
    Variable gradient;
    Variable lr;              // A float64 scalar.
    std::string prefix;       // Of its slots' names.
    Variable used_rows = {};  // For a lazy step on a table: whether each row has a gradient.
  };

  explicit Optimizer(Settings settings);

  /// The parameter's next value.
  virtual Variable update(const Step& step) const = 0;

  /// Refuses an option that is negative, infinite or NaN, or not below `limit`.
  void require_range(const char* option, double value, std::optional<double> limit = std::nullopt) const;

 private:
  void require_usable_rate(const Program& program) const;
  const std::string& name_in(const Program& program);

  Settings settings_;
  std::map<uint64_t, std::string> default_names_;  // By the identity of each program that it has been used in.
};

}  // namespace refluent::optim
