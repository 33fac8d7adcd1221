// Pivotal sampling: two units meet, and one of them is settled with odds that keep both means. In
// any order of meetings, units are drawn with their probabilities and are negatively correlated.
// A random order treats all units alike, and gives nearly the greatest entropy.
#include "sample/sample.h"

typedef struct {
  dr_contest contest;
  bool by_nearness;
  int64_t tolerance;
  int32_t *ups;
} pivotal;

static void meet(dr_contest *contest, dr_unit *a, dr_unit *b, uint64_t random) {
  dr_unit held = *a;
  int32_t loser;
  if (dr_pivot(&held, *b, random, &loser))
    ((pivotal *)contest)->ups[loser]++;
  a->value = loser == a->index ? 0 : held.value;
  b->value = loser == b->index ? 0 : held.value;
}

static dr_unit play_in_order(dr_sample *sample, const dr_unit *units, int64_t count, int32_t *ups) {
  dr_unit held = units[0];
  uint64_t random = sample->random;
  for (int64_t i = 1; i < count; i++) {
    int32_t loser, up = dr_pivot(&held, units[i], dr_random(&random), &loser);
    ups[loser & -up] += up; // without a branch, and without a cache miss for adding nothing
  }
  sample->random = random;
  return held;
}

static dr_unit play(dr_contest *contest, const dr_unit *units, int64_t count) {
  const pivotal *self = (pivotal *)contest;
  dr_unit left = self->by_nearness ? dr_play_nearest(contest, units, count)
                                   : play_in_order(contest->sample, units, count, self->ups);
  bool up = left.value >= DR_CERTAIN - self->tolerance;
  if (up)
    self->ups[left.index]++;
  if (up || left.value <= self->tolerance)
    left.value = 0;
  return left;
}

void dr_round_units(dr_sample *sample, const dr_unit *units, int64_t count, bool by_nearness,
                    double tolerance, int32_t *ups) {
  pivotal self = {{meet, play, sample}, by_nearness, (int64_t)(tolerance * DR_CERTAIN), ups};
  // What is left at the very end differs from a whole number by rounding errors alone.
  dr_unit last = dr_play_groups(&self.contest, units, count);
  if (last.value >= DR_CERTAIN / 2)
    ups[last.index]++;
}

static dr_unit *list_units(dr_sample *sample, int32_t *drawn, int64_t *count) {
  const dr_sample_design design = *sample->design;
  dr_unit *units = DR_TAKE(&sample->arena, dr_unit, design.units);
  int64_t listed = 0;
  for (int64_t i = 0; units && i < design.units; i++) {
    int64_t value = (int64_t)(dr_probability(&design, i) * DR_CERTAIN);
    units[listed] = (dr_unit){value, (int32_t)i, design.levels ? design.groups[0][i] : 0};
    if (value == DR_CERTAIN)
      drawn[i] = 1;
    else
      listed += value > 0;
  }
  *count = listed;
  return units;
}

void dr_draw_pivotal(dr_sample *sample, int32_t *drawn) {
  const dr_sample_design *design = sample->design;
  int64_t count = 0;
  dr_unit *units = dr_can_thin(design) ? dr_thin_units(sample, drawn, &count)
                                       : list_units(sample, drawn, &count);
  if (units)
    units = dr_arrange_units(sample, &sample->arena, units, count, 0);
  if (units)
    dr_round_units(sample, units, count, design->spread.width > 0, design->tolerance, drawn);
}
