// Programs that run as several processes, or ranks, under `mpirun` or `srun`. Without those there is one rank.
#pragma once

#include "program/variable.h"

namespace refluent {

/// The sum of every rank's `x`. All ranks must run the same program with the same fetches, reach this op equally often,
/// and give it one shape. A gradient that passes through it is that of the sum of every rank's target.
///
/// In a program that has this op, each rank draws its own random numbers. Initial values stay alike.
Variable all_reduce(const Input& x);

/// This process's rank, from 0.
int process_index();
/// How many ranks the job has.
int process_count();

}  // namespace refluent
