#include "training/timetable.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "base/messages.h"

namespace refluent::training {

Timetable::Timetable(Schedule schedule, int64_t rows, bool needs_pairs)
    : schedule_(std::move(schedule)), rows_(rows), needs_pairs_(needs_pairs) {
  constexpr int64_t kEndless = std::numeric_limits<int64_t>::max();
  const int64_t whole = rows / schedule_.batch_size;
  steps_in_epoch_ = whole + (batch_after(whole * schedule_.batch_size).count > 0 ? 1 : 0);
  if (steps_in_epoch_ == 0) {
    ir::fail("--drop-last leaves no batch: there are {} rows, and --batch-size is {}", rows, schedule_.batch_size);
  }
  const int64_t most_steps = schedule_.max_steps.value_or(kEndless);
  const int64_t most_epochs = ((most_steps - 1) / steps_in_epoch_) + 1;
  epochs_ = std::min(schedule_.epochs.value_or(schedule_.max_steps ? kEndless : 1), most_epochs);
  steps_ = epochs_ == most_epochs ? most_steps : epochs_ * steps_in_epoch_;
}

int64_t Timetable::rows_in_epoch() const {
  return schedule_.drops_last ? steps_in_epoch_ * schedule_.batch_size : rows_;
}

std::vector<int64_t> Timetable::batch_sizes() const {
  return {batch_after(0).count, batch_after((steps_in_epoch_ - 1) * schedule_.batch_size).count};
}

RowRange Timetable::batch_after(int64_t rows) const {
  const int64_t left = rows_ - rows;
  if (schedule_.drops_last) return {rows, left < schedule_.batch_size ? 0 : schedule_.batch_size};
  if (needs_pairs_ && left == 1 && rows > 0) return {rows, 0};
  return {rows, needs_pairs_ && left - 1 == schedule_.batch_size ? left : std::min(left, schedule_.batch_size)};
}

bool Timetable::has_steps_left(const Progress& progress) const {
  return !schedule_.max_steps || progress.steps < *schedule_.max_steps;
}

bool Timetable::is_over(const Progress& progress) const {
  // A job that resumes with other batches may need more epochs for its steps than were planned.
  const bool counts_epochs = schedule_.epochs || !schedule_.max_steps;
  return (counts_epochs && progress.epochs >= schedule_.epochs.value_or(1)) ||
         (!has_steps_left(progress) && progress.is_reported);
}

double Timetable::rows_left(const Progress& progress) const {
  const double by_epochs = (static_cast<double>(epochs_ - progress.epochs) * static_cast<double>(rows_in_epoch())) -
                           static_cast<double>(progress.rows);
  if (!schedule_.max_steps) return by_epochs;
  const auto steps = static_cast<double>(*schedule_.max_steps - progress.steps);
  return std::clamp(by_epochs, 0.0, steps * static_cast<double>(schedule_.batch_size));
}

double Timetable::rate_factor(int64_t steps) const {
  const int64_t warmup = schedule_.warmup;
  if (steps < warmup) return static_cast<double>(steps) / static_cast<double>(warmup);
  if (schedule_.decay == "constant") return 1;
  if (steps >= steps_) return 0;
  const double done = static_cast<double>(steps - warmup) / static_cast<double>(steps_ - warmup);
  return schedule_.decay == "linear" ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
}

}  // namespace refluent::training
