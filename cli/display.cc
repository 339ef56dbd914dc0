#include "cli/display.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>

#include "base/file.h"
#include "graph/messages.h"

namespace refluent::cli {
namespace {

using ir::print;
using training::Progress;
using training::Report;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kBetweenBars(100);
constexpr std::chrono::seconds kBetweenLines(10);
constexpr const char* kClearLine = "\r\033[K";

std::string spell(const Report& metrics, std::string_view prefix = "") {
  std::string text;
  for (const auto& [name, value] : metrics) text += fmt::format("  {}{} {:.5g}", prefix, name, value);
  return text;
}

std::string spell_rate(double rows_per_second) {
  return fmt::format("  {:.{}f} rows/s", rows_per_second, rows_per_second < 100 ? 2 : 0);
}

std::string spell_time(double seconds) {
  const int64_t whole = std::llround(std::min(seconds, 1e9));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

// Open MPI's launcher gives every rank a terminal, even if its own output goes to a file.
bool shows_on_terminal() { return isatty(STDOUT_FILENO) != 0 && std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr; }

// The last column is left free: some terminals wrap as soon as it is filled.
int64_t terminal_columns() {
  winsize size{};
  return (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80) - 1;
}

}  // namespace

Display::Display(const training::Timetable& timetable)
    : timetable_(timetable),
      is_terminal_(shows_on_terminal()),
      next_(is_terminal_ ? Clock::now() : Clock::now() + kBetweenLines) {}

Display::~Display() {
  if (!is_terminal_) return;
  std::fputs(kClearLine, stdout);
  std::fflush(stdout);
}

void Display::step(const Progress& progress, const Report& latest, double rows_per_second) {
  if (recent_steps_++ == 0) recent_ = latest;
  for (size_t i = 0; i < latest.size(); ++i) {
    recent_[i].second += (latest[i].second - recent_[i].second) / static_cast<double>(recent_steps_);
  }
  if (Clock::now() < next_) return;
  const Report& metrics = recent_;
  recent_steps_ = 0;
  next_ = is_terminal_ ? Clock::now() + kBetweenBars : Clock::now() + kBetweenLines;
  const double done =
      std::min(1.0, static_cast<double>(progress.rows) / static_cast<double>(timetable_.rows_in_epoch()));
  const double rows_left = timetable_.rows_left(progress);
  const std::string head = fmt::format("epoch {}/{}", progress.epochs + 1, timetable_.epochs());
  const std::string percent = fmt::format("{:3}%", static_cast<int>(100 * done));
  const std::string tail =
      fmt::format("{}  {} left", spell_rate(rows_per_second), spell_time(rows_left / rows_per_second));
  if (!is_terminal_) {
    print(fmt::format("{} {}  step {}{}{}\n", head, percent, progress.steps, spell(metrics), tail));
    return;
  }

  // On a narrow terminal the later metrics make way.
  constexpr int64_t kLeastBar = 10;
  constexpr int64_t kMostBar = 30;
  const int64_t columns = terminal_columns();
  Report shown = metrics;
  const auto room = [&] { return columns - std::ssize(head + " [] " + percent + spell(shown) + tail); };
  while (shown.size() > 1 && room() < kLeastBar) shown.pop_back();
  const int64_t width = std::clamp(room(), int64_t{0}, kMostBar);
  std::string bar(static_cast<size_t>(done * static_cast<double>(width)), '#');
  bar.resize(width, '-');
  const std::string text = fmt::format("{} [{}] {}{}{}", head, bar, percent, spell(shown), tail);
  print(fmt::format("{}{:.{}}", kClearLine, text, columns));
}

void Display::epoch(int64_t number, const Report& metrics, const Report& evaluated, double rows_per_second) {
  line(fmt::format("epoch {}/{}{}{}{}", number, timetable_.epochs(), spell(metrics), spell(evaluated, "eval "),
                   rows_per_second > 0 ? spell_rate(rows_per_second) : ""));
}

void Display::line(const std::string& text) {
  recent_steps_ = 0;
  print(fmt::format("{}{}\n", is_terminal_ ? kClearLine : "", text));
  if (!is_terminal_) next_ = Clock::now() + kBetweenLines;
}

}  // namespace refluent::cli
