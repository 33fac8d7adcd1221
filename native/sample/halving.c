// A balanced sample by halving. The probabilities are rounded without bias onto a grid of 2^-bits,
// and their bits are cleared from the lowest up. The units that have a bit are paired, within their
// groups as far as possible, and a search gives each pair opposite signs so that the signed sum of
// their rows is short. Then one fair coin turns all the signs or none, and each unit moves by its
// sign times the bit. The coin keeps every mean whatever the search did, and the pairs keep the
// count and each group's.
#include "sample/vectors.h"
#include <string.h>

// What one bit may add to the error of a column, in a unit's standard deviations. Searching on
// would gain little, and would tie unusual units to each other.
#define GOAL 0.05f
// The search at the last bit, in moves tried. Each finer bit matters half as much, and gets half.
enum { MOST_TRIES = 1 << 19, TRIES_PER_MOVE = 4 };
enum { MOST_BITS = 28 };

typedef struct {
  dr_contest contest;
  dr_balance balance;
  int32_t *groups;   // of each row
  dr_unit *waiting;  // for a partner; each one's value is 1 more than its row
  int32_t *partners; // of each row that has just met its nearest neighbour: 1 more than that row
  dr_unit_pair *pairs;
  int64_t pair_count, stretches;
  float *sums; // a row for each stretch, and a spare one
} halving;

// The coarsest grid whose own error is within the goal, and on which whole sums stay whole.
static int choose_bits(const dr_sample_design *design) {
  int bits = 1;
  for (; bits < MOST_BITS && design->tolerance * (2 << bits) < 0x1p-8; bits++) {
    double step = 1.0 / (1 << bits);
    if (design->size * step < GOAL * GOAL || design->units * step * step / 6 < GOAL * GOAL)
      break;
  }
  return bits;
}

// Returns the arranged units, and leaves each one's place on the grid in `values`.
static dr_unit *move_onto_grid(dr_sample *sample, int bits, int32_t *values, int64_t *count) {
  const dr_sample_design design = *sample->design;
  dr_unit *units = DR_TAKE(&sample->arena, dr_unit, design.units);
  if (!units)
    return NULL;
  int64_t listed = 0;
  for (int64_t i = 0; i < design.units; i++) {
    double probability = dr_probability(&design, i), steps = probability * (1 << bits);
    values[i] = (int32_t)steps;
    int64_t rest = (int64_t)((steps - values[i]) * DR_CERTAIN);
    units[listed] = (dr_unit){rest, (int32_t)i, design.levels ? design.groups[0][i] : 0};
    listed += probability > 0 && probability < 1;
  }
  units = dr_arrange_units(sample, &sample->arena, units, listed, 0);
  if (units)
    dr_round_units(sample, units, listed, false, design.tolerance * (1 << bits), values);
  *count = listed;
  return units;
}

// Keep the units that are still undecided. `places` comes in with each unit's value, and is left
// with its row, or with -1 if it is out and -2 if it is drawn.
static void keep_undecided(halving *self, dr_unit *units, int64_t count, int32_t *places) {
  dr_balance *balance = &self->balance;
  int32_t kept = 0, one = 1 << balance->bits;
  for (int64_t i = 0; i < balance->sample->design->units; i++)
    places[i] = places[i] == 0 ? -1 : places[i] == one ? -2 : places[i];
  for (int64_t i = 0; i < count; i++) {
    int32_t *place = &places[units[i].index];
    if (*place < 0)
      continue;
    units[kept] = units[i];
    self->groups[kept] = units[i].group;
    balance->values[kept] = *place;
    *place = kept++;
  }
  balance->units = units;
  balance->rows.count = kept;
}

static void meet(dr_contest *contest, dr_unit *a, dr_unit *b, uint64_t random) {
  (void)random;
  ((halving *)contest)->partners[a->value - 1] = (int32_t)b->value;
  a->value = b->value = 0;
}

static dr_unit play_nearest(dr_contest *contest, const dr_unit *units, int64_t count) {
  halving *self = (halving *)contest;
  dr_unit left = dr_play_nearest(contest, units, count);
  for (const dr_unit *unit = units; unit < units + count; unit++) {
    int32_t row = (int32_t)unit->value - 1;
    if (self->partners[row])
      self->pairs[self->pair_count++] = (dr_unit_pair){row, self->partners[row] - 1};
    self->partners[row] = 0;
  }
  return left;
}

static dr_unit play_in_order(dr_contest *contest, const dr_unit *units, int64_t count) {
  halving *self = (halving *)contest;
  for (int64_t i = 1; i < count; i += 2)
    self->pairs[self->pair_count++] =
        (dr_unit_pair){(int32_t)units[i - 1].value - 1, (int32_t)units[i].value - 1};
  return count % 2 ? units[count - 1] : (dr_unit){0};
}

// Pair the units whose values have any bit of `mask`.
static void pair_units(halving *self, int32_t mask) {
  const int32_t *values = self->balance.values;
  const dr_unit *units = self->balance.units;
  int64_t count = 0, rows = self->balance.rows.count;
  if (!self->waiting) {
    int32_t *listed = (int32_t *)self->pairs;
    for (int32_t row = 0; row < rows; row++) {
      listed[count] = row;
      count += (values[row] & mask) != 0;
    }
    self->pair_count = count / 2;
    return;
  }
  for (int64_t row = 0; row < rows; row++) {
    self->waiting[count] = (dr_unit){row + 1, units[row].index, units[row].group};
    count += (values[row] & mask) != 0;
  }
  self->pair_count = 0;
  dr_play_groups(&self->contest, self->waiting, count);
}

static void sign_stretch(void *context, int64_t stretch, int worker) {
  (void)worker;
  const halving *self = context;
  const dr_unit_rows *rows = &self->balance.rows;
  int64_t first = dr_stretch(self->pair_count, stretch, self->stretches);
  int64_t end = dr_stretch(self->pair_count, stretch + 1, self->stretches);
  // Twice the width apart, so that no two threads write to one cache line.
  float *sum = self->sums + 2 * stretch * rows->width;
  memset(sum, 0, (size_t)rows->width * sizeof *sum);
  self->balance.kernels->sign(rows, self->pairs + first, end - first, sum);
}

// Add a stretch's sum to the first one, turning all its pairs if that is shorter.
static void join_stretch(const halving *self, int64_t stretch) {
  int64_t width = self->balance.rows.width;
  float *sum = self->sums, *own = self->sums + 2 * stretch * width, lean = 0;
  for (int64_t column = 0; column < width; column++)
    lean += sum[column] * own[column];
  for (int64_t column = 0; column < width; column++)
    sum[column] += lean > 0 ? -own[column] : own[column];
  int64_t end = dr_stretch(self->pair_count, stretch + 1, self->stretches);
  for (int64_t i = dr_stretch(self->pair_count, stretch, self->stretches); lean > 0 && i < end; i++)
    self->pairs[i] = (dr_unit_pair){self->pairs[i].down, self->pairs[i].up};
}

static void choose_signs(halving *self, int bit) {
  const dr_balance *balance = &self->balance;
  dr_sample *sample = balance->sample;
  const dr_sample_design *design = sample->design;
  int64_t pairs = self->pair_count;
  self->stretches = dr_stretch_count(pairs);
  dr_team_run(self->stretches > 1 ? sample->team : NULL, self->stretches, sign_stretch, self);
  for (int64_t stretch = 1; stretch < self->stretches; stretch++)
    join_stretch(self, stretch);

  float goal = GOAL * (float)(1 << (balance->bits - bit));
  int64_t tries = MOST_TRIES >> (balance->bits - 1 - bit);
  dr_sign_search search = {
      // A trade breaks up two pairs, which would undo their nearness.
      .groups = design->ordered || design->spread.width ? NULL : self->groups,
      .reach = design->levels ? pairs / design->group_counts[0] / 2 : pairs,
      .tries = pairs * pairs < tries / TRIES_PER_MOVE ? pairs * pairs * TRIES_PER_MOVE : tries,
      .goal = goal * goal * (float)balance->rows.columns,
      .random = dr_random(&sample->random),
  };
  balance->kernels->improve(&balance->rows, self->pairs, pairs, search, self->sums,
                            self->sums + balance->rows.width);
}

static void clear_bits(halving *self) {
  dr_sample *sample = self->balance.sample;
  int32_t *values = self->balance.values;
  for (int bit = 0; bit < self->balance.bits && !dr_sample_stopped(sample); bit++) {
    pair_units(self, 1 << bit);
    if (!self->pair_count)
      continue;
    choose_signs(self, bit);
    int32_t move = dr_random(&sample->random) >> 63 ? 1 << bit : -(1 << bit);
    for (const dr_unit_pair *pair = self->pairs; pair < self->pairs + self->pair_count; pair++) {
      values[pair->up] += move;
      values[pair->down] -= move;
    }
  }
}

static bool make_room(halving *self, int64_t count) {
  const dr_sample_design *design = self->balance.sample->design;
  dr_arena *arena = &self->balance.sample->arena;
  dr_unit_rows *rows = &self->balance.rows;
  rows->columns = design->balance.width;
  rows->width = (rows->columns + DR_BALANCE_LANES - 1) / DR_BALANCE_LANES * DR_BALANCE_LANES;
  self->balance.values = DR_TAKE(arena, int32_t, count);
  self->groups = DR_TAKE(arena, int32_t, count);
  self->pairs = DR_TAKE(arena, dr_unit_pair, count / 2 + 1);
  self->sums = DR_TAKE(arena, float, 2 * DR_MOST_STRETCHES * rows->width);
  if (design->levels || design->spread.width)
    self->waiting = DR_TAKE(arena, dr_unit, count);
  if (design->spread.width)
    self->partners = DR_TAKE_ZEROED(arena, int32_t, count);
  return !arena->failed;
}

void dr_draw_balanced(dr_sample *sample, int32_t *drawn) {
  const dr_sample_design *design = sample->design;
  halving self = {.contest = {meet, design->spread.width ? play_nearest : play_in_order, sample}};
  dr_balance *balance = &self.balance;
  balance->sample = sample;
  balance->kernels = DR_FOR_ISA(dr_balance_kernels, sample->job->isa);
  balance->bits = choose_bits(design);
  int32_t *places = drawn; // the output serves as room until the end
  int64_t count = 0;
  dr_unit *units = move_onto_grid(sample, balance->bits, places, &count);
  if (dr_sample_stopped(sample) || !make_room(&self, count))
    return;
  keep_undecided(&self, units, count, places);
  pair_units(&self, -1);
  if (self.pair_count) {
    dr_whiten(balance, places, self.pairs, self.pair_count);
    clear_bits(&self);
  }
  for (int64_t i = 0; i < design->units; i++)
    drawn[i] = places[i] < 0 ? places[i] == -2 : balance->values[places[i]] >> balance->bits;
}
