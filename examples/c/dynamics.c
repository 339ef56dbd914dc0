/* Molecular dynamics of a liquid, with the forces from the gradient of a program file. Usage: dynamics potential.pb */
#include <math.h>
#include <refluent_c.h>
#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 6, ATOMS = SIDE * SIDE * SIDE, STEPS = 1000 };
static const double box = 6.6, cutoff = 2.5, skin = 0.4, time_step = 0.002;

static double positions[ATOMS][3], velocities[ATOMS][3], slopes[ATOMS][3];
static double listed_at[ATOMS][3]; /* Where each atom was when the list was made. */
static int32_t pairs[ATOMS * (ATOMS - 1) / 2][2];

static void check(refluent_status status) {
  if (status == REFLUENT_OK) return;
  fprintf(stderr, "error %d: %s\n", status, refluent_message());
  exit(1);
}

static double distance(const double a[3], const double b[3]) {
  double square = 0;
  for (int k = 0; k < 3; ++k) square += pow(remainder(a[k] - b[k], box), 2);
  return sqrt(square);
}

/* Lists the pairs that may come within the cutoff before any atom has moved half of the skin. */
static int64_t list_neighbours(refluent_call call) {
  int64_t shape[2] = {0, 2};
  for (int i = 0; i < ATOMS; ++i) {
    for (int k = 0; k < 3; ++k) listed_at[i][k] = positions[i][k];
    for (int j = 0; j < i; ++j) {
      if (distance(positions[i], positions[j]) >= cutoff + skin) continue;
      pairs[shape[0]][0] = i;
      pairs[shape[0]++][1] = j;
    }
  }
  check(refluent_feed(call, "pairs", pairs, REFLUENT_INT32, 2, shape));
  return shape[0];
}

static int list_is_stale(void) {
  for (int i = 0; i < ATOMS; ++i) {
    if (distance(positions[i], listed_at[i]) > skin / 2) return 1;
  }
  return 0;
}

/* Half of a step of velocity Verlet, for atoms of mass 1. Gives their kinetic energy. */
static double kick(void) {
  double energy = 0;
  for (int i = 0; i < ATOMS; ++i) {
    for (int k = 0; k < 3; ++k) {
      velocities[i][k] -= slopes[i][k] * time_step / 2;
      energy += velocities[i][k] * velocities[i][k] / 2;
    }
  }
  return energy;
}

static void drift(void) {
  for (int i = 0; i < ATOMS; ++i) {
    for (int k = 0; k < 3; ++k) positions[i][k] += velocities[i][k] * time_step;
  }
}

/* A cubic lattice, warm enough to melt. Gives its kinetic energy. */
static double start(void) {
  for (int i = 0; i < ATOMS; ++i) {
    for (int k = 0, rest = i; k < 3; ++k, rest /= SIDE) {
      positions[i][k] = rest % SIDE * box / SIDE;
      velocities[i][k] = 4.0 * rand() / RAND_MAX - 2;
    }
  }
  return kick(); /* There are no forces yet. */
}

int main(int argc, char** argv) {
  const int64_t shape[2] = {ATOMS, 3};
  double potential = 0;
  refluent_model model;
  refluent_call call;
  check(refluent_load(argc > 1 ? argv[1] : "potential.pb", NULL, &model));
  check(refluent_gradient(model, "energy", "positions", "slopes"));
  check(refluent_prepare(model, "cpu", 1, &call));
  check(refluent_feed(call, "positions", positions, REFLUENT_FLOAT64, 2, shape));
  check(refluent_feed(call, "box", &box, REFLUENT_FLOAT64, 0, NULL));
  check(refluent_feed(call, "cutoff", &cutoff, REFLUENT_FLOAT64, 0, NULL));
  check(refluent_fetch(call, "energy", &potential, REFLUENT_FLOAT64, 1));
  check(refluent_fetch(call, "slopes", slopes, REFLUENT_FLOAT64, ATOMS * 3));

  const double kinetic = start();
  int64_t count = list_neighbours(call);
  check(refluent_run(call));
  const double first = potential, total = kinetic + potential;
  double error = 0, exchanged = 0;
  int changes = 0;
  for (int step = 0; step < STEPS; ++step) {
    kick();
    drift();
    if (list_is_stale()) {
      const int64_t before = count;
      count = list_neighbours(call);
      changes += count != before;
    }
    check(refluent_run(call));
    const double off = fabs(kick() + potential - total);
    if (!(off <= error)) error = off; /* Unlike fmax, it keeps a NaN. */
    exchanged = fmax(exchanged, fabs(potential - first));
  }
  check(refluent_free_call(call));
  check(refluent_free_model(model));

  printf("The list changed its length %d times. The potential energy moved by %.1f, and the total by %.4f.\n", changes,
         exchanged, error);
  return changes > 1 && error < exchanged / 1000 ? 0 : 1;
}
