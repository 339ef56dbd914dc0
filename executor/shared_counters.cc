#include "executor/shared_counters.h"

#include <algorithm>

namespace refluent::execution {
namespace {

// Values that only a device has are not compared, since every run would have to wait for them.
bool are_equal(const Stored* a, const Stored* b) {
  return a == b || (a != nullptr && b != nullptr && a->host.valid() && a->host == b->host);
}

}  // namespace

void SharedCounters::consider(const ir::Parameter& parameter, const passes::Fragment& fragment, size_t argument,
                              size_t result) {
  std::optional<passes::Course> course = passes::course_of(fragment.arguments[argument], fragment.results[result]);
  if (!course) return;
  const auto is_alike = [&](size_t first) {
    const Counter& other = counters_[first];
    return other.course.moves == course->moves && other.parameter->initial_value == parameter.initial_value;
  };
  const auto pace = static_cast<size_t>(std::ranges::find_if(paces_, is_alike) - paces_.begin());
  if (pace == paces_.size()) paces_.push_back(counters_.size());
  places_.resize(fragment.arguments.size(), -1);
  places_[argument] = std::ssize(counters_);
  leaders_.push_back(std::ssize(counters_));
  counters_.push_back({&parameter, argument, result, *std::move(course), pace});
}

const ir::Integers& SharedCounters::choose_leaders(const ScopeTransaction& transaction) {
  std::vector<size_t> chosen;
  for (size_t i = 0; i < counters_.size(); ++i) {
    Counter& counter = counters_[i];
    counter.stored = transaction.peek(counter.parameter->name());
    counter.names = 0;
    const auto found = std::ranges::find_if(chosen, [&](size_t leader) {
      return counters_[leader].pace == counter.pace && are_equal(counters_[leader].stored, counter.stored);
    });
    const size_t leader = found != chosen.end() ? *found : chosen.emplace_back(i);
    leaders_[i] = static_cast<int64_t>(leader);
    if (counters_[leader].stored == counter.stored) ++counters_[leader].names;
  }
  return leaders_;
}

void SharedCounters::apply_to(passes::Fragment& fragment) const {
  for (size_t i = 0; i < counters_.size(); ++i) {
    const Counter& follower = counters_[i];
    const Counter& leader = counters_[leaders_[i]];
    if (&follower == &leader) continue;
    for (size_t stop = 0; stop < follower.course.stops.size(); ++stop)
      fragment.twins[follower.course.stops[stop]] = leader.course.stops[stop];
    fragment.results[follower.result] = fragment.arguments[follower.argument];
  }
}

std::optional<size_t> SharedCounters::leader_of(size_t argument) const {
  const int64_t place = places_.empty() ? -1 : places_[argument];
  if (place < 0 || leaders_[place] == place) return std::nullopt;
  return counters_[leaders_[place]].argument;
}

int64_t SharedCounters::names_of(size_t argument) const {
  return places_.empty() || places_[argument] < 0 ? 1 : counters_[places_[argument]].names;
}

void SharedCounters::stage_aliases(ScopeTransaction& transaction) const {
  for (size_t i = 0; i < counters_.size(); ++i) {
    const Counter& leader = counters_[leaders_[i]];
    if (&leader != &counters_[i]) transaction.stage_alias(counters_[i].parameter->name(), leader.parameter->name());
  }
}

}  // namespace refluent::execution
