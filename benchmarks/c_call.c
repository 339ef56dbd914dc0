/* Prints the nanoseconds of a prepared call of a program that has the input "x" and the output "output", of 4 floats.
 */
#define _POSIX_C_SOURCE 199309L
#include <refluent_c.h>
#include <stdio.h>
#include <time.h>

enum { CALLS = 200000 };

static double nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e9 * (double)now.tv_sec + (double)now.tv_nsec;
}

int main(int argc, char** argv) {
  float x[4] = {1, 2, 3, 4}, y[4];
  const int64_t size = 4;
  refluent_model model;
  refluent_call call;
  refluent_status status = refluent_load(argv[argc - 1], NULL, &model) || refluent_prepare(model, "cpu", 0, &call) ||
                           refluent_feed(call, "x", x, REFLUENT_FLOAT32, 1, &size) ||
                           refluent_fetch(call, "output", y, REFLUENT_FLOAT32, size) || refluent_run(call);
  const double start = nanoseconds();
  for (int i = 0; i < CALLS && !status; ++i) status = refluent_run(call);
  if (status) return fprintf(stderr, "%s\n", refluent_message());
  printf("%f %.9g %.9g %.9g %.9g\n", (nanoseconds() - start) / CALLS, y[0], y[1], y[2], y[3]);
  return 0;
}
