#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "program/program.h"

namespace refluent {

/// What a loop's step gives, and what the loop gives: the last carries, and the outputs stacked along a new axis 0.
struct LoopValues {
  Variables carries;
  Variables outputs = {};
};

struct ScanOptions {
  /// Needed if there are no sequences.
  std::optional<Size> length = std::nullopt;
  /// Visits the sequences from their end. Outputs stay in the sequences' order.
  bool reverse = false;
  /// The gradient keeps about the square root of the steps' carries, and recomputes the rest.
  bool recompute = false;
};

using ScanBody = std::function<LoopValues(const Variables& carries, const Variables& slices)>;

/// Runs `body` once for each index along axis 0 of the sequences. A carry keeps its type and size.
LoopValues scan(const Program& program, const ScanBody& body, const Variables& initial, const Variables& sequences,
                const ScanOptions& options = {}, Location location = Location::current());

struct WhileOptions {
  /// Reaching it ends the loop.
  std::optional<Size> max_iterations = std::nullopt;
  /// As for `scan`.
  bool recompute = false;
  /// Makes it an error to reach `max_iterations` while the condition still holds.
  bool strict = false;
};

using WhileCondition = std::function<Variable(const Variables& carries)>;
using WhileBody = std::function<LoopValues(const Variables& carries)>;

/// Runs `body` for as long as `condition`, a one-element bool, holds. `condition` is called twice while the program is
/// built: for the test before the first step, and for the test after each.
LoopValues while_loop(const Program& program, const WhileCondition& condition, const WhileBody& body,
                      const Variables& initial, const WhileOptions& options = {},
                      Location location = Location::current());

using Branch = std::function<Variables()>;

/// Runs one branch, chosen by a one-element bool. Their results agree in type and rank, and may differ in size.
Variables cond(const Input& flag, const Branch& if_true, const Branch& if_false);

using Function = std::function<Variables(const Variables& arguments)>;
using GradientFunction =
    std::function<Variables(const Variables& arguments, const Variables& outputs, const Variables& output_gradients)>;

/// `function(arguments)`, whose gradient recomputes the values inside it rather than keeping them.
Variables recompute(const Program& program, const Function& function, const Variables& arguments,
                    Location location = Location::current());

/// `forward(arguments)`, whose gradient is `backward`: one value for each argument, ignored for one that is not a
/// float. A value that needs a gradient must be an argument; capturing it is refused when the gradient is asked for.
Variables custom_gradient(const Program& program, const Function& forward, const GradientFunction& backward,
                          const Variables& arguments, Location location = Location::current());

struct CustomGradientOptions {
  /// `backward` holds for the first order alone, as a rule of JAX's does. Once something has been computed from a
  /// derivative that used it, the derivative of that goes through the ops of `forward`.
  bool once = false;
};

Variables custom_gradient(const Program& program, const Function& forward, const GradientFunction& backward,
                          const Variables& arguments, const CustomGradientOptions& options,
                          Location location = Location::current());

}  // namespace refluent
