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
      self->ranges[sums[slot]].value += sums[slot] ? state * dr_coefficient(crossing, entry, slot) : 0;
    }
    dr_add_amounts(self, entry, state - fraction_of(self, entry));
  }
  dr_search_start(self);
}

static dr_effort mending_effort(const dr_search *self) {
  int64_t count = self->active_count;
  int64_t most = (int64_t)(TUNE(ME, 1000) * count + dr_min(TUNE(MS, 1e5) * count, TUNE(MC, 3e7)));
  return (dr_effort){most, most * TUNE(MP, 0.5), TUNE(MH, 0.3), TUNE(MG, 0.2)};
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

int64_t dr_mend(dr_search *self) {
  save_states(self);
  // Any move has a price. It is lower for an entry that then ends nearer its input.
  self->prices = self->price_room;
  for (int32_t i = 0; i < self->active_count; i++) {
    int32_t entry = self->active[i], drawn = self->states[entry];
    float distance = fabsf((float)drawn - (float)fraction_of(self, entry));
    self->prices[entry] = (float)(1 - 2 * drawn) * (1 + (float)TUNE(PD, 1) * (0.5f - distance));
  }
  self->price_weight = TUNE(PW, 0.1);
  int64_t drawn_penalty = self->penalty;
  dr_effort effort = mending_effort(self);
  dr_reduce_misses(self, effort);
  dr_meet_firm_sums(self);
  if (self->penalty >= drawn_penalty)
    restore_states(self);
  self->price_weight = TUNE(PW2, 0.2);
  dr_polish(self, effort.most / 8, TUNE(IDLE, 2));
  int64_t moved = 0;
  for (int32_t i = 0; i < self->active_count; i++)
    moved += self->grid[self->active[i]] != self->states[self->active[i]];
  return moved;
}

void dr_approach_input(dr_search *self) {
  self->prices = self->price_room;
  for (int32_t i = 0; i < self->active_count; i++)
    self->prices[self->active[i]] = (float)(1 - 2 * fraction_of(self, self->active[i]));
  self->price_weight = TUNE(CW, 0.5);
  dr_polish(self, mending_effort(self).most, 8);
}
