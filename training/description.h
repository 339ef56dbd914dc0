// What makes one job differ from another, for ranks to compare with each other and with a checkpoint.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "executor/executor.h"
#include "training/timetable.h"

namespace refluent::training {

/// Subjects, each with a phrase that says what the job has, such as "--lr 0.01".
using Description = std::vector<std::pair<std::string, std::string>>;

/// Of what it computes and how it initialises. Where it was built makes no difference.
std::string checksum_of(const Program& program);
std::string checksum_of(const Scope& scope);

/// All that decides what a step does to the state.
Description describe_steps(const std::string& program_checksum, const Dataset& data, const Feed& fixed,
                           const ObjectiveOptions& objective, const Timetable& timetable);

/// What the best checkpoint is chosen by. A figure that was found under another cannot be compared.
inline constexpr const char* kBestSubject = "--keep-best";
Description::value_type describe_best(const LoopOptions& loop, const Dataset* evaluation);

/// What else ranks must agree on.
Description describe_course(const Scope& scope, const Dataset* evaluation, const ObjectiveOptions& objective,
                            const LoopOptions& loop, const ExecutorOptions& executor);

std::string to_text(const Description& description);

/// The phrases of each subject that both have, and in which they differ: first `own`'s, then those in `to_text`'s text.
std::vector<std::pair<std::string, std::string>> differences(const Description& own, const std::string& other);

}  // namespace refluent::training
