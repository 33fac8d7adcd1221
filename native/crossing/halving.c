// Clear the fractions' bits from the lowest up. The entries that have the bit get signs that nearly
// cancel in every sum; one fair coin flips all the signs or none; each entry moves by its sign.
// The coin makes every entry unbiased, whatever the search for signs did.
#include "crossing/search.h"
#include <string.h>

static void start_on_grid(dr_search *self) {
  const dr_crossing *crossing = self->crossing;
  memset(self->grid_totals, 0, (size_t)crossing->sum_count * sizeof *self->grid_totals);
  for (int32_t entry = 0; entry < crossing->entries; entry++) {
    int64_t units = (crossing->fractions[entry] >> (DR_GRID_BITS - DR_HALVINGS));
    units += self->states[entry];
    self->grid[entry] = (uint16_t)units;
    const int32_t *sums = dr_sums_of(crossing, entry);
    for (int slot = 0; units && slot < crossing->width; slot++)
      self->grid_totals[sums[slot]] += units * dr_coefficient(crossing, entry, slot);
  }
}

// List the entries that have the bit. Each range's value becomes what it is if all of them are 1.
static void find_active(dr_search *self, int bit) {
  const dr_crossing *crossing = self->crossing;
  int32_t count = 0, *restrict active = self->active;
  for (int32_t entry = 0, entries = crossing->entries; entry < entries; entry++) {
    active[count] = entry;
    count += self->grid[entry] >> bit & 1;
  }
  self->active_count = count;
  dr_range *restrict ranges = self->ranges;
  memset(ranges, 0, (size_t)crossing->sum_count * sizeof *ranges);
  for (int32_t i = 0, width = crossing->width; i < count; i++) {
    const int32_t *sums = dr_sums_of(crossing, active[i]);
    for (int slot = 0; slot < width; slot++) {
      ranges[sums[slot]].size++;
      if (crossing->input.coefficients && sums[slot])
        ranges[sums[slot]].value += dr_coefficient(crossing, active[i], slot) - 1;
    }
  }
}

// The signs must do for both sides of the coin, so a sum's room is its distance from the nearer end
// of its range. One that is outside already is only kept from harm that can be avoided.
static void set_ranges(dr_search *self, int bit) {
  const dr_crossing *crossing = self->crossing;
  for (int32_t sum = 1; sum < crossing->sum_count; sum++) {
    dr_range *range = &self->ranges[sum];
    int64_t total = self->grid_totals[sum], all = range->value + range->size;
    int64_t below = total - crossing->lows[sum] * ((int64_t)1 << DR_HALVINGS);
    int64_t above = crossing->highs[sum] * ((int64_t)1 << DR_HALVINGS) - total;
    int64_t room = dr_max(dr_min(below, above) >> bit, all & 1);
    range->low = (int32_t)((all - room + 1) >> 1);
    range->high = (int32_t)((all + room) >> 1);
    range->value = 0;
    float spread = (float)range->size + (float)(room * room) * 0.3f;
    self->leans[sum] = (dr_lean){0, spread - 0.5f};
  }
  self->leans[0] = (dr_lean){0, INFINITY};
}

// Each entry in turn takes the sign that leaves its sums likeliest to end in range, if the signs
// still to come were random.
static void sign_greedily(dr_search *self) {
  const dr_crossing *crossing = self->crossing;
  dr_lean *restrict leans = self->leans;
  dr_range *restrict ranges = self->ranges;
  memset(self->errors, 0, (size_t)crossing->balanced_count * sizeof *self->errors);
  for (int32_t i = 0, width = crossing->width; i < self->active_count; i++) {
    int32_t entry = self->active[i];
    const int32_t *sums = dr_sums_of(crossing, entry);
    float lean = (float)(int32_t)dr_random(&self->random) * 0x1p-37f; // breaks near ties
    for (int slot = 0; slot < width; slot++)
      lean += (float)dr_coefficient(crossing, entry, slot) * leans[sums[slot]].tilt /
              leans[sums[slot]].spread;
    if (crossing->input.balanced.width)
      lean += (float)(0.1 * (dr_imbalance(self, entry, 1) - dr_imbalance(self, entry, -1)));
    int state = lean < 0;
    self->states[entry] = (uint8_t)state;
    for (int slot = 0; slot < width; slot++) {
      int32_t coefficient = dr_coefficient(crossing, entry, slot);
      leans[sums[slot]].tilt += (float)((2 * state - 1) * coefficient);
      leans[sums[slot]].spread -= 1;
      ranges[sums[slot]].value += sums[slot] ? state * coefficient : 0;
    }
    dr_add_amounts(self, entry, state - 0.5);
  }
}

// What is missed here must be mended later, so the hardest problems get more work. So does the last
// bit of a table of mostly whole entries, whose sums have few entries to choose from.
static void anneal(dr_search *self, int64_t most, int finer) {
  int64_t whole = self->crossing->entries - self->crossing->floating;
  if (self->missed_count > 100 + self->active_count / 50)
    most *= 12;
  else if (!finer && whole > self->crossing->floating)
    most += dr_min(150 * whole, 8 * most);
  dr_effort effort = dr_annealing(most, 2.4f);
  effort.growth = 0.04f;
  dr_reduce_misses(self, effort);
}

// A sum that one bit takes out of its range is missed in the end about as often as the bit is
// large, so the effort halves with each finer bit.
static void improve_signs(dr_search *self, int bit) {
  bool balances = self->crossing->input.balanced.width > 0;
  int finer = DR_HALVINGS - 1 - bit;
  dr_search_start(self);
  if (!self->missed_count && !balances)
    return;
  dr_search_list(self);
  int64_t most = dr_work_for(self, 60, 140) >> dr_min(finer, 7);
  dr_reduce_misses(self, dr_usual_effort(most / 2, dr_min(most / 8, 100000 + most / 100), 0.5f));
  if (finer < 3 && self->missed_count > self->active_count / 400)
    anneal(self, most, finer);
  dr_meet_firm_sums(self);
  if (balances)
    dr_polish(self, dr_usual_effort(most, 2 * (int64_t)self->active_count, 0));
}

static void toss_and_move(dr_search *self, int bit) {
  int unit = dr_random(&self->random) >> 63 ? 1 << bit : -(1 << bit);
  for (int32_t i = 0; i < self->active_count; i++) {
    int32_t entry = self->active[i];
    self->grid[entry] = (uint16_t)(self->grid[entry] + (2 * self->states[entry] - 1) * unit);
  }
  for (int32_t sum = 1; sum < self->crossing->sum_count; sum++) {
    const dr_range *range = &self->ranges[sum]; // its middle is where the signs cancel
    self->grid_totals[sum] += (2 * (int64_t)range->value - range->low - range->high) * unit;
  }
}

void dr_halve(dr_search *self) {
  const dr_crossing *crossing = self->crossing;
  self->prices = NULL;
  start_on_grid(self);
  for (int bit = 0; bit < DR_HALVINGS && !dr_job_cancelled(self->job); bit++) {
    find_active(self, bit);
    if (self->active_count) {
      set_ranges(self, bit);
      sign_greedily(self);
      improve_signs(self, bit);
      toss_and_move(self, bit);
    }
    dr_job_advance(self->job, crossing->entries);
  }
  for (int32_t entry = 0; entry < crossing->entries; entry++)
    self->states[entry] = (uint8_t)(self->grid[entry] >> DR_HALVINGS);
}
