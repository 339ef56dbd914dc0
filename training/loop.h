// Epochs, with their reports and checkpoints.
#pragma once

#include "training/best.h"
#include "training/observer.h"
#include "training/step.h"

namespace refluent::training {

struct TrainingJob {
  Program program;
  const Stepper& stepper;
  const Timetable& timetable;
  const Dataset& data;
  const Dataset* evaluation;     // Or null.
  const Checkpoint* checkpoint;  // Or null.
  const Best* best;              // Or null.
  Scope scope;
  LoopOptions options;
};

/// Trains from `start`, on every rank; rank 0 alone writes. Returns the request that stopped it, or 0. If a
/// step fails on any rank, the state from before that step is saved first.
int run_epochs(const TrainingJob& job, const Progress& start, Observer& observer);

}  // namespace refluent::training
