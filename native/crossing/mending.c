// Searches on a finished rounding: mend the sums that it misses, or bring it near the input.
#include "crossing/search.h"
#include <string.h>

static double fraction_of(const dr_search *self, int32_t entry) {
  return (double)self->crossing->fractions[entry] * 0x1p-52;
}

void dr_pose_rounding(dr_search *self) {
  const dr_crossing *crossing = self->crossing;
  for (int32_t sum = 0; sum < crossing->sum_count; sum++)
    self->ranges[sum] = (dr_range){.low = crossing->lows[sum], .high = crossing->highs[sum]};
  memset(self->errors, 0, (size_t)crossing->balanced_count * sizeof *self->errors);
  self->active_count = 0;
  for (int32_t entry = 0; entry < crossing->entries; entry++) {
    if (!crossing->fractions[entry])
      continue;
    int floats = dr_floats(crossing->fractions[entry]), state = self->states[entry];
    self->active[self->active_count] = entry;
    self->active_count += floats;
    const int32_t *sums = dr_sums_of(crossing, entry);
    for (int slot = 0; slot < crossing->width; slot++) {
      self->ranges[sums[slot]].size += floats;
      self->ranges[sums[slot]].value +=
          sums[slot] ? state * dr_coefficient(crossing, entry, slot) : 0;
    }
    dr_add_amounts(self, entry, state - fraction_of(self, entry));
  }
  dr_search_start(self);
}

// Work for each entry, and more for a small problem, where it costs little time.
static int64_t work_for(const dr_search *self, int64_t each, int64_t each_if_small) {
  int64_t count = self->active_count;
  return each * count + each_if_small * dr_min(count, 1000);
}

// So many that no search of this size will meet them all.
static bool misses_many(const dr_search *self) {
  return self->missed_count > 30 + self->active_count / 1000;
}

// Each stage cares less about moving entries than the last, and tries for longer.
static void meet_sums(dr_search *self) {
  const struct {
    int64_t each, each_if_small;
    float heat, price_weight;
    int tries;
  } stages[] = {
      {TUNE(E1, 50), TUNE(S1, 200), TUNE(H1, 0.7f), TUNE(P1, 0.25f), 64},
      {TUNE(E2, 200), TUNE(S2, 2000), TUNE(H2, 0.7f), TUNE(P2, 0.1f), 96},
      {TUNE(E3, 1000), TUNE(S3, 10000), 0.8f, TUNE(P3, 0.06f), 128},
      {TUNE(E4, 1000), TUNE(S4, 100000), 0.9f, TUNE(P4, 0.025f), 96},
  };
  for (int stage = 0; stage < 4; stage++) {
    if (stage == 2 && misses_many(self)) {
      int64_t most = work_for(self, 1000, 1000);
      dr_reduce_misses(self, (dr_effort){most, most, {4, 0.4f}, 0, 0.1f, 3, 32});
    }
    if (stage >= 2 && misses_many(self))
      break;
    int64_t most = work_for(self, stages[stage].each, stages[stage].each_if_small);
    int64_t patience = work_for(self, 0, stages[stage].each_if_small);
    float heat = stages[stage].heat;
    dr_reduce_misses(self, (dr_effort){most,
                                       patience,
                                       {heat, heat},
                                       0.11f,
                                       stages[stage].price_weight,
                                       1.7f,
                                       stages[stage].tries});
  }
  // What is left must at least not be two steps off.
  int64_t most = work_for(self, 100, 1000);
  dr_reduce_misses(self, (dr_effort){most, most / 4, {0.5f, 0.5f}, 0.11f, 0.05f, 8, 64});
  dr_meet_firm_sums(self);
}

// The grid is free by now, and holds the decisions to go back to.
static void save_states(dr_search *self) {
  for (int32_t i = 0; i < self->active_count; i++)
    self->grid[self->active[i]] = self->states[self->active[i]];
}

static void restore_states(dr_search *self) {
  for (int32_t i = 0; i < self->active_count; i++)
    if (self->grid[self->active[i]] != self->states[self->active[i]])
      dr_flip(self, self->active[i]);
}

static int64_t count_moved(const dr_search *self) {
  int64_t moved = 0;
  for (int32_t i = 0; i < self->active_count; i++)
    moved += self->grid[self->active[i]] != self->states[self->active[i]];
  return moved;
}

int64_t dr_mend(dr_search *self) {
  save_states(self);
  // Every move has a price, which is higher where a draw would seldom have gone that way.
  self->prices = self->price_room;
  for (int32_t i = 0; i < self->active_count; i++) {
    int32_t entry = self->active[i], drawn = self->states[entry];
    float chance = fabsf((float)drawn - (float)fraction_of(self, entry));
    float price = 1 + (float)TUNE(PD, 1) * (0.5f - chance) + 0.01f / (chance + 0.002f);
    self->prices[entry] = drawn ? -price : price;
  }
  int64_t drawn_penalty = self->penalty;
  meet_sums(self);
  if (self->penalty >= drawn_penalty) {
    restore_states(self);
    return 0;
  }
  int64_t most = dr_min(TUNE(UE, 3000) * count_moved(self), work_for(self, 100, 1000));
  dr_polish(
      self,
      (dr_effort){
          most, TUNE(IDLE, 8) * self->active_count, {TUNE(UH, 0), 0}, 0, TUNE(PW2, 0.2), 2, 64});
  return count_moved(self);
}

void dr_approach_input(dr_search *self) {
  self->prices = self->price_room;
  for (int32_t i = 0; i < self->active_count; i++)
    self->prices[self->active[i]] = (float)(1 - 2 * fraction_of(self, self->active[i]));
  int64_t most = work_for(self, TUNE(CE, 500), TUNE(CS, 10000));
  dr_polish(self, (dr_effort){most, most, {TUNE(CH, 0.1), 0}, 0, TUNE(CW, 0.5), 2, TUNE(CT, 64)});
}
