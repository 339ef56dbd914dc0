#include "kernels/meeting.h"

#include <fmt/ranges.h>

#include <chrono>
#include <cstdlib>
#include <thread>
#include <utility>

#include "base/interruption.h"
#include "base/messages.h"

namespace refluent::kernels {
namespace {

using Kind = Purpose::Kind;

// Kinds take the lowest places of a code, then types, then the count, which is below 2^56.
constexpr int64_t kKinds = 4;
constexpr int64_t kTypes = 16;

int64_t encode(const Purpose& purpose) {
  return (((purpose.count * kTypes) + static_cast<int64_t>(purpose.dtype)) * kKinds) +
         static_cast<int64_t>(purpose.kind);
}

std::string describe(int64_t code) {
  const auto kind = static_cast<Kind>(code % kKinds);
  const int64_t count = code / kKinds / kTypes;
  if (kind == Kind::kLeave) return "has ended";
  if (kind == Kind::kBroadcast) return fmt::format("shares {} bytes", count);
  return fmt::format("{} up {} elements of {}", kind == Kind::kSum ? "adds" : "begins to add", count,
                     to_string(static_cast<DType>(code / kKinds % kTypes)));
}

}  // namespace

double patience() {
  constexpr double kDefault = 30;
  const char* text = std::getenv("REFLUENT_PATIENCE");
  const double seconds = text != nullptr ? std::strtod(text, nullptr) : 0;
  return seconds > 0 ? seconds : kDefault;
}

Meetings::Meetings(const RefluentMpi& mpi, const RefluentPlace& place)
    : mpi_(mpi), place_(place), patience_(patience()), waiting_at_(place.size) {}

std::optional<std::string> Meetings::attend(const Purpose& purpose, const std::optional<std::string>& failure) {
  if (is_waiting_) ir::fail("this rank was interrupted while it waited for the others, so the job cannot go on");
  const bool leaves = purpose.kind == Kind::kLeave && !failure;
  numbers_ = {encode(purpose), -encode(purpose), failure ? place_.size - place_.rank : 0};
  if (!mpi_.begin_maximum(numbers_.data(), std::ssize(numbers_))) {
    if (leaves) return std::nullopt;
    ir::fail("the job has ended MPI, so its ranks can exchange nothing more");
  }
  wait(/*complains=*/!leaves);

  const auto [greatest, negated_least, failed] = numbers_;
  if (failed > 0) {
    const int root = place_.size - static_cast<int>(failed);
    std::string message = failure.value_or("");
    int64_t length = std::ssize(message);
    mpi_.broadcast(&length, sizeof(length), root);
    message.resize(length);
    mpi_.broadcast(message.data(), length, root);
    return message;
  }
  if (greatest == -negated_least) return std::nullopt;
  return fmt::format("the ranks are out of step: one {}, while another {}. All must run one program, equally often.",
                     describe(-negated_least), describe(greatest));
}

void Meetings::wait(bool complains) {
  // Most waits are far shorter than a sleep. Long ones should leave the processor to the rank that is late.
  constexpr double kSpinSeconds = 1e-4;
  constexpr double kYieldSeconds = 0.5;
  is_waiting_ = true;
  ++meeting_;
  const auto start = std::chrono::steady_clock::now();
  for (double next_complaint = patience_; !mpi_.has_maximum();) {
    const double waited = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (waited < kSpinSeconds) continue;
    waited < kYieldSeconds ? std::this_thread::yield() : std::this_thread::sleep_for(std::chrono::microseconds(200));
    ir::Interruption::poll_if_due();
    if (!complains || waited < patience_ / 2) continue;
    // Those that wait tell each other so. The rest are the ones that they wait for.
    if (std::exchange(waiting_at_[place_.rank], meeting_) != meeting_) mpi_.announce(meeting_);
    listen();
    if (waited < next_complaint) continue;
    complain(next_complaint);
    next_complaint *= 2;
  }
  listen();
  is_waiting_ = false;
}

void Meetings::listen() {
  int64_t meeting = 0;
  for (int rank = mpi_.hear(&meeting); rank >= 0; rank = mpi_.hear(&meeting)) waiting_at_[rank] = meeting;
}

// It does not go through the handler of warnings, which most ranks have turned off.
void Meetings::complain(double seconds) const {
  constexpr size_t kMostNamed = 16;
  std::vector<int> late;
  for (int rank = 0; rank < place_.size; ++rank) {
    if (waiting_at_[rank] < meeting_) late.push_back(rank);
    if (waiting_at_[rank] >= meeting_ && rank < place_.rank) return;  // The first of those that wait speaks for all.
  }
  if (late.empty()) return;
  const size_t named = std::min(late.size(), kMostNamed);
  fmt::print(stderr, "warning: rank {} has waited {:g} s for rank{} {}{}\n", place_.rank, seconds,
             late.size() > 1 ? "s" : "", fmt::join(late.begin(), late.begin() + static_cast<ptrdiff_t>(named), ", "),
             named < late.size() ? fmt::format(" and {} more", late.size() - named) : "");
}

}  // namespace refluent::kernels
