// What the launcher that started this process says of the job.
#pragma once

#include <optional>
#include <string>

namespace refluent::kernels {

struct Launch {
  /// "srun started 4 processes".
  std::string describe() const;

  std::string launcher;
  std::string variable;  // That gave it away.
  int size = 0;
  /// Some launchers tell only MPI how many processes there are. `size` is then the least that there can be.
  bool is_exact = true;
};

/// Nothing, if this process is known to be the only one.
std::optional<Launch> find_launch();

}  // namespace refluent::kernels
