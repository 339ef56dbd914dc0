// The job's place is in the file's metadata, so the file is also a plain state for any other reader.
#include "training/checkpoint.h"

#include <charconv>
#include <filesystem>
#include <set>

#include "base/file.h"
#include "graph/messages.h"
#include "interop/arrays/safetensors.h"
#include "kernels/communicator.h"
#include "program/builder.h"
#include "training/ranks.h"

namespace refluent::training {
namespace {

using formats::Metadata;
using ir::fail;

constexpr std::string_view kTotal = "train.total.";
constexpr std::string_view kCounted = "train.counted.";

template <typename T>
T number_in(const Metadata& metadata, const std::string& key) {
  const auto found = metadata.find(key);
  const std::string text = found == metadata.end() ? "" : found->second;
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || *end != '\0' || (std::is_integral_v<T> && number < 0)) {
    fail("its metadata is damaged: '{}' is not a count", key);
  }
  return number;
}

bool is_checkpoint(const Metadata& metadata) { return metadata.contains("train.steps"); }

Progress progress_in(const Metadata& metadata) {
  Progress progress{number_in<int64_t>(metadata, "train.epochs"), number_in<int64_t>(metadata, "train.rows"),
                    number_in<int64_t>(metadata, "train.steps")};
  progress.is_reported = progress.rows == 0 || metadata.contains("train.finished");
  if (metadata.contains("train.best")) progress.best = number_in<double>(metadata, "train.best");
  for (const auto& [key, text] : metadata) {
    if (!key.starts_with(kTotal)) continue;
    const std::string name = key.substr(kTotal.size());
    progress.tallies[name] = {number_in<double>(metadata, key),
                              number_in<int64_t>(metadata, std::string(kCounted) + name)};
  }
  return progress;
}

}  // namespace

JobState job_in(const std::string& path) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error) || std::filesystem::is_empty(path, error)) return JobState::kNone;
  try {
    Metadata metadata;
    ir::read_file(path, [&](std::string_view bytes) { metadata = formats::parse_metadata(bytes); });
    if (!is_checkpoint(metadata)) return JobState::kNone;
    // Earlier releases only counted epochs.
    const bool is_finished = metadata.contains("train.job") ? metadata.contains("train.finished")
                                                            : number_in<int64_t>(metadata, "train.epochs") >=
                                                                  number_in<int64_t>(metadata, "train.planned_epochs");
    return is_finished ? JobState::kFinished : JobState::kUnfinished;
  } catch (const Error&) {
    return JobState::kNone;
  }
}

Checkpoint::Checkpoint(std::string path, const Program& program, Timetable timetable, Description description)
    : path_(std::move(path)),
      program_(program),
      timetable_(std::move(timetable)),
      description_(std::move(description)) {}

std::string Checkpoint::order() const {
  const Schedule& schedule = timetable_.schedule();
  return fmt::format("{} rows with {}", timetable_.rows(),
                     schedule.shuffles ? fmt::format("--seed {}", schedule.seed) : "--no-shuffle");
}

Progress Checkpoint::resume(const Scope& scope) const {
  // Other ranks may be on machines that cannot see the file.
  std::string bytes;
  on_every_rank([&] {
    if (!leads() || !std::filesystem::exists(path_)) return;
    ir::read_file(path_, [&](std::string_view content) {
      if (content.empty()) fail("it is empty");
      bytes = content;
    });
  });
  bytes = kernels::first_text(kernels::communicator(), std::move(bytes));
  Progress progress;
  on_every_rank([&] {
    try {
      if (!bytes.empty()) progress = load(bytes, scope);
    } catch (const Error& error) {
      fail("cannot resume from '{}': {}", path_, error.what());
    }
  });
  return progress;
}

Progress Checkpoint::load(std::string_view bytes, const Scope& scope) const {
  const Metadata metadata = formats::parse_metadata(bytes);
  if (!is_checkpoint(metadata)) {
    fail("`refluent train` did not write it. To start a job from its parameters, give it as --state.");
  }
  Progress progress = progress_in(metadata);
  const auto job = metadata.find("train.job");
  // Checkpoints of earlier releases have neither.
  if (job != metadata.end() && !metadata.contains(formats::kChecksumKey)) {
    ir::warn(fmt::format("'{}' has lost its checksum, so damage to it would go unnoticed", path_));
  }
  const Feed arrays = formats::parse_safetensors(bytes);
  const auto old_order = metadata.find("train.order");
  if (old_order == metadata.end()) fail("its metadata is damaged: 'train.order' is missing");
  if (progress.rows > 0 && (old_order->second != order() || progress.rows > timetable_.rows())) {
    fail(
        "it stopped within an epoch of {}, but this job has {}. Give the same data and seed, or start a new job from "
        "it with --state.",
        old_order->second, order());
  }
  const auto changes = differences(description_, job != metadata.end() ? job->second : "{}");
  require_own_parameters(arrays, scope, job != metadata.end() && changes.empty());
  for (const auto& [now, before] : changes) {
    ir::warn(fmt::format("'{}' is of a job that had {}, but it resumes with {}", path_, before, now));
  }
  const auto best = std::ranges::find(description_, kBestSubject, &Description::value_type::first);
  for (const auto& [now, before] : changes) {
    if (best != description_.end() && now == best->second) progress.best.reset();
  }
  for (const auto& [name, array] : arrays) scope.set(name, array);
  return progress;
}

void Checkpoint::require_own_parameters(const Feed& arrays, const Scope& scope, bool is_same_job) const {
  constexpr std::string_view kRemedy =
      "so it is of another program or optimizer. To start a new job from it, give it as --state.";
  std::set<std::string> known;
  std::vector<std::string> missing;
  for (const ir::Parameter& parameter : ir::Access::graph(program_)->parameters) {
    const std::string& name = *known.insert(parameter.name()).first;
    const auto found = arrays.find(name);
    if (found == arrays.end()) {
      const bool has_value = scope.contains(name) || parameter.initial_value != InitialValue();
      if (has_value || parameter.latest != parameter.initial) missing.push_back(name);
    } else if (ir::type_of(found->second) != parameter.initial->type) {
      fail("its '{}' is {} and not {}, {}", name, to_string(ir::type_of(found->second)),
           to_string(parameter.initial->type), kRemedy);
    }
  }
  if (!missing.empty()) fail("it lacks {}, {}", ir::quoted_list(missing), kRemedy);
  // A job keeps whatever else its --state held.
  std::vector<std::string> foreign;
  for (const auto& [name, array] : arrays) {
    if (!known.contains(name) && !scope.contains(name) && !name.ends_with("draws")) foreign.push_back(name);
  }
  if (!is_same_job && !foreign.empty()) {
    ir::warn(fmt::format("'{}' holds {}, which this job does not train, so it may be of another program or optimizer",
                         path_, ir::quoted_list(foreign)));
  }
}

void Checkpoint::require_checkpoint() const {
  if (!std::filesystem::is_regular_file(path_) || std::filesystem::is_empty(path_)) return;
  // Elsewhere --checkpoint often names weights to start from, and those must not be lost to the mistake.
  if (job_in(path_) == JobState::kNone) {
    fail("'{}' is not a checkpoint, and would be replaced. To start from its parameters, give it as --state.", path_);
  }
}

void Checkpoint::require_replaceable() const {
  require_checkpoint();
  const JobState state = job_in(path_);
  if (state == JobState::kUnfinished) {
    fail("'{}' holds a job that has not finished. Add --resume to go on with it, or remove it to start again.", path_);
  }
  if (state == JobState::kFinished) {
    ir::warn(fmt::format("'{}' holds a finished job, and will be replaced. --resume would go on from it.", path_));
  }
}

void Checkpoint::save(const Scope& scope, const Progress& progress) const {
  Feed arrays;
  for (const std::string& name : scope.names()) arrays[name] = scope.get(name);
  Metadata metadata = {{"train.epochs", std::to_string(progress.epochs)},
                       {"train.rows", std::to_string(progress.rows)},
                       {"train.steps", std::to_string(progress.steps)},
                       {"train.planned_epochs", std::to_string(timetable_.epochs())},
                       {"train.order", order()},
                       {"train.job", to_text(description_)}};
  if (timetable_.is_over(progress)) metadata["train.finished"] = "1";
  if (progress.best) metadata["train.best"] = fmt::format("{}", *progress.best);
  for (const auto& [name, tally] : progress.tallies) {
    metadata[std::string(kTotal) + name] = fmt::format("{}", tally.total);
    metadata[std::string(kCounted) + name] = std::to_string(tally.rows);
  }
  formats::write_safetensors(path_, arrays, metadata);
}

void save_weights(const std::string& path, const Program& program, const Scope& scope) {
  Feed arrays;
  for (const Variable& parameter : program.parameters()) {
    if (scope.contains(parameter.name())) arrays[parameter.name()] = scope.get(parameter.name());
  }
  // Hugging Face's loaders ask for this of a file that has metadata.
  formats::write_safetensors(path, arrays, {{"format", "pt"}});
}

}  // namespace refluent::training
