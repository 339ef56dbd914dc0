#include "kernels/launch.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

namespace refluent::kernels {
namespace {

std::string_view text_of(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? text : "";
}

int number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? static_cast<int>(std::strtol(text, nullptr, 10)) : 0;
}

std::optional<Launch> with_size(const char* launcher, const char* variable) {
  if (text_of(variable).empty()) return std::nullopt;
  return Launch{launcher, variable, number_in(variable)};
}

std::optional<Launch> without_size(const char* launcher, const char* variable, const char* rank, const char* local) {
  if (text_of(variable).empty()) return std::nullopt;
  return Launch{launcher, variable, std::max(number_in(rank) + 1, number_in(local)), false};
}

}  // namespace

std::string Launch::describe() const {
  if (!is_exact && size < 2) return fmt::format("{} started this process", launcher);
  return fmt::format("{} started {}{} processes", launcher, is_exact ? "" : "at least ", size);
}

// An MPI that does not speak a launcher's protocol reports one rank and no error, so the launcher's own word is needed.
// Slurm comes last: mpirun inside an allocation starts its daemons as a step of another size. SLURM_NTASKS will not do,
// because a batch script has it too.
std::optional<Launch> find_launch() {
  const bool is_pmix_of_slurm = text_of("PMIX_NAMESPACE").starts_with("slurm.");
  const std::optional<Launch> pmix = without_size("a PMIx launcher", "PMIX_RANK", "PMIX_RANK", "MPI_LOCALNRANKS");
  for (const std::optional<Launch>& launch : {
           with_size("Open MPI's mpirun", "OMPI_COMM_WORLD_SIZE"),
           with_size("the launcher", "PMI_SIZE"),
           without_size("the launcher", "PMI_PORT", "PMI_ID", "MPI_LOCALNRANKS"),
           without_size("PALS", "PALS_RANKID", "PALS_RANKID", "PALS_LOCAL_SIZE"),
           is_pmix_of_slurm ? std::nullopt : pmix,
           with_size("srun", "SLURM_STEP_NUM_TASKS"),
           pmix,
       }) {
    if (launch) return launch->is_exact && launch->size < 2 ? std::nullopt : launch;
  }
  return std::nullopt;
}

}  // namespace refluent::kernels
