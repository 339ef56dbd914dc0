// The only code that sees MPI. It needs no other file of Refluent but its header.
#include "kernels/mpi_plugin.h"

// The C++ bindings would add a library.
#define MPICH_SKIP_MPICXX
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <cstdlib>
#include <cstring>

namespace {

// MPI counts in an int.
constexpr int64_t kMostElements = int64_t{1} << 28U;

// A communicator of our own keeps these calls apart from those of a program that uses MPI too.
MPI_Comm world;
MPI_Request maximum;
bool started_here = false;
char library[MPI_MAX_LIBRARY_VERSION_STRING];

int next_count(int64_t left) { return static_cast<int>(left < kMostElements ? left : kMostElements); }

RefluentPlace join() {
  int length = 0;
  MPI_Get_library_version(library, &length);
  library[std::strcspn(library, ",\n")] = '\0';
  RefluentPlace place = {0, 1, 0, library, false};
#ifndef OPEN_MPI
  // Under Open MPI's launcher, MPICH aborts and names no remedy. A job that finds itself alone is refused with one.
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) return place;
#endif

  int started = 0;
  MPI_Initialized(&started);
  if (started == 0) {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
    started_here = true;
  }
  // A program that started MPI itself may be making calls of its own.
  int threading = 0;
  MPI_Query_thread(&threading);
  place.allows_thread = threading >= (started_here ? MPI_THREAD_SERIALIZED : MPI_THREAD_MULTIPLE);
  MPI_Comm_dup(MPI_COMM_WORLD, &world);
  MPI_Comm_set_errhandler(world, MPI_ERRORS_ARE_FATAL);

  MPI_Comm_rank(world, &place.rank);
  MPI_Comm_size(world, &place.size);
  MPI_Comm machine;
  MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, place.rank, MPI_INFO_NULL, &machine);
  MPI_Comm_rank(machine, &place.local_rank);
  MPI_Comm_free(&machine);
  return place;
}

MPI_Datatype type_of(bool is_float, int width) {
  if (is_float) return width == 4 ? MPI_FLOAT : MPI_DOUBLE;
  return width == 4 ? MPI_INT32_T : MPI_INT64_T;
}

void all_reduce(void* elements, int64_t count, bool is_float, int width) {
  const MPI_Datatype type = type_of(is_float, width);
  for (int64_t done = 0; done < count; done += kMostElements) {
    MPI_Allreduce(MPI_IN_PLACE, static_cast<char*>(elements) + (done * width), next_count(count - done), type, MPI_SUM,
                  world);
  }
}

void broadcast(void* bytes, int64_t count, int root) {
  for (int64_t done = 0; done < count; done += kMostElements) {
    MPI_Bcast(static_cast<char*>(bytes) + done, next_count(count - done), MPI_BYTE, root, world);
  }
}

bool has_ended() {
  int finished = 0;
  MPI_Finalized(&finished);
  return finished != 0;
}

bool begin_maximum(int64_t* numbers, int count) {
  if (has_ended()) return false;
  MPI_Iallreduce(MPI_IN_PLACE, numbers, count, MPI_INT64_T, MPI_MAX, world, &maximum);
  return true;
}

bool has_maximum() {
  int done = 0;
  MPI_Test(&maximum, &done, MPI_STATUS_IGNORE);
  return done != 0;
}

void* begin_sum(void* elements, int count, bool is_float, int width) {
  void* sum = std::malloc(sizeof(MPI_Request));  // NOLINT(*-no-malloc): `new` would add a library.
  MPI_Iallreduce(MPI_IN_PLACE, elements, count, type_of(is_float, width), MPI_SUM, world,
                 static_cast<MPI_Request*>(sum));
  return sum;
}

bool has_sum(void* sum) {
  int done = has_ended() ? 1 : 0;
  if (done == 0) MPI_Test(static_cast<MPI_Request*>(sum), &done, MPI_STATUS_IGNORE);
  if (done != 0) std::free(sum);  // NOLINT(*-no-malloc)
  return done != 0;
}

void announce(int64_t number) {
  static int64_t message = 0;  // It must outlive the call.
  message = number;
  int own = 0;
  int size = 0;
  MPI_Comm_rank(world, &own);
  MPI_Comm_size(world, &size);
  for (int rank = 0; rank < size; ++rank) {
    if (rank == own) continue;
    MPI_Request request;
    MPI_Isend(&message, 1, MPI_INT64_T, rank, 0, world, &request);
    MPI_Request_free(&request);
  }
}

int hear(int64_t* number) {
  int found = 0;
  MPI_Status status;
  MPI_Iprobe(MPI_ANY_SOURCE, 0, world, &found, &status);
  if (found == 0) return -1;
  MPI_Recv(number, 1, MPI_INT64_T, status.MPI_SOURCE, 0, world, MPI_STATUS_IGNORE);
  return status.MPI_SOURCE;
}

void leave(int status) {
  if (has_ended()) return;
  // The others may be waiting for this rank, and MPI_Finalize would wait for them.
  if (status != 0) MPI_Abort(MPI_COMM_WORLD, status);
  if (started_here) MPI_Finalize();
}

}  // namespace

const RefluentMpi refluent_mpi_2 = {join,     all_reduce, broadcast, begin_maximum, has_maximum,
                                    announce, hear,       leave,     begin_sum,     has_sum};
