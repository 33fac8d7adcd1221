// Local search on sums of entries. A step picks a missed sum, weighs some of the entries that would
// bring it nearer, and flips the best by Metropolis's rule. A sum that stays missed gains weight
// (Morris's breakout method, 1993), which moves the miss to where there is room for it.
#include "crossing/search.h"

enum { LONGEST_CHAIN = 12, LARGE_SUM = 256 };

// What a flip adds to the prices and the imbalance.
static inline double loss_of(const dr_search *self, int32_t entry) {
  int move = dr_move_of(self, entry);
  return (self->prices ? (float)move * self->prices[entry] : 0) + dr_imbalance(self, entry, move);
}

static inline bool is_above(const dr_search *self, int32_t sum) {
  return self->ranges[sum].value > self->ranges[sum].high;
}

// Roughly exponential, with mean 1.5. It needs no logarithm, whose last bit may vary by machine.
static float exponential(uint64_t *random) {
  uint64_t bits = dr_random(random);
  return (float)__builtin_ctzll(bits | (uint64_t)1 << 40) + (float)(bits >> 48) * 0x1p-16f;
}

static void log_change(dr_search *self, int32_t entry) {
  if (!(self->states[entry] & DR_LISTED))
    self->changed[self->changed_count++] = entry;
  self->states[entry] = (self->states[entry] | DR_LISTED) ^ DR_CHANGED;
}

static void clear_log(dr_search *self, bool undo) {
  while (self->changed_count) {
    int32_t entry = self->changed[--self->changed_count];
    if (undo && self->states[entry] & DR_CHANGED)
      dr_flip(self, entry);
    self->states[entry] &= DR_VALUE | DR_TABU;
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
  dr_set_costs(self, sum);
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
    dr_set_costs(self, sum);
  }
}

// The most that a step may cost at this point of a search that began at `start`.
static float allowance(dr_search *self, int64_t start) {
  const dr_effort *effort = &self->effort;
  float done = (float)(self->work - start) / (float)effort->most;
  float heat = effort->heats[0] + (effort->heats[1] - effort->heats[0]) * done;
  return heat * exponential(&self->random);
}

// A flip for a large sum upsets the other large sums, unless a neighbour in a small sum flips the
// other way. If one of them wins back `cost`, make both flips and return it.
static int32_t flip_pair(dr_search *self, int32_t entry, int32_t large, float cost) {
  const int32_t *sums = dr_sums_of(self->crossing, entry);
  int32_t partner = DR_NO_ENTRY;
  float least = -cost;
  dr_flip(self, entry);
  self->states[entry] |= DR_TABU;
  for (int slot = 0; slot < self->crossing->width; slot++) {
    if (self->ranges[sums[slot]].size > self->ranges[large].size / 4)
      continue;
    bool rose =
        (self->states[entry] & DR_VALUE) != (dr_coefficient(self->crossing, entry, slot) < 0);
    int32_t other = dr_choose_entry(self, sums[slot], rose, &cost);
    if (other != DR_NO_ENTRY && cost <= least) {
      partner = other;
      least = cost;
    }
  }
  self->states[entry] &= ~DR_TABU;
  dr_flip(self, partner == DR_NO_ENTRY ? entry : partner);
  return partner;
}

// Flip an entry, or a pair, unless it costs too much. Returns the entry flipped last.
static int32_t try_flip(dr_search *self, int32_t sum, int32_t entry, float cost, int64_t start) {
  bool pairs = self->effort.pairs && cost > 0 && self->ranges[sum].size > LARGE_SUM;
  int32_t partner = pairs ? flip_pair(self, entry, sum, cost) : DR_NO_ENTRY;
  if (partner != DR_NO_ENTRY) {
    log_change(self, entry);
    log_change(self, partner);
    return partner;
  }
  if (cost > self->ranges[sum].first_weight * allowance(self, start))
    return DR_NO_ENTRY;
  dr_flip(self, entry);
  log_change(self, entry);
  return entry;
}

void dr_reduce_misses(dr_search *self, dr_effort effort) {
  if (!self->missed_count)
    return;
  dr_set_effort(self, effort);
  int64_t best = badness(self), start = self->work, last_gain = start, refusals = 0;
  int32_t last = 0; // the entry just flipped, which may not flip straight back
  while (self->missed_count && self->work - start < effort.most &&
         self->work - last_gain <= effort.patience && !dr_job_cancelled(self->job)) {
    int32_t sum = self->missed[dr_random_below(&self->random, (uint64_t)self->missed_count)];
    float cost;
    int32_t entry = dr_choose_entry(self, sum, is_above(self, sum), &cost);
    self->states[last] &= ~DR_TABU;
    if (entry == DR_NO_ENTRY)
      continue;
    entry = try_flip(self, sum, entry, cost, start);
    if (entry != DR_NO_ENTRY) {
      self->states[last = entry] |= DR_TABU;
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
  self->states[last] &= ~DR_TABU;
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
  while (entry != DR_NO_ENTRY) {
    loss += loss_of(self, entry);
    dr_flip(self, entry);
    self->states[chain[length++] = entry] |= DR_TABU;
    if (self->penalty <= penalty && !self->firm_excess) {
      kept = self->penalty < penalty || loss < allowed;
      break;
    }
    if (length == LONGEST_CHAIN)
      break;
    float cost;
    int32_t sum = hardest_missed(self, missed_before);
    entry = dr_choose_entry(self, sum, is_above(self, sum), &cost);
  }
  *total += kept ? loss : 0;
  while (length--) {
    self->states[chain[length]] &= ~DR_TABU;
    if (kept)
      log_change(self, chain[length]);
    else
      dr_flip(self, chain[length]);
  }
}

void dr_polish(dr_search *self, dr_effort effort) {
  dr_set_effort(self, effort);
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
