// A job's records, as JSON lines.
#pragma once

#include <fstream>

#include "training/progress.h"
#include "training/report.h"

namespace refluent::training {

class Log {
 public:
  /// Keeps those of the file's records that come before `start`, so that a resumed job repeats none.
  Log(std::string path, const Progress& start);

  /// Refuses to replace a file that is not a log.
  static void require_replaceable(const std::string& path);

  struct Record {
    std::string event;  // "step", "epoch" or "eval".
    int64_t epoch = 0;  // From 1.
    int64_t step = 0;
    int64_t rows = 0;
    double seconds = 0;
  };
  void write(const Record& record, const Report& metrics);

 private:
  std::string path_;
  std::ofstream file_;
};

}  // namespace refluent::training
