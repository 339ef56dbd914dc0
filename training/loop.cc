#include "training/loop.h"

#include "base/random.h"
#include "graph/messages.h"
#include "training/log.h"
#include "training/ranks.h"

namespace refluent::training {
namespace {

using Clock = std::chrono::steady_clock;
using Tallies = std::map<std::string, Tally>;

double seconds_since(Clock::time_point start) { return std::chrono::duration<double>(Clock::now() - start).count(); }

class EpochLoop {
 public:
  EpochLoop(const TrainingJob& job, const Progress& start, Observer& observer)
      : job_(job), schedule_(job.options.schedule), observer_(observer), progress_(start), saved_(start) {}

  int run() {
    try {
      begin();
      while (!job_.timetable.is_over(progress_) && stop_ == 0) run_epoch();
      return end();
    } catch (const SharedError& error) {
      throw SharedError(rescue_from(fmt::format("{}: {}", place(), error.what())));
    } catch (const std::bad_alloc&) {
      throw SharedError(rescue_from(share_failure(place() + ": out of memory")));
    } catch (const std::exception& error) {
      throw SharedError(rescue_from(share_failure(fmt::format("{}: {}", place(), error.what()))));
    }
  }

 private:
  void begin() {
    if (!leads_) return;
    if (job_.best != nullptr && progress_.best && job_in(job_.best->checkpoint().path()) == JobState::kNone) {
      ir::warn(fmt::format("'{}' is missing, so the best is chosen from here on", job_.best->checkpoint().path()));
      progress_.best.reset();
    }
    if (job_.timetable.is_over(progress_)) {
      observer_.line(fmt::format("'{}' has finished {} {} already", job_.checkpoint->path(),
                                 progress_.rows == 0 ? "epoch" : "step",
                                 progress_.rows == 0 ? progress_.epochs : progress_.steps));
      return;
    }
    if (job_.options.log) log_.emplace(*job_.options.log, progress_);
    if (progress_.steps > 0) observer_.line(fmt::format("resuming after step {}", progress_.steps));
  }

  int end() {
    if (!job_.timetable.is_over(progress_)) {
      save();
      observer_.line(fmt::format("stopped after step {}{}", progress_.steps,
                                 job_.checkpoint != nullptr ? "; add --resume to go on" : ""));
      return stop_;
    }
    if (leads_ && job_.options.weights) {
      const Scope scope = job_.scope.new_scope();
      if (job_.best != nullptr && progress_.best) scope.load(job_.best->checkpoint().path());
      save_weights(*job_.options.weights, job_.program, scope);
    }
    return 0;
  }

  void run_epoch() {
    const int64_t rows = job_.data.rows();
    const Order order(
        rows, schedule_.shuffles ? std::optional(ir::fold_key(schedule_.seed, progress_.epochs)) : std::nullopt);
    const Clock::time_point start = Clock::now();
    const int64_t first_row = progress_.rows;
    const auto rate = [&] { return static_cast<double>(progress_.rows - first_row) / seconds_since(start); };
    const auto next_batch = [&] { return job_.timetable.batch_after(progress_.rows); };
    while (next_batch().count > 0 && job_.timetable.has_steps_left(progress_)) {
      if (stop_ != 0) return;
      const Report metrics = step(next_batch(), order);
      observer_.step(progress_, metrics, rate());
    }
    const Log::Record record{"epoch", progress_.epochs + 1, progress_.steps, progress_.rows, seconds_since(start)};
    const double rows_per_second = rate();

    const Clock::time_point evaluation_start = Clock::now();
    const std::optional<Report> evaluated = evaluate();
    if (!evaluated) return;
    const Report trained = summary(progress_.tallies);
    if (log_) log_->write(record, trained);
    if (log_ && job_.evaluation != nullptr) {
      log_->write({"eval", record.epoch, record.step, job_.evaluation->rows(), seconds_since(evaluation_start)},
                  *evaluated);
    }
    observer_.epoch(record.epoch, trained, *evaluated, rows_per_second);
    // An epoch that the limit on steps cut short can go on under a higher one.
    Progress reported = next_batch().count > 0
                            ? progress_
                            : Progress{.epochs = record.epoch, .steps = progress_.steps, .best = progress_.best};
    reported.is_reported = true;
    if (leads_ && job_.best != nullptr) job_.best->consider(*evaluated, job_.scope, reported);
    progress_ = reported;
    save();
  }

  Report step(RowRange batch, const Order& order) {
    const Clock::time_point start = Clock::now();
    doing_ = Doing::kStep;
    const double rate_factor = job_.timetable.rate_factor(progress_.steps);
    const StepOutcome outcome = job_.stepper.train(job_.data, order, batch, rate_factor, job_.scope);
    doing_ = Doing::kOther;
    stop_ = outcome.stop;
    progress_.rows += batch.count;
    ++progress_.steps;
    progress_.is_reported = false;
    add(outcome, batch.count, progress_.tallies);
    Report metrics;
    for (const auto& reported : job_.stepper.reported()) {
      metrics.emplace_back(reported.name, outcome.metrics[metrics.size()]);
    }
    if (log_) {
      Report logged = metrics;
      if (schedule_.varies_rate()) logged.emplace_back("lr_factor", rate_factor);
      log_->write({"step", progress_.epochs + 1, progress_.steps, batch.count, seconds_since(start)}, logged);
    }
    if (job_.options.checkpoint_every > 0 && progress_.steps % job_.options.checkpoint_every == 0) save();
    return metrics;
  }

  // Gives nothing if a request to stop cuts it short. A resumed job then begins with it.
  std::optional<Report> evaluate() {
    if (job_.evaluation == nullptr) return Report();
    // Its draws are counted apart, so that evaluating leaves no trace in the checkpoint.
    const Scope scope = job_.scope.new_scope();
    Tallies tallies;
    doing_ = Doing::kEvaluation;
    for (int64_t row = 0; row < job_.evaluation->rows(); row += schedule_.batch_size) {
      if (stop_ != 0) return std::nullopt;
      const RowRange batch{row, std::min(schedule_.batch_size, job_.evaluation->rows() - row)};
      const StepOutcome outcome = job_.stepper.evaluate(*job_.evaluation, batch, scope);
      stop_ = outcome.stop;
      add(outcome, batch.count, tallies);
    }
    doing_ = Doing::kOther;
    return summary(tallies);
  }

  void add(const StepOutcome& outcome, int64_t rows, Tallies& tallies) const {
    for (size_t i = 0; i < outcome.metrics.size(); ++i) {
      const auto& [name, adds_up] = job_.stepper.reported()[i];
      tallies[name].total += outcome.metrics[i] * static_cast<double>(adds_up ? 1 : rows);
      tallies[name].rows += rows;
    }
  }

  Report summary(const Tallies& tallies) const {
    Report report;
    for (const auto& [name, adds_up] : job_.stepper.reported()) {
      if (const auto found = tallies.find(name); found != tallies.end()) {
        report.emplace_back(name, found->second.total / static_cast<double>(adds_up ? 1 : found->second.rows));
      }
    }
    return report;
  }

  void save() {
    const bool is_saved = progress_.steps == saved_.steps && progress_.epochs == saved_.epochs &&
                          progress_.is_reported == saved_.is_reported;
    if (!leads_ || job_.checkpoint == nullptr || is_saved) return;
    doing_ = Doing::kSaving;
    job_.checkpoint->save(job_.scope, progress_);
    doing_ = Doing::kOther;
    saved_ = progress_;
  }

  // Saves what can be saved. Returns the message, with what the checkpoint holds.
  std::string rescue_from(std::string message) {
    if (!leads_ || job_.checkpoint == nullptr) return message;
    try {
      if (doing_ != Doing::kSaving) save();
    } catch (const Error& error) {
      message += fmt::format("\n  Also, {}", error.what());
    }
    if (saved_.steps == 0) return message;
    return fmt::format("{}\n  '{}' holds the state after step {}.", message, job_.checkpoint->path(), saved_.steps);
  }

  std::string place() const {
    if (doing_ == Doing::kEvaluation) return fmt::format("--eval after epoch {}", progress_.epochs + 1);
    if (doing_ == Doing::kStep) return fmt::format("step {}, in epoch {}", progress_.steps + 1, progress_.epochs + 1);
    return fmt::format("after step {}", progress_.steps);
  }

  enum class Doing : uint8_t { kStep, kEvaluation, kSaving, kOther };

  const TrainingJob& job_;
  const Schedule& schedule_;
  Observer& observer_;
  const bool leads_ = leads();
  std::optional<Log> log_;
  Progress progress_;
  Progress saved_;
  Doing doing_ = Doing::kOther;
  int stop_ = 0;
};

}  // namespace

int run_epochs(const TrainingJob& job, const Progress& start, Observer& observer) {
  return EpochLoop(job, start, observer).run();
}

}  // namespace refluent::training
