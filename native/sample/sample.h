// What the stages of one draw share.
#ifndef DR_SAMPLE_SAMPLE_H
#define DR_SAMPLE_SAMPLE_H

#include "runtime/arena.h"
#include "runtime/job.h"
#include "runtime/random.h"
#include "runtime/team.h"
#include "sample/api.h"

#define DR_CERTAIN ((int64_t)1 << 61) // a probability of 1, in fixed point

// A unit that is still in play. One whose value is 0 has left.
typedef struct {
  int64_t value;
  int32_t index, group;
} dr_unit;

typedef struct {
  const dr_job *job;
  const dr_sample_design *design;
  dr_team *team;
  uint64_t random;
  dr_arena arena; // lasts as long as the draw. Any stage that runs out of memory sets `failed`.
} dr_sample;

static inline bool dr_sample_stopped(const dr_sample *sample) {
  return sample->arena.failed || dr_job_cancelled(sample->job);
}

static inline double dr_probability(const dr_sample_design *design, int64_t index) {
  double probability = design->weights[index] * design->scale;
  return probability < 1 ? probability : 1;
}

// Where the part-th of `parts` equal stretches of `count` items starts.
static inline int64_t dr_stretch(int64_t count, int64_t part, int64_t parts) {
  return count * part / parts;
}

// One step of pivotal sampling (Deville and Tillé, 1998) on two values below DR_CERTAIN. One unit
// leaves, and `held` becomes the other. Returns whether the one that left, `loser`, is drawn.
static inline bool dr_pivot(dr_unit *held, dr_unit next, uint64_t random, int32_t *loser) {
  int64_t sum = held->value + next.value, carries = -(int64_t)(sum >= DR_CERTAIN);
  int64_t span = sum + (2 * (DR_CERTAIN - sum) & carries);
  int64_t chance = held->value + ((DR_CERTAIN - 2 * held->value) & carries);
  bool stays = (int64_t)(((__uint128_t)random * (uint64_t)span) >> 64) < chance;
  int32_t swap = (held->index ^ next.index) & -(int32_t)stays;
  *loser = held->index ^ swap;
  held->index = next.index ^ swap;
  held->value = sum & (DR_CERTAIN - 1);
  return carries;
}

// How the units of one group are played off against each other, until at most one is left.
typedef struct dr_contest {
  // Of two neighbours, at least one must leave. Several threads may call this at once.
  void (*meet)(struct dr_contest *self, dr_unit *a, dr_unit *b, uint64_t random);
  // Returns the unit that is left.
  dr_unit (*play)(struct dr_contest *self, const dr_unit *units, int64_t count);
  dr_sample *sample;
} dr_contest;

// groups.c: bring each group of a level together, and shuffle it. Returns `units` or a new list.
dr_unit *dr_arrange_units(dr_sample *sample, dr_arena *arena, dr_unit *units, int64_t count,
                          int level);
// Play each narrowest group of arranged units, then those left of each wider group, and so on.
// Returns the one that is left of all.
dr_unit dr_play_groups(dr_contest *contest, const dr_unit *units, int64_t count);

// nearest.c: a `play` in which units meet their nearest neighbours.
dr_unit dr_play_nearest(dr_contest *contest, const dr_unit *units, int64_t count);

// pivotal.c: round arranged units, and add 1 to `ups` for each that goes up.
void dr_round_units(dr_sample *sample, const dr_unit *units, int64_t count, bool by_nearness,
                    double tolerance, int32_t *ups);
void dr_draw_pivotal(dr_sample *sample, int32_t *drawn);

// thinning.c: list a few units that stand for all. Some others may be marked as drawn already.
bool dr_can_thin(const dr_sample_design *design);
dr_unit *dr_thin_units(dr_sample *sample, int32_t *drawn, int64_t *count);

// halving.c: draw a balanced sample.
void dr_draw_balanced(dr_sample *sample, int32_t *drawn);

#endif
