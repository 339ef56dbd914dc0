#include <memory>

#include "base/file.h"
#include "cli/commands.h"
#include "cli/display.h"
#include "cli/feeds.h"
#include "cli/setup.h"
#include "cli/stop.h"
#include "graph/messages.h"
#include "training/loop.h"
#include "training/ranks.h"

namespace refluent::cli {
namespace {

using Names = std::vector<std::string>;
using training::Dataset;

// Everything that a job needs. Making it does not communicate, and finds the faults that need no step to show.
class Preparation {
 public:
  explicit Preparation(const TrainArguments& arguments)
      : model_(open_program(arguments.program, arguments.state)),
        fixed_(read_feeds(model_.program, arguments.feeds)),
        data_(open_dataset("--data", arguments.data, arguments)),
        evaluation_(arguments.evaluation.empty() ? std::optional<Dataset>()
                                                 : open_dataset("--eval", arguments.evaluation, arguments)),
        stepper_(model_.program, training::make_objective(model_.program, model_.scope, data_, arguments.objective),
                 {data_.shapes(), fixed_.arrays}, arguments.objective.reduction, arguments.executor, caught_signal),
        options_(arguments.loop) {
    stepper_.require_fit(data_, options_.schedule.batch_size, /*trains=*/true);
    if (evaluation_) stepper_.require_fit(*evaluation_, options_.schedule.batch_size, /*trains=*/false);
    if (options_.checkpoint) checkpoint_.emplace(*options_.checkpoint, model_.program, options_.schedule, data_.rows());
    if (training::leads()) check_destinations(arguments.state);
  }

  std::string describe() const {
    const training::Schedule& schedule = options_.schedule;
    return fmt::format("{} rows, {} to evaluate, --batch-size {}, --epochs {} and --seed {}", data_.rows(),
                       evaluation_ ? evaluation_->rows() : 0, schedule.batch_size, schedule.epochs, schedule.seed);
  }

  training::TrainingJob job() const {
    return {stepper_,     data_,   evaluation_ ? &*evaluation_ : nullptr, checkpoint_ ? &*checkpoint_ : nullptr,
            model_.scope, options_};
  }

 private:
  Dataset open_dataset(const std::string& option, const Names& values, const TrainArguments& arguments) {
    Names inputs = input_names(model_.program);
    if (const auto labels = training::labels_of(model_.program, arguments.objective)) inputs.push_back(*labels);
    formats::StoredArrays arrays = open_arrays(option, inputs, values, model_.files);
    std::erase_if(arrays, [&](const auto& entry) { return fixed_.arrays.contains(entry.first); });
    return {std::move(arrays), option};
  }

  void check_destinations(const std::optional<std::string>& state) const {
    Names in_use = model_.files;
    in_use.insert(in_use.end(), fixed_.files.begin(), fixed_.files.end());
    if (state) in_use.push_back(*state);
    claim_destinations({options_.checkpoint, options_.log}, in_use);
    if (checkpoint_ && !options_.resume) checkpoint_->require_replaceable();
    if (!checkpoint_) ir::warn("there is no --checkpoint, so the trained parameters will not be kept");
  }

  Opened model_;
  Feeds fixed_;
  Dataset data_;
  std::optional<Dataset> evaluation_;
  training::Stepper stepper_;
  training::LoopOptions options_;
  std::optional<training::Checkpoint> checkpoint_;
};

int prepare_and_run(TrainArguments arguments) {
  const int threads = training::threads_for_rank();
  if (arguments.executor.threads == 0) arguments.executor.threads = threads;
  std::optional<Preparation> prepared;
  training::on_every_rank([&] { prepared.emplace(arguments); });
  training::require_agreement(prepared->describe());

  const training::TrainingJob job = prepared->job();
  const training::Progress start = arguments.loop.resume ? job.checkpoint->resume(job.scope) : training::Progress();
  catch_stop_signals();
  const std::unique_ptr<training::Observer> observer =
      training::leads() ? std::make_unique<Display>(job.options.schedule.epochs, job.data.rows())
                        : std::make_unique<training::Observer>();
  const int signal = training::run_epochs(job, start, *observer);
  return signal == 0 ? 0 : kStoppedBySignal + signal;
}

}  // namespace

int train(const TrainArguments& arguments) {
  if (!training::leads()) set_warning_handler(nullptr);
  int status = kFailed;
  try {
    status = prepare_and_run(arguments);
  } catch (const training::SharedError& error) {
    if (training::leads()) fmt::print(stderr, "error: {}\n", error.what());
  }
  // Any other error leaves without this, and so takes the other ranks with it.
  training::leave_together();
  return status;
}

}  // namespace refluent::cli
