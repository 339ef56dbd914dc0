// The job's place is in the file's metadata, so the file is also a plain state for any other reader.
#include "training/checkpoint.h"

#include <charconv>
#include <cmath>
#include <filesystem>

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

bool is_finite(const Array& array) {
  bool finite = true;
  dispatch(array.dtype(), [&]<typename T>(T) {
    if constexpr (std::is_floating_point_v<T>) {
      finite = std::ranges::all_of(array.values<T>(), [](T element) { return std::isfinite(element); });
    }
  });
  return finite;
}

}  // namespace

Checkpoint::Checkpoint(std::string path, const Program& program, const Schedule& schedule, int64_t rows)
    : path_(std::move(path)), program_(program), schedule_(schedule), rows_(rows) {}

std::string Checkpoint::order() const {
  return fmt::format("{} rows with {}", rows_,
                     schedule_.shuffles ? fmt::format("--seed {}", schedule_.seed) : "--no-shuffle");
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
  Progress progress{number_in<int64_t>(metadata, "train.epochs"), number_in<int64_t>(metadata, "train.rows"),
                    number_in<int64_t>(metadata, "train.steps")};
  const auto old_order = metadata.find("train.order");
  if (old_order == metadata.end()) fail("its metadata is damaged: 'train.order' is missing");
  if (progress.rows > 0 && (old_order->second != order() || progress.rows > rows_)) {
    fail(
        "it stopped within an epoch of {}, but this job has {}. Give the same data and seed, or start a new job from "
        "it with --state.",
        old_order->second, order());
  }
  for (const auto& [key, text] : metadata) {
    if (!key.starts_with(kTotal)) continue;
    const std::string name = key.substr(kTotal.size());
    progress.tallies[name] = {number_in<double>(metadata, key),
                              number_in<int64_t>(metadata, std::string(kCounted) + name)};
  }

  const std::map<std::string, Array> arrays = formats::parse_safetensors(bytes);
  std::vector<std::string> missing;
  for (const ir::Parameter& parameter : ir::Access::graph(program_)->parameters) {
    if (parameter.latest != parameter.initial && !arrays.contains(parameter.name())) {
      missing.push_back(parameter.name());
    }
  }
  if (!missing.empty()) {
    fail("it lacks {}, so it is of another program or optimizer. To start a new job from it, give it as --state.",
         ir::quoted_list(missing));
  }
  for (const auto& [name, array] : arrays) scope.set(name, array);
  return progress;
}

void Checkpoint::require_replaceable() const {
  if (!std::filesystem::is_regular_file(path_) || std::filesystem::is_empty(path_)) return;
  Metadata metadata;
  ir::read_file(path_, [&](std::string_view bytes) {
    if (formats::is_safetensors(bytes)) metadata = formats::parse_metadata(bytes);
  });
  // Elsewhere --checkpoint often names weights to start from, and those must not be lost to the mistake.
  if (!is_checkpoint(metadata)) {
    fail("'{}' is not a checkpoint, and would be replaced. To start from its parameters, give it as --state.", path_);
  }
  if (number_in<int64_t>(metadata, "train.epochs") < number_in<int64_t>(metadata, "train.planned_epochs")) {
    fail("'{}' holds a job that stopped after step {}. Add --resume to go on with it, or remove it to start again.",
         path_, metadata["train.steps"]);
  }
  ir::warn(fmt::format("'{}' holds a finished job, and will be replaced. --resume would go on from it.", path_));
}

void Checkpoint::save(const Scope& scope, const Progress& progress) const {
  std::map<std::string, Array> arrays;
  for (const std::string& name : scope.names()) arrays[name] = scope.get(name);
  for (const ir::Parameter& parameter : ir::Access::graph(program_)->parameters) {
    const bool is_trained = parameter.latest != parameter.initial && (parameter.trainable || parameter.optimizer_state);
    if (is_trained && arrays.contains(parameter.name()) && !is_finite(arrays[parameter.name()])) {
      ir::fail_to_write(path_,
                        fmt::format("'{}' is no longer finite. The learning rate may be too large.", parameter.name()));
    }
  }

  Metadata metadata = {{"train.epochs", std::to_string(progress.epochs)},
                       {"train.rows", std::to_string(progress.rows)},
                       {"train.steps", std::to_string(progress.steps)},
                       {"train.planned_epochs", std::to_string(schedule_.epochs)},
                       {"train.order", order()}};
  for (const auto& [name, tally] : progress.tallies) {
    metadata[std::string(kTotal) + name] = fmt::format("{}", tally.total);
    metadata[std::string(kCounted) + name] = std::to_string(tally.rows);
  }
  formats::write_safetensors(path_, arrays, metadata);
}

}  // namespace refluent::training
