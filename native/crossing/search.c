// Local search on sums of entries. A step picks a missed sum, weighs some of the entries that would
// bring it nearer, and flips the best by Metropolis's rule. A sum that stays missed gains weight
// (Morris's breakout method, 1993), which moves the miss to where there is room for it.
#include "crossing/search.h"
#include <string.h>

enum { VALUE = 1, TABU = 2, LISTED = 4, CHANGED = 8 }; // bits of a state
enum { MOST_TRIES = 256, LONGEST_CHAIN = 12, NO_ENTRY = -1 };
enum { FLIP_WORK = 4, BATCH = 4 };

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

static inline void set_costs(dr_search *self, int32_t sum) {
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
static void set_effort(dr_search *self, dr_effort effort) {
  self->effort = effort;
  for (int32_t sum = 0; sum < self->crossing->sum_count; sum++) {
    dr_range *range = &self->ranges[sum];
    if (!range->first_weight) {
      float root = sqrtf((float)range->size + 1);
      range->first_weight = sqrtf(sqrtf(root)) / root;
    }
    range->weight = range->first_weight;
    set_costs(self, sum);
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
  int move = (self->states[entry] ^= VALUE) & VALUE ? 1 : -1;
  for (int slot = 0; slot < crossing->width; slot++) {
    if (!sums[slot])
      continue;
    dr_range *range = &self->ranges[sums[slot]];
    int32_t before = dr_excess(range, range->value);
    range->value += move * dr_coefficient(crossing, entry, slot);
    int32_t after = dr_excess(range, range->value);
    set_costs(self, sums[slot]);
    if (after != before)
      note_excess(self, sums[slot], before, after);
  }
  dr_add_amounts(self, entry, move);
  self->work += FLIP_WORK;
}

static inline int move_of(const dr_search *self, int32_t entry) {
  return 1 - 2 * (self->states[entry] & VALUE);
}

// What a flip adds to the prices and the imbalance.
static inline double loss_of(const dr_search *self, int32_t entry) {
  int move = move_of(self, entry);
  return (self->prices ? (float)move * self->prices[entry] : 0) + dr_imbalance(self, entry, move);
}

// Entries whose flip would bring a missed sum nearer its range, from a random place in its list.
static int find_candidates(dr_search *self, int32_t sum, int32_t *restrict candidates) {
  const int32_t *list = self->lists + self->list_starts[sum];
  const uint8_t *states = self->states;
  int32_t size = self->ranges[sum].size, tries = self->effort.tries, found = 0, looked = 0;
  int wanted = self->ranges[sum].value > self->ranges[sum].high;
  int32_t at = (int32_t)dr_random_below(&self->random, (uint64_t)size);
  for (int32_t most = (int32_t)dr_min(size, 16 * tries); looked < most && found < tries; looked++) {
    candidates[found] = list[at] >> 1;
    found += ((states[list[at] >> 1] ^ (list[at] & 1)) & (VALUE | TABU)) == wanted;
    at = at + 1 == size ? 0 : at + 1;
  }
  self->work += FLIP_WORK + found + looked / 8;
  return found;
}

// With every coefficient 1, the candidates all move the same way. Several at a time hide the
// latency of adding. The arrays have room for a last batch that is not full.
static void weigh_plain(const dr_search *self, int32_t *candidates, int count, float *costs) {
  const float *of_sums = self->costs[self->states[candidates[0]] & VALUE];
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
    int move = move_of(self, candidates[i]);
    costs[i] = 0;
    for (int slot = 0; slot < self->crossing->width; slot++)
      costs[i] +=
          cost_of(self, sums[slot], move * dr_coefficient(self->crossing, candidates[i], slot));
  }
}

// The cheapest of some entries whose flip would bring a missed sum nearer its range.
static int32_t choose_entry(dr_search *self, int32_t sum, float *least) {
  int32_t candidates[MOST_TRIES + BATCH];
  float costs[MOST_TRIES + BATCH];
  int count = find_candidates(self, sum, candidates);
  if (count < 1)
    return NO_ENTRY;
  if (self->crossing->input.coefficients)
    weigh_with_coefficients(self, candidates, count, costs);
  else
    weigh_plain(self, candidates, count, costs);
  for (int i = 0; self->prices && i < count; i++)
    costs[i] += self->effort.price_weight * (float)move_of(self, candidates[i]) *
                self->prices[candidates[i]];
  for (int i = 0; self->crossing->input.balanced.width && i < count; i++) {
    float imbalance = (float)dr_imbalance(self, candidates[i], move_of(self, candidates[i]));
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

// Roughly exponential, with mean 1.5. It needs no logarithm, whose last bit may vary by machine.
static float exponential(uint64_t *random) {
  uint64_t bits = dr_random(random);
  return (float)__builtin_ctzll(bits | (uint64_t)1 << 40) + (float)(bits >> 48) * 0x1p-16f;
}

static void log_change(dr_search *self, int32_t entry) {
  if (!(self->states[entry] & LISTED))
    self->changed[self->changed_count++] = entry;
  self->states[entry] = (self->states[entry] | LISTED) ^ CHANGED;
}

static void clear_log(dr_search *self, bool undo) {
  while (self->changed_count) {
    int32_t entry = self->changed[--self->changed_count];
    if (undo && self->states[entry] & CHANGED)
      dr_flip(self, entry);
    self->states[entry] &= VALUE | TABU;
  }
}

// A firm sum that is missed will be met by a path, which disturbs other sums.
static int64_t badness(const dr_search *self) {
  return self->penalty + self->firm_excess * self->crossing->width / 2;
}

static void raise_weight(dr_search *self, int32_t sum) {
  dr_range *range = &self->ranges[sum];
  if (range->weight == range->first_weight)
    self->raised[self->raised_count++] = sum;
  range->weight += self->effort.growth * range->first_weight;
  set_costs(self, sum);
}

static void fade_weights(dr_search *self) {
  for (int32_t i = self->raised_count - 1; i >= 0; i--) {
    int32_t sum = self->raised[i];
    dr_range *range = &self->ranges[sum];
    float extra = (range->weight - range->first_weight) * 0.65f;
    if (extra < 0.01f * range->first_weight) {
      extra = 0;
      self->raised[i] = self->raised[--self->raised_count];
    }
    range->weight = range->first_weight + extra;
    set_costs(self, sum);
  }
}

// The most that a step may cost at this point of a search that began at `start`.
static float allowance(dr_search *self, int64_t start) {
  const dr_effort *effort = &self->effort;
  float done = (float)(self->work - start) / (float)effort->most;
  float heat = effort->heats[0] + (effort->heats[1] - effort->heats[0]) * done;
  return heat * exponential(&self->random);
}

void dr_reduce_misses(dr_search *self, dr_effort effort) {
  if (!self->missed_count)
    return;
  set_effort(self, effort);
  int64_t best = badness(self), start = self->work, last_gain = start, refusals = 0;
  int32_t last = 0; // the entry just flipped, which may not flip straight back
  while (self->missed_count && self->work - start < effort.most &&
         self->work - last_gain <= effort.patience && !dr_job_cancelled(self->job)) {
    int32_t sum = self->missed[dr_random_below(&self->random, (uint64_t)self->missed_count)];
    float cost;
    int32_t entry = choose_entry(self, sum, &cost);
    self->states[last] &= ~TABU;
    if (entry == NO_ENTRY)
      continue;
    if (cost <= 0 || cost <= self->ranges[sum].first_weight * allowance(self, start)) {
      dr_flip(self, entry);
      log_change(self, entry);
      self->states[last = entry] |= TABU;
    } else if (effort.growth > 0) {
      raise_weight(self, sum);
      refusals++;
    }
    if (refusals > 6 * ((int64_t)self->missed_count + 10)) {
      fade_weights(self);
      refusals = 0;
    }
    if (badness(self) <= best) {
      last_gain = badness(self) < best ? self->work : last_gain;
      best = badness(self);
      clear_log(self, false);
    }
  }
  self->states[last] &= ~TABU;
  clear_log(self, true);
}

// Of the sums that the chain's flips have left missed, the one with the fewest entries. The sums
// missed before it began are mostly at the front of the list.
static int32_t hardest_missed(const dr_search *self, int32_t missed_before) {
  int32_t best = self->missed[self->missed_count - 1];
  for (int32_t place = missed_before; place < self->missed_count; place++)
    if (self->ranges[self->missed[place]].size < self->ranges[best].size)
      best = self->missed[place];
  return best;
}

// Flip an entry, then others to put right the sums that this breaks. If that loses less than
// `allowed`, keep them all and add the loss to `*total`.
static void try_chain(dr_search *self, int32_t entry, double allowed, double *total) {
  int64_t penalty = self->penalty;
  int32_t chain[LONGEST_CHAIN], length = 0, missed_before = self->missed_count;
  double loss = 0;
  bool kept = false;
  while (entry != NO_ENTRY) {
    loss += loss_of(self, entry);
    dr_flip(self, entry);
    self->states[chain[length++] = entry] |= TABU;
    if (self->penalty <= penalty && !self->firm_excess) {
      kept = self->penalty < penalty || loss < allowed;
      break;
    }
    if (length == LONGEST_CHAIN)
      break;
    float cost;
    entry = choose_entry(self, hardest_missed(self, missed_before), &cost);
  }
  *total += kept ? loss : 0;
  while (length--) {
    self->states[chain[length]] &= ~TABU;
    if (kept)
      log_change(self, chain[length]);
    else
      dr_flip(self, chain[length]);
  }
}

void dr_polish(dr_search *self, dr_effort effort) {
  set_effort(self, effort);
  int64_t start = self->work, penalty = self->penalty;
  int32_t at = (int32_t)dr_random_below(&self->random, (uint64_t)self->active_count);
  double loss = 0; // since the best state
  for (int64_t idle = 0; idle < effort.patience && self->work - start < effort.most; idle++) {
    if (dr_job_cancelled(self->job))
      break;
    at = at + 1 == self->active_count ? 0 : at + 1;
    double allowed = effort.heats[0] > 0 ? allowance(self, start) : 0;
    self->work += at % 4 == 0;
    if (loss_of(self, self->active[at]) < allowed)
      try_chain(self, self->active[at], allowed, &loss);
    if (loss < -1e-6 || self->penalty < penalty) {
      penalty = self->penalty;
      loss = 0;
      idle = 0;
      clear_log(self, false);
    }
  }
  clear_log(self, true);
}
