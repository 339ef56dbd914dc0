#include <list>
#include <memory>

#include "cli/claim.h"
#include "cli/commands.h"
#include "cli/display.h"
#include "cli/feeds.h"
#include "cli/setup.h"
#include "cli/stop.h"
#include "graph/messages.h"
#include "interop/arrays/literal.h"
#include "training/log.h"
#include "training/loop.h"
#include "training/ranks.h"

namespace refluent::cli {
namespace {

using Names = std::vector<std::string>;
using training::Dataset;

training::Padding parse_padding(const Names& arguments) {
  training::Padding padding;
  for (const std::string& argument : arguments) {
    const size_t separator = argument.rfind('=');
    const std::string value = separator == std::string::npos ? "" : argument.substr(separator + 1);
    if (value.empty() || value.starts_with('[') || !formats::is_literal(value)) {
      ir::fail("--pad {}: give an array's name and a number, such as tokens=0 or labels=-100", argument);
    }
    padding[argument.substr(0, separator)] = formats::parse_literal(value).item<double>();
  }
  return padding;
}

template <typename T>
const T* pointer_to(const std::optional<T>& value) {
  return value ? &*value : nullptr;
}

// Everything that a job needs. Making it does not communicate, and finds the faults that need no step to show.
class Preparation {
 public:
  explicit Preparation(const TrainArguments& arguments)
      : arguments_(arguments),
        options_(arguments.loop),
        model_(open_program(arguments, arguments.state)),
        program_checksum_(training::checksum_of(model_.program)),
        fixed_(read_feeds(model_.program, arguments.feeds)),
        data_(open_dataset("--data", arguments.data)),
        evaluation_(arguments.evaluation.empty() ? std::optional<Dataset>()
                                                 : open_dataset("--eval", arguments.evaluation)),
        stepper_(model_.program,
                 training::make_objective(model_.program, model_.scope, data_, arguments.objective,
                                          options_.schedule.varies_rate()),
                 {data_.shapes(), fixed_.arrays}, arguments.objective.reduction, options_.schedule.accumulate,
                 arguments.executor, caught_signal),
        timetable_(options_.schedule, data_.rows(), stepper_.needs_pairs()),
        steps_(training::describe_steps(program_checksum_, data_, fixed_.arrays, arguments.objective, timetable_)) {
    stepper_.require_fit(data_, timetable_.batch_sizes(), /*trains=*/true);
    if (evaluation_) {
      const int64_t rows = evaluation_->rows();
      const int64_t batch_size = options_.schedule.batch_size;
      stepper_.require_fit(*evaluation_, {std::min(rows, batch_size), rows % batch_size}, /*trains=*/false);
    }
    steps_.push_back(training::describe_best(options_, pointer_to(evaluation_)));
    if (options_.checkpoint) checkpoint_.emplace(*options_.checkpoint, model_.program, timetable_, steps_);
    if (options_.best) {
      Names metrics;
      for (const auto& reported : stepper_.reported()) metrics.push_back(reported.name);
      best_.emplace(training::Checkpoint(*options_.best, model_.program, timetable_, steps_), options_.best_by,
                    metrics);
    }
    if (training::leads()) check_destinations();
  }

  training::Description describe() const {
    training::Description all = steps_;
    std::ranges::copy(training::describe_course(model_.scope, pointer_to(evaluation_), arguments_.objective, options_,
                                                arguments_.executor),
                      std::back_inserter(all));
    return all;
  }

  const std::string& import_report() const { return model_.report; }

  training::TrainingJob job() const {
    return {model_.program,          stepper_,          timetable_,   data_,   pointer_to(evaluation_),
            pointer_to(checkpoint_), pointer_to(best_), model_.scope, options_};
  }

 private:
  Dataset open_dataset(const std::string& option, const Names& values) {
    const training::Padding padding = parse_padding(arguments_.padding);
    Names inputs = input_names(model_.program);
    if (const auto labels = training::labels_of(model_.program, arguments_.objective)) inputs.push_back(*labels);
    std::ranges::copy(Dataset::names_of_lengths(padding), std::back_inserter(inputs));
    formats::StoredArrays arrays = open_arrays(option, inputs, values, model_.files);
    std::erase_if(arrays, [&](const auto& entry) { return fixed_.arrays.contains(entry.first); });
    return {std::move(arrays), option, padding};
  }

  void check_destinations() {
    Names in_use = model_.files;
    in_use.insert(in_use.end(), fixed_.files.begin(), fixed_.files.end());
    in_use.insert(in_use.end(), model_.state_files.begin(), model_.state_files.end());
    for (const std::optional<std::string>& path : {options_.checkpoint, options_.best}) {
      if (!path) continue;
      claim_state(*path, in_use);
      in_use.push_back(*path);
    }
    claim_destinations({options_.log, options_.weights}, in_use);
    for (const std::optional<std::string>& path :
         {options_.checkpoint, options_.best, options_.log, options_.weights}) {
      if (path) claims_.emplace_back(*path);
    }
    if (options_.log) training::Log::require_replaceable(*options_.log);
    if (checkpoint_ && !options_.resume) checkpoint_->require_replaceable();
    if (best_) best_->checkpoint().require_checkpoint();
    if (best_ && !options_.resume && training::job_in(*options_.best) != training::JobState::kNone) {
      ir::warn(fmt::format("'{}' holds a checkpoint of an earlier job, and will be replaced", *options_.best));
    }
    if (!checkpoint_ && !best_ && !options_.weights) {
      ir::warn("there is no --checkpoint, so the trained parameters will not be kept");
    }
  }

  const TrainArguments& arguments_;
  const training::LoopOptions& options_;
  Opened model_;
  std::string program_checksum_;  // From before anything was attached to it.
  Feeds fixed_;
  Dataset data_;
  std::optional<Dataset> evaluation_;
  training::Stepper stepper_;
  training::Timetable timetable_;
  training::Description steps_;
  std::optional<training::Checkpoint> checkpoint_;
  std::optional<training::Best> best_;
  std::list<Claim> claims_;
};

int prepare_and_run(TrainArguments arguments) {
  const int threads = training::threads_for_rank();
  if (arguments.executor.threads == 0) arguments.executor.threads = threads;
  std::optional<Preparation> prepared;
  training::on_every_rank([&] { prepared.emplace(arguments); });
  if (kernels::communicator().size() > 1) training::require_agreement(prepared->describe());

  const training::TrainingJob job = prepared->job();
  const training::Progress start = arguments.loop.resume ? job.checkpoint->resume(job.scope) : training::Progress();
  catch_stop_signals();
  const std::unique_ptr<training::Observer> observer =
      training::leads() ? std::make_unique<Display>(job.timetable) : std::make_unique<training::Observer>();
  if (!prepared->import_report().empty()) observer->line(prepared->import_report());
  const int signal = training::run_epochs(job, start, *observer);
  return signal == 0 ? 0 : kStoppedBySignal + signal;
}

}  // namespace

int train(const TrainArguments& arguments) {
  if (!training::leads()) set_warning_handler(nullptr);
  int status = kFailed;
  try {
    training::on_every_rank([&] { status = prepare_and_run(arguments); });
  } catch (const training::SharedError& error) {
    status = kFailed;
    if (training::leads()) fmt::print(stderr, "error: {}\n", error.what());
  }
  // It waits for all: a launcher may end the job as soon as one rank has exited, and rank 0 may still be writing.
  kernels::communicator().leave();
  return status;
}

}  // namespace refluent::cli
