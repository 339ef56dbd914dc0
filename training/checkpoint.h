// A scope and a job's place in its data, in one safetensors file.
#pragma once

#include <string>

#include "executor/executor.h"
#include "training/description.h"
#include "training/timetable.h"

namespace refluent::training {

enum class JobState : uint8_t { kNone, kUnfinished, kFinished };

/// Whether a file is a checkpoint, and of what kind of job.
JobState job_in(const std::string& path);

class Checkpoint {
 public:
  Checkpoint(std::string path, const Program& program, Timetable timetable, Description description);

  const std::string& path() const { return path_; }

  /// Loads the file on every rank, through rank 0. If there is none yet, the job is at its beginning. It refuses one
  /// that is damaged or has other parameters, and warns of any other way in which its job differed.
  Progress resume(const Scope& scope) const;

  /// Refuses to replace any file but a checkpoint.
  void require_checkpoint() const;
  /// Also refuses to replace that of a job that has not finished.
  void require_replaceable() const;

  void save(const Scope& scope, const Progress& progress) const;

 private:
  Progress load(std::string_view bytes, const Scope& scope) const;
  void require_own_parameters(const Feed& arrays, const Scope& scope, bool is_same_job) const;
  std::string order() const;

  std::string path_;
  Program program_;
  Timetable timetable_;
  Description description_;
};

/// Writes the program's parameters alone: no optimizer's state, no count of draws and no place in the data.
void save_weights(const std::string& path, const Program& program, const Scope& scope);

}  // namespace refluent::training
