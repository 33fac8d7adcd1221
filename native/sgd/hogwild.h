// What the dense and sparse trainers share: access to shared weights, and the dealing of samples.
#ifndef DR_SGD_HOGWILD_H
#define DR_SGD_HOGWILD_H

#include "runtime/arena.h"
#include "sgd/api.h"

// Workers may overwrite each other's updates, as Hogwild allows (Niu, Recht, Re and Wright, 2011).
// Relaxed atomics make that defined behaviour, and compile to ordinary loads and stores.
static inline double dr_shared_read(const double *place) {
  double value;
  __atomic_load(place, &value, __ATOMIC_RELAXED);
  return value;
}

static inline void dr_shared_write(double *place, double value) {
  __atomic_store(place, &value, __ATOMIC_RELAXED);
}

typedef struct {
  dr_job *job;
  const dr_steps *steps;
  int64_t samples;
  struct dr_cursor *cursors; // one for each group
  int64_t dealt;
} dr_dealer;

// Some samples of one group, for one worker.
typedef struct {
  int64_t *samples; // room for steps->turn
  int count;
  int64_t clock; // samples dealt before these since training began
  double rate;
} dr_turn;

dr_dealer dr_dealer_start(dr_arena *arena, dr_job *job, const dr_steps *steps, int64_t samples);

// Fill the worker's next turn, or return false at the end of the round. Each group is shuffled anew
// for every epoch. A worker keeps to its own group unless another has fallen behind, so the model
// sees all groups evenly however the threads are scheduled.
bool dr_deal(dr_dealer *dealer, int worker, dr_turn *turn);

// How far the average moves toward an iterate that stands for `span` samples.
static inline double dr_average_share(const dr_steps *steps, int64_t clock, int64_t span) {
  double weight = steps->recency * (double)span;
  return weight / ((double)clock + weight);
}

// How many of the first `clock` samples of the sequence fall to a group.
int64_t dr_group_position(const dr_split *split, int64_t samples, int group, int64_t clock);

// One sample drawn uniformly from a group.
int64_t dr_draw_member(const dr_split *split, int64_t samples, int group, uint64_t *random);

#endif
