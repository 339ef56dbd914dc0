// Which rows each step of a job takes, at what rate, and when the job is over.
#pragma once

#include "training/dataset.h"
#include "training/options.h"
#include "training/progress.h"

namespace refluent::training {

class Timetable {
 public:
  /// If the program `needs_pairs` of rows, a last row that would be alone joins the batch before it.
  Timetable(Schedule schedule, int64_t rows, bool needs_pairs);

  const Schedule& schedule() const { return schedule_; }
  int64_t rows() const { return rows_; }
  int64_t epochs() const { return epochs_; }
  int64_t steps() const { return steps_; }
  /// Those that an epoch trains on.
  int64_t rows_in_epoch() const;
  /// The sizes of the first and the last batch of an epoch.
  std::vector<int64_t> batch_sizes() const;

  /// The batch after that many rows of an epoch. It is empty at the epoch's end.
  RowRange batch_after(int64_t rows) const;
  bool has_steps_left(const Progress& progress) const;
  bool is_over(const Progress& progress) const;
  double rows_left(const Progress& progress) const;

  /// What the learning rate is multiplied by, after that many steps.
  double rate_factor(int64_t steps) const;

 private:
  Schedule schedule_;
  int64_t rows_;
  bool needs_pairs_;
  int64_t steps_in_epoch_;
  int64_t epochs_;
  int64_t steps_;
};

}  // namespace refluent::training
