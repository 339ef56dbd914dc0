#include "training/description.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "base/checksum.h"
#include "graph/op_table.h"
#include "program/builder.h"

namespace refluent::training {
namespace {

using Json = nlohmann::json;

void add(ir::Checksum& checksum, const ir::Values& values) {
  checksum.add(std::ssize(values));
  for (const ir::Value* value : values) checksum.add(value->id);
}

void add(ir::Checksum& checksum, const ir::Block& block) {
  add(checksum, block.arguments);
  for (const ir::Op* op : block.ops) {
    checksum.add(info(op->kind).name);
    add(checksum, op->inputs);
    add(checksum, op->outputs);
    for (const auto& [name, attribute] : op->attributes.entries) {
      std::visit([&](const auto& value) { checksum.add(name).add(value); }, attribute);
    }
    for (const ir::Block* inner : op->blocks) add(checksum, *inner);
  }
  add(checksum, block.results);
}

template <typename T>
Description::value_type option(const char* name, const std::optional<T>& value) {
  return {name, value ? fmt::format("{} {}", name, *value) : fmt::format("no {}", name)};
}

template <typename T>
Description::value_type option(const char* name, const T& value) {
  return option(name, std::optional(value));
}

Description::value_type option(const char* name, const std::vector<std::string>& values) {
  return option(name, values.empty() ? std::nullopt : std::optional(fmt::to_string(fmt::join(values, ", "))));
}

Description::value_type flag(const char* name, bool is_given) {
  return {name, fmt::format("{}{}", is_given ? "" : "no ", name)};
}

Description::value_type content(const char* subject, const std::string& checksum) {
  return {subject, fmt::format("{} of checksum {}", subject, checksum)};
}

}  // namespace

std::string checksum_of(const Program& program) {
  const ir::Graph& graph = *ir::Access::graph(program);
  ir::Checksum checksum;
  checksum.add(graph.name).add(graph.seed);
  add(checksum, *graph.root());
  for (const ir::Parameter& parameter : graph.parameters) {
    const InitialValue& start = parameter.initial_value;
    checksum.add(parameter.latest->id).add(static_cast<int64_t>(parameter.trainable));
    checksum.add(static_cast<int64_t>(start.kind)).add(start.array).add(Array::of<double>({start.first, start.second}));
  }
  return checksum.text();
}

std::string checksum_of(const Scope& scope) {
  ir::Checksum checksum;
  for (const std::string& name : scope.names()) checksum.add(name).add(scope.get(name));
  return checksum.text();
}

Description describe_steps(const std::string& program_checksum, const Dataset& data, const Feed& fixed,
                           const ObjectiveOptions& objective, const Timetable& timetable) {
  const Schedule& schedule = timetable.schedule();
  ir::Checksum feeds;
  for (const auto& [name, array] : fixed) feeds.add(name).add(array.astype(DType::kFloat64));
  const bool decays = schedule.decay != "constant";
  return {
      content("a program", program_checksum),
      {"rows", fmt::format("{} rows", data.rows())},
      content("--data", data.checksum()),
      content("--feed", feeds.text()),
      option("--batch-size", schedule.batch_size),
      option("--accumulate", schedule.accumulate),
      flag("--drop-last", schedule.drops_last),
      {"order", schedule.shuffles ? fmt::format("--seed {}", schedule.seed) : "--no-shuffle"},
      option("--loss", objective.loss),
      option("--class-axis", objective.class_axis),
      option("--optimizer", objective.optimizer),
      option("--lr", objective.lr),
      option("--momentum", objective.momentum),
      option("--weight-decay", objective.weight_decay),
      option("--clip-norm", objective.clip_norm),
      option("--autocast", objective.autocast),
      flag("--lazy", objective.lazy),
      option("--only", objective.only),
      option("--warmup", schedule.warmup),
      option("--schedule",
             decays ? fmt::format("{} over {} steps", schedule.decay, timetable.steps()) : schedule.decay),
  };
}

Description::value_type describe_best(const LoopOptions& loop, const Dataset* evaluation) {
  if (!loop.best || evaluation == nullptr) return {kBestSubject, "no --keep-best"};
  return {kBestSubject, fmt::format("--keep-best with {} and {}", option("--best-by", loop.best_by).second,
                                    content("--eval", evaluation->checksum()).second)};
}

Description describe_course(const Scope& scope, const Dataset* evaluation, const ObjectiveOptions& objective,
                            const LoopOptions& loop, const ExecutorOptions& executor) {
  return {
      content("a --state", checksum_of(scope)),
      evaluation != nullptr ? content("--eval", evaluation->checksum()) : flag("--eval", false),
      option("--epochs", loop.schedule.max_steps ? loop.schedule.epochs : loop.schedule.epochs.value_or(1)),
      option("--max-steps", loop.schedule.max_steps),
      flag("--resume", loop.resume),
      option("--fetch", objective.fetches),
      option("--reduction", objective.reduction),
      option("--device", executor.device),
      flag("--allow-tf32", executor.allow_tf32),
      flag("--check-numerics", executor.check_numerics),
  };
}

std::string to_text(const Description& description) {
  Json phrases = Json::object();
  for (const auto& [subject, phrase] : description) phrases[subject] = phrase;
  return phrases.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::vector<std::pair<std::string, std::string>> differences(const Description& own, const std::string& other) {
  const Json ours = Json::parse(to_text(own));
  const Json theirs = Json::parse(other, nullptr, /*allow_exceptions=*/false);
  std::vector<std::pair<std::string, std::string>> found;
  for (const auto& [subject, phrase] : own) {
    const auto their = theirs.find(subject);
    if (their != theirs.end() && their->is_string() && *their != ours[subject]) {
      found.emplace_back(phrase, their->get<std::string>());
    }
  }
  return found;
}

}  // namespace refluent::training
