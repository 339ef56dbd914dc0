// What the MPI plug-in gives. It is plain C data, so that any cluster's compiler can build the plug-in.
#pragma once

#include <cstdint>

extern "C" {

struct RefluentPlace {
  int rank;
  int size;
  int local_rank;
  const char* library;  // The name and version of the MPI.
  bool allows_thread;   // Whether a second thread may make calls, while the first makes none.
};

/// MPI ends the job if a call fails, so none returns an error.
struct RefluentMpi {
  RefluentPlace (*join)();
  void (*all_reduce)(void* elements, int64_t count, bool is_float, int width);
  void (*broadcast)(void* bytes, int64_t count, int root);
  /// Begins to replace each number by the greatest of the ranks'. It is false if the program has ended MPI itself.
  bool (*begin_maximum)(int64_t* numbers, int count);
  /// Whether that is done. It does not wait.
  bool (*has_maximum)();
  /// Sends a number to every other rank, and does not wait.
  void (*announce)(int64_t number);
  /// Takes a number that was announced, and returns the rank that sent it, or -1 if there is none.
  int (*hear)(int64_t* number);
  /// With a status other than 0, it ends every rank. Calls after the first do nothing.
  void (*leave)(int status);
  /// Like `all_reduce`, but it does not wait. The result is for `has_sum`.
  void* (*begin_sum)(void* elements, int count, bool is_float, int width);
  /// Moves the sum along, and says whether it is done. After that, `sum` may not be used again.
  bool (*has_sum)(void* sum);
};

/// The number in its name changes whenever these types do.
extern const RefluentMpi refluent_mpi_2;
}
