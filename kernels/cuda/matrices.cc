// How the prelude's solves and factorisations are launched.
#include "kernels/cuda/compile.h"
#include "kernels/cuda/matrix_fault.h"
#include "kernels/matrix_errors.h"

namespace refluent::kernels::cuda {
namespace {

constexpr int64_t kPanelWidth = 32;
// A matrix of more elements has a whole block.
constexpr int64_t kMostForThread = 64;
// One block is too few for more than this.
constexpr int64_t kMostForBlock = int64_t{128} * 128;

// From what the prelude's `Faults` reports.
Error describe_fault(const GpuStream::Numbers& numbers) {
  const auto [member, members, fault, detail, rows] = numbers;
  const auto cause = [&]() -> Error {
    switch (static_cast<MatrixFault>(fault)) {
      case MatrixFault::kSingular:
        return singular_matrix(detail);
      case MatrixFault::kIndefinite:
        return indefinite_matrix(detail);
      case MatrixFault::kNotFinite:
        return matrix_not_finite();
      case MatrixFault::kNoSuchRow:
        return {ErrorKind::kIndex, index_out_of_range(detail, rows)};
      default:
        return not_converged();
    }
  };
  return in_stack(cause(), member, members);
}

/// The matrices of one operand, and the launches that work on them.
class Stack {
 public:
  Stack(Launches& launches, const Layout& layout)
      : members(extent(layout.shape, 0, std::ssize(layout.shape) - 2)),
        rows(layout.shape.end()[-2]),
        columns(layout.shape.back()),
        launches_(launches),
        faults_(launches.scratch(DType::kInt64, 2 * members)) {}

  std::string number(int64_t value) const { return launches_.number(value); }
  std::string panel(int64_t first, int64_t end) const {
    return fmt::format("Panel{{{}, {}}}", number(first), number(end));
  }

  /// The function takes the pointers, its faults' if it `can_fail`, the stack, and the arguments.
  void for_each(int64_t count, int64_t steps, const std::string& function, std::vector<Pointer> pointers,
                const std::string& arguments, bool can_fail) const {
    const std::string stack = fmt::format("Stack{{{}, {}, {}}}", number(members), number(rows), number(columns));
    Launches::Call call{function, std::move(pointers), arguments.empty() ? stack : stack + ", " + arguments};
    call.steps = steps;
    if (can_fail) {
      call.pointers.push_back(faults_);
      call.error = Error(ErrorKind::kCheck, "a matrix will not do");
      call.describe = describe_fault;
    }
    launches_.for_each(count, call);
  }

  /// Gives each member a team, which goes through its elements so many times.
  void for_teams(int64_t passes, const std::string& function, const std::vector<Pointer>& pointers,
                 const std::string& arguments, bool can_fail) const {
    const int lanes = std::max({rows * columns, rows, columns}) <= kMostForThread ? 1 : kBlockThreads;
    for_each(members * lanes, passes * ceil_divide(rows * columns, lanes), fmt::format("{}<{}>", function, lanes),
             pointers, arguments, can_fail);
  }

  /// A lone member has reported its own.
  void report_first_fault() const {
    if (members <= 1) return;
    for_each(kBlockThreads, ceil_divide(members, kBlockThreads), "report_first_fault<kBlockThreads>", {}, "", true);
  }

  /// Calls `visit(first, end)` for each panel of so many steps, and once if there are none.
  static void for_each_panel(int64_t steps, const std::function<void(int64_t, int64_t)>& visit) {
    for (int64_t first = 0; first == 0 || first < steps; first += kPanelWidth)
      visit(first, std::min(first + kPanelWidth, steps));
  }

  void eliminate_rest(bool is_cholesky, Pointer factors, int64_t first, int64_t end) const {
    for_each(members * (rows - end) * (columns - end), end - first, fmt::format("eliminate_rest<{}>", is_cholesky),
             {factors}, panel(first, end), false);
  }

  /// A factorisation in float64, by one team for each member, which has so many elements of scratch memory.
  void factor_whole(int64_t passes, const std::string& function, std::vector<Pointer> pointers, int64_t room,
                    const std::string& arguments, bool can_fail) const {
    if (rows * columns > kMostForBlock) launches_.fall_back("one block of threads factors each of its large matrices");
    pointers.push_back(launches_.scratch(DType::kFloat64, members * room));
    for_teams(passes, function, pointers, arguments + ", " + number(room), can_fail);
    if (can_fail) report_first_fault();
  }

  const int64_t members, rows, columns;

 private:
  Launches& launches_;
  Pointer faults_;
};

// A kernel has parameters for the vectors, whether or not it gives any.
std::vector<Pointer> padded(std::vector<Pointer> operands, size_t count) {
  const Pointer last = operands.back();
  operands.resize(count, last);
  return operands;
}

// About how often Jacobi's method goes through a matrix, for each of its columns.
constexpr int64_t kJacobiPasses = 30;

}  // namespace

void add_cholesky(Launches& launches, const Request& request) {
  const Stack stack(launches, request.inputs[0]);
  const bool is_lenient = request.attributes.flag("lenient");
  Stack::for_each_panel(stack.rows, [&](int64_t first, int64_t end) {
    stack.for_teams(end - first, "cholesky_panel", launches.operands(),
                    fmt::format("{}, {}", stack.panel(first, end), is_lenient), true);
    stack.eliminate_rest(true, launches.operands()[1], first, end);
  });
  if (!is_lenient) stack.report_first_fault();
}

void add_lu(Launches& launches, const Request& request) {
  const Stack stack(launches, request.inputs[0]);
  Stack::for_each_panel(std::min(stack.rows, stack.columns), [&](int64_t first, int64_t end) {
    stack.for_teams(end - first, "lu_panel", launches.operands(), stack.panel(first, end), false);
    stack.eliminate_rest(false, launches.operands()[1], first, end);
  });
}

void add_solve(Launches& launches, const Request& request) {
  const Stack stack(launches, request.output());
  const bool is_lu = request.kind == ir::OpKind::kSolve;
  const std::vector<Pointer>& operands = launches.operands();
  const Pointer matrices = operands[is_lu ? 1 : 0];
  const Pointer orders = is_lu ? operands[2] : launches.scratch(DType::kInt64, 1);
  const Pointer x = operands.back();
  const std::string how = fmt::format("Solve{{{}, {}, {}, {}}}", is_lu, !is_lu && request.attributes.flag("upper"),
                                      request.attributes.flag("transpose"), !is_lu && request.attributes.flag("unit"));
  // One launch does both sweeps of a system that is one panel.
  const int sweeps = is_lu ? 2 : 1;
  const int at_once = stack.rows <= kPanelWidth ? sweeps : 1;
  for (int sweep = 0; sweep < sweeps; sweep += at_once) {
    Stack::for_each_panel(stack.rows, [&](int64_t first, int64_t end) {
      const std::string arguments =
          fmt::format("{}, {}, {}", how, stack.panel(sweep, sweep + at_once), stack.panel(first, end));
      stack.for_each(stack.members * std::max<int64_t>(stack.columns, 1), (end - first) * (end - first),
                     "substitute_panel", {matrices, orders, operands.end()[-2], x}, arguments, true);
      stack.for_each(stack.members * (stack.rows - end) * stack.columns, end - first, "substitute_rest",
                     {matrices, orders, x}, arguments, false);
    });
  }
  stack.report_first_fault();
}

void add_qr(Launches& launches, const Request& request) {
  const Stack stack(launches, request.inputs[0]);
  const int64_t inner = request.output().shape.back();
  const int64_t room = (stack.rows * (stack.columns + inner)) + stack.rows;
  stack.factor_whole(4 * inner, "factor_qr", launches.operands(), room, stack.number(inner), false);
}

void add_eigh(Launches& launches, const Request& request) {
  const Stack stack(launches, request.inputs[0]);
  const bool has_vectors = !request.attributes.flag("values_only");
  const int64_t room = stack.rows * (((has_vectors ? 2 : 1) * stack.rows) + 1);
  stack.factor_whole(kJacobiPasses * stack.rows, "factor_eigh", padded(launches.operands(), 3), room,
                     fmt::format("{}", has_vectors), true);
}

void add_svd(Launches& launches, const Request& request) {
  const Stack stack(launches, request.inputs[0]);
  const bool has_vectors = !request.attributes.flag("values_only");
  const auto [count, length] = std::minmax(stack.rows, stack.columns);
  const int64_t inner = request.attributes.flag("complete") ? length : count;
  const int64_t for_vectors = (count * (length + (2 * count))) + (length * inner);
  stack.factor_whole(kJacobiPasses * count, "factor_svd", padded(launches.operands(), 4),
                     (count * (length + 1)) + (has_vectors ? for_vectors : 0),
                     fmt::format("{}, {}", has_vectors, stack.number(inner)), true);
}

}  // namespace refluent::kernels::cuda
