// Searches on a finished rounding: mend the sums that it misses, or bring it near the input.
#include "crossing/search.h"
#include <string.h>

enum { SMALL_TABLE = 200 }; // floating entries
enum { FEW_SLOTS = 10 };    // with more sums to an entry, a pair of flips seldom upsets none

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

static dr_effort priced(dr_effort effort, float price_weight) {
  effort.price_weight = price_weight;
  return effort;
}

// So many that no search of this size will meet them all.
static bool misses_many(const dr_search *self) {
  return self->missed_count > 30 + self->active_count / 300;
}

// A long search drifts far from the draw, so most are short and go back to the best state. Their
// patience doubles in every second run, again in every fourth, and so on.
static void try_repeatedly(dr_search *self) {
  int64_t patience = 200000 + dr_work_for(self, 0, 400 * dr_min(self->active_count, 500));
  int64_t unit = dr_work_for(self, 0, 100) + self->crossing->sum_count;
  int64_t end = self->work + 2 * patience + dr_work_for(self, 3000, 0), last_gain = self->work;
  dr_effort effort = priced(dr_usual_effort(0, 0, 0.8f), 0.05f);
  effort.growth = 0.2f;
  effort.tries = 128;
  for (int64_t run = 1; self->missed_count && !dr_job_cancelled(self->job); run++) {
    int64_t penalty = self->penalty;
    effort.most = end - self->work;
    effort.patience = unit * (run & -run);
    effort.pairs = self->crossing->width <= FEW_SLOTS || run % 4 == 1;
    if (effort.most <= 0 || self->work - last_gain > patience)
      return;
    dr_reduce_misses(self, effort);
    // A small table may have just a few valid roundings, all far from here.
    if (self->active_count < SMALL_TABLE && run >= 8)
      dr_reduce_misses(self, dr_annealing(unit * (run & -run), 8));
    last_gain = self->penalty < penalty ? self->work : last_gain;
  }
}

// Each search cares less about moving entries than the last.
static void meet_sums(dr_search *self) {
  int64_t patience = dr_work_for(self, 0, 300);
  dr_reduce_misses(self,
                   priced(dr_usual_effort(dr_work_for(self, 50, 200), patience / 3, 0.7f), 0.25f));
  dr_reduce_misses(self,
                   priced(dr_usual_effort(dr_work_for(self, 300, 2000), patience, 0.7f), 0.1f));
  if (misses_many(self))
    dr_reduce_misses(self, priced(dr_annealing(dr_work_for(self, 1000, 1000), 4), 0.1f));
  if (!misses_many(self))
    try_repeatedly(self);
  // What is still missed should at least not be two steps off.
  dr_effort steep = priced(dr_usual_effort(dr_work_for(self, 100, 1000), patience, 0.5f), 0.05f);
  steep.steepness = 32;
  dr_reduce_misses(self, steep);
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
    float price = 1 + (0.5f - chance) / 2 + 0.01f / (chance + 0.002f);
    self->prices[entry] = drawn ? -price : price;
  }
  int64_t drawn_penalty = self->penalty;
  meet_sums(self);
  if (self->penalty >= drawn_penalty) {
    restore_states(self);
    return 0;
  }
  int64_t most = dr_min(3000 * count_moved(self), dr_work_for(self, 100, 1000));
  dr_polish(self, priced(dr_usual_effort(most, 16 * (int64_t)self->active_count, 0), 0.2f));
  return count_moved(self);
}

void dr_approach_input(dr_search *self) {
  self->prices = self->price_room;
  for (int32_t i = 0; i < self->active_count; i++)
    self->prices[self->active[i]] = (float)(1 - 2 * fraction_of(self, self->active[i]));
  int64_t most = dr_work_for(self, 300, 10000);
  dr_effort cooling = priced(dr_usual_effort(most, most, 0.15f), 1);
  cooling.heats[1] = 0;
  dr_polish(self, cooling);
}
