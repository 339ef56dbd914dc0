// What a job shows on standard output: a progress bar on a terminal, and plain lines anywhere else.
#pragma once

#include <chrono>

#include "training/observer.h"
#include "training/timetable.h"

namespace refluent::cli {

class Display : public training::Observer {
 public:
  explicit Display(const training::Timetable& timetable);
  Display(const Display&) = delete;
  Display& operator=(const Display&) = delete;
  /// Takes the bar away, so that an error starts on a clean line.
  ~Display() override;

  /// It takes every step's metrics, and shows their mean as often as a person can follow.
  void step(const training::Progress& progress, const training::Report& latest, double rows_per_second) override;
  void epoch(int64_t number, const training::Report& metrics, const training::Report& evaluated,
             double rows_per_second) override;
  void line(const std::string& text) override;

 private:
  const training::Timetable& timetable_;
  bool is_terminal_;
  std::chrono::steady_clock::time_point next_;
  training::Report recent_;
  int64_t recent_steps_ = 0;
};

}  // namespace refluent::cli
