// A scope and a job's place in its data, in one safetensors file.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "executor/executor.h"
#include "training/options.h"

namespace refluent::training {

/// A metric over some batches.
struct Tally {
  double total = 0;
  int64_t rows = 0;
};

struct Progress {
  int64_t epochs = 0;  // That are over, and have been reported.
  int64_t rows = 0;    // Of the next epoch.
  int64_t steps = 0;
  std::map<std::string, Tally> tallies = {};  // Of those rows.
};

class Checkpoint {
 public:
  Checkpoint(std::string path, const Program& program, const Schedule& schedule, int64_t rows);

  const std::string& path() const { return path_; }

  /// Loads the file on every rank, through rank 0. If there is none yet, the job is at its beginning.
  Progress resume(const Scope& scope) const;

  /// Refuses to replace any file but the checkpoint of a job that has finished.
  void require_replaceable() const;

  /// It is an error, which leaves the old file, if a trained parameter is not finite.
  void save(const Scope& scope, const Progress& progress) const;

 private:
  Progress load(std::string_view bytes, const Scope& scope) const;
  std::string order() const;

  std::string path_;
  Program program_;
  Schedule schedule_;
  int64_t rows_;
};

}  // namespace refluent::training
