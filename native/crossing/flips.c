// The state of a search: which sums are missed, what a flip would cost, and the flip itself.
#include "crossing/search.h"
#include <string.h>

enum { MOST_TRIES = 128, BATCH = 4 };
enum { FLIP_WORK = 4 }; // a flip takes about as long as weighing this many entries

// How states are ranked. Missing one sum by two is worse than missing several by one.
static inline int64_t penalty_of(int32_t excess) {
  return excess > 1 ? 8 * (int64_t)excess - 7 : excess;
}

static inline float cost_of(const dr_search *self, int32_t sum, int32_t move) {
  const dr_range *range = &self->ranges[sum];
  int32_t before = dr_excess(range, range->value), after = dr_excess(range, range->value + move);
  int32_t first_step = (after > 0) - (before > 0), further = after - before - first_step;
  return range->weight * ((float)first_step + self->effort.steepness * (float)further);
}

void dr_set_costs(dr_search *self, int32_t sum) {
  self->costs[0][sum] = cost_of(self, sum, 1);
  self->costs[1][sum] = cost_of(self, sum, -1);
}

static inline void note_excess(dr_search *self, int32_t sum, int32_t before, int32_t after) {
  self->penalty += penalty_of(after) - penalty_of(before);
  self->firm_excess += self->crossing->vertices[sum].side ? after - before : 0;
  if (!before) {
    self->ranges[sum].place = self->missed_count;
    self->missed[self->missed_count++] = sum;
  } else if (!after) {
    int32_t last = self->missed[--self->missed_count], place = self->ranges[sum].place;
    self->missed[place] = last;
    self->ranges[last].place = place;
  }
}

void dr_search_start(dr_search *self) {
  self->ranges[0] = (dr_range){.low = INT32_MIN / 2, .high = INT32_MAX / 2};
  self->missed_count = 0;
  self->penalty = self->firm_excess = 0;
  for (int32_t sum = 1; sum < self->crossing->sum_count; sum++) {
    int32_t excess = dr_excess(&self->ranges[sum], self->ranges[sum].value);
    if (excess)
      note_excess(self, sum, 0, excess);
  }
}

// A large sum has many ways to be put right, so it weighs less: its size to the power of -3/8.
void dr_set_effort(dr_search *self, dr_effort effort) {
  self->effort = effort;
  for (int32_t sum = 0; sum < self->crossing->sum_count; sum++) {
    dr_range *range = &self->ranges[sum];
    if (!range->first_weight) {
      float root = sqrtf((float)range->size + 1);
      range->first_weight = sqrtf(sqrtf(root)) / root;
    }
    range->weight = range->first_weight;
    dr_set_costs(self, sum);
  }
  self->raised_count = 0;
  self->work += self->crossing->sum_count / 2;
}

void dr_search_list(dr_search *self) {
  const dr_crossing *crossing = self->crossing;
  int64_t *ends = self->list_starts + 1, count = 0;
  for (int32_t sum = 1; sum < crossing->sum_count; sum++) {
    ends[sum] = count;
    count += self->ranges[sum].size;
  }
  ends[0] = 0;
  int32_t *restrict lists = self->lists;
  for (int32_t i = 0, width = crossing->width; i < self->active_count; i++) {
    int32_t entry = self->active[i];
    const int32_t *sums = dr_sums_of(crossing, entry);
    for (int slot = 0; slot < width; slot++)
      if (sums[slot])
        lists[ends[sums[slot]]++] = 2 * entry + (dr_coefficient(crossing, entry, slot) < 0);
  }
}

void dr_flip(dr_search *self, int32_t entry) {
  const dr_crossing *crossing = self->crossing;
  const int32_t *sums = dr_sums_of(crossing, entry);
  int move = (self->states[entry] ^= DR_VALUE) & DR_VALUE ? 1 : -1;
  for (int slot = 0; slot < crossing->width; slot++) {
    __builtin_prefetch(&self->ranges[sums[slot]], 1);
    __builtin_prefetch(&self->costs[move > 0][sums[slot]], 1);
    __builtin_prefetch(&crossing->vertices[sums[slot]]);
  }
  for (int slot = 0; slot < crossing->width; slot++) {
    if (!sums[slot])
      continue;
    dr_range *range = &self->ranges[sums[slot]];
    int32_t before = dr_excess(range, range->value);
    range->value += move * dr_coefficient(crossing, entry, slot);
    int32_t after = dr_excess(range, range->value);
    dr_set_costs(self, sums[slot]);
    if (after != before)
      note_excess(self, sums[slot], before, after);
  }
  dr_add_amounts(self, entry, move);
  self->work += FLIP_WORK;
}

static inline void prefetch_sums(const dr_crossing *crossing, int32_t entry) {
  __builtin_prefetch(dr_sums_of(crossing, entry));
  __builtin_prefetch(dr_sums_of(crossing, entry + 1) - 1);
}

// Entries whose flip would make a sum fall, or rise, from a random place in its list.
static int find_candidates(dr_search *self, int32_t sum, bool falls, int32_t *restrict candidates) {
  const int32_t *list = self->lists + self->list_starts[sum];
  const uint8_t *states = self->states;
  int32_t size = self->ranges[sum].size, tries = self->effort.tries, found = 0, looked = 0;
  int32_t at = (int32_t)dr_random_below(&self->random, (uint64_t)size);
  for (int32_t most = (int32_t)dr_min(size, 16 * tries); looked < most && found < tries; looked++) {
    candidates[found] = list[at] >> 1;
    prefetch_sums(self->crossing, list[at] >> 1);
    found += ((states[list[at] >> 1] ^ (list[at] & 1)) & (DR_VALUE | DR_TABU)) == falls;
    at = at + 1 == size ? 0 : at + 1;
  }
  self->work += FLIP_WORK + found + looked / 8;
  return found;
}

// With every coefficient 1, the candidates all move the same way. Several at a time hide the
// latency of adding. The arrays have room for a last batch that is not full.
static void weigh_plain(const dr_search *self, int32_t *candidates, int count, float *costs) {
  const float *of_sums = self->costs[self->states[candidates[0]] & DR_VALUE];
  for (int i = count; i % BATCH; i++)
    candidates[i] = candidates[0];
  for (int first = 0, width = self->crossing->width; first < count; first += BATCH) {
    const int32_t *sums[BATCH];
    float totals[BATCH] = {0};
    for (int i = 0; i < BATCH; i++)
      sums[i] = dr_sums_of(self->crossing, candidates[first + i]);
    for (int slot = 0; slot < width; slot++)
      for (int i = 0; i < BATCH; i++)
        totals[i] += of_sums[sums[i][slot]];
    memcpy(costs + first, totals, sizeof totals);
  }
}

static void weigh_with_coefficients(const dr_search *self, const int32_t *candidates, int count,
                                    float *costs) {
  for (int i = 0; i < count; i++) {
    const int32_t *sums = dr_sums_of(self->crossing, candidates[i]);
    int move = dr_move_of(self, candidates[i]);
    costs[i] = 0;
    for (int slot = 0; slot < self->crossing->width; slot++)
      costs[i] +=
          cost_of(self, sums[slot], move * dr_coefficient(self->crossing, candidates[i], slot));
  }
}

int32_t dr_choose_entry(dr_search *self, int32_t sum, bool falls, float *least) {
  int32_t candidates[MOST_TRIES + BATCH];
  float costs[MOST_TRIES + BATCH];
  int count = find_candidates(self, sum, falls, candidates);
  if (count < 1)
    return DR_NO_ENTRY;
  if (self->crossing->input.coefficients)
    weigh_with_coefficients(self, candidates, count, costs);
  else
    weigh_plain(self, candidates, count, costs);
  for (int i = 0; self->prices && i < count; i++)
    costs[i] += self->effort.price_weight * (float)dr_move_of(self, candidates[i]) *
                self->prices[candidates[i]];
  for (int i = 0; self->crossing->input.balanced.width && i < count; i++) {
    float imbalance = (float)dr_imbalance(self, candidates[i], dr_move_of(self, candidates[i]));
    costs[i] += 0.5f * imbalance / (1 + fabsf(imbalance)); // bounded: counted sums come first
  }
  float best = INFINITY;
  for (int i = 0; i < count; i++)
    best = costs[i] < best ? costs[i] : best;
  int place = 0;
  while (costs[place] > best)
    place++;
  *least = best;
  return candidates[place];
}
