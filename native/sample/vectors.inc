// The one source of every build of the balancing kernels.
#include "sample/vectors.h"

#pragma GCC diagnostic ignored "-Wpsabi" // the functions that pass vectors are all inlined
#define INLINE static inline __attribute__((always_inline))

enum { LANES = DR_BALANCE_LANES, LOOK_AHEAD = 16, SCAN = 32 };
typedef float lanes __attribute__((vector_size(4 * LANES), may_alias));
typedef int32_t lane_bits __attribute__((vector_size(4 * LANES)));
typedef float half_lanes __attribute__((vector_size(2 * LANES)));

INLINE lanes *row_at(const dr_unit_rows *rows, int64_t row) {
  return (lanes *)(rows->rows + row * rows->width);
}

INLINE float total(const lanes *x) {
  lanes all = *x;
  half_lanes half =
      (half_lanes){all[0], all[1], all[2], all[3]} + (half_lanes){all[4], all[5], all[6], all[7]};
  return (half[0] + half[2]) + (half[1] + half[3]);
}

static void add_moments(const dr_unit_rows *batch, double *moments) {
  for (int64_t column = 0; column < batch->columns; column++)
    for (int64_t part = 0; part <= column / LANES; part++) {
      lanes sums[4] = {0};
      for (int row = 0; row < DR_MOMENT_BATCH; row += 4)
        for (int k = 0; k < 4; k++)
          sums[k] += batch->rows[(row + k) * batch->width + column] * row_at(batch, row + k)[part];
      lanes sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
      for (int lane = 0; lane < LANES; lane++)
        moments[column * batch->width + part * LANES + lane] += sum[lane];
    }
}

static void transform(const dr_unit_rows *shared, int64_t first, int64_t end, const float *matrix) {
  const dr_unit_rows rows = *shared;
  for (int64_t row = first; row < end; row += DR_WHITEN_BATCH)
    // From the last part, which no earlier one needs.
    for (int64_t part = rows.width / LANES - 1; part >= 0; part--) {
      lanes sums[DR_WHITEN_BATCH] = {0};
      int64_t used = (part + 1) * LANES < rows.columns ? (part + 1) * LANES : rows.columns;
      for (int64_t column = 0; column < used; column++) {
        lanes factors = ((const lanes *)(matrix + column * rows.width))[part];
        for (int k = 0; k < DR_WHITEN_BATCH; k++)
          sums[k] += rows.rows[(row + k) * rows.width + column] * factors;
      }
      for (int k = 0; k < DR_WHITEN_BATCH; k++)
        row_at(&rows, row + k)[part] = sums[k];
    }
}

INLINE void sign_pairs(const dr_unit_rows rows, dr_unit_pair *pairs, int64_t count, lanes *sum,
                       int64_t parts) {
  for (int64_t i = 0; i < count; i++) {
    dr_unit_pair pair = pairs[i], coming = pairs[i + LOOK_AHEAD < count ? i + LOOK_AHEAD : i];
    const lanes *up = row_at(&rows, pair.up), *down = row_at(&rows, pair.down);
    for (int64_t part = 0; part < parts; part += 2) {
      __builtin_prefetch(row_at(&rows, coming.up) + part);
      __builtin_prefetch(row_at(&rows, coming.down) + part);
    }
    lanes lean = sum[0] * (down[0] - up[0]);
    for (int64_t part = 1; part < parts; part++)
      lean += sum[part] * (down[part] - up[part]);
    float against = total(&lean);
    lane_bits turn = (lane_bits)(against - (lanes){0}) & INT32_MIN;
    for (int64_t part = 0; part < parts; part++)
      sum[part] += (lanes)((lane_bits)(up[part] - down[part]) ^ turn);
    int32_t swap = (pair.up ^ pair.down) & (turn[0] >> 31);
    pairs[i] = (dr_unit_pair){pair.up ^ swap, pair.down ^ swap};
  }
}

static void sign(const dr_unit_rows *rows, dr_unit_pair *pairs, int64_t count, float *sum) {
  if (rows->width > LANES) {
    sign_pairs(*rows, pairs, count, (lanes *)sum, rows->width / LANES);
    return;
  }
  lanes in_register = *(lanes *)sum;
  sign_pairs(*rows, pairs, count, &in_register, 1);
  *(lanes *)sum = in_register;
}

// The squared length of start + plus - minus, where `minus` may be NULL.
INLINE float length_of(const lanes *start, const lanes *plus, const lanes *minus, int64_t parts) {
  lanes squares = {0};
  for (int64_t part = 0; part < parts; part++) {
    lanes x = minus ? start[part] + (plus[part] - minus[part]) : start[part] + plus[part];
    squares += x * x;
  }
  return total(&squares);
}

// While it searches, the sum is held halved: a unit that changes its sign then moves it by its row.
typedef struct {
  dr_unit_rows rows;
  int64_t parts;
  lanes *sum, *trial;
  float length;
} searcher;

INLINE void move(const searcher *self, lanes *to, const lanes *from, int32_t rises, int32_t falls) {
  for (int64_t part = 0; part < self->parts; part++)
    to[part] = from[part] + (row_at(&self->rows, rises)[part] - row_at(&self->rows, falls)[part]);
}

INLINE void trade(searcher *self, int32_t *up, int32_t *down) {
  int32_t falls = *up;
  move(self, self->sum, self->sum, *down, falls);
  *up = *down;
  *down = falls;
}

// Let the up of `pair` trade places with the first down among `others` for which that helps.
INLINE void try_trades(searcher *self, dr_unit_pair *pair, dr_unit_pair *others, int64_t count,
                       const int32_t *groups) {
  for (int64_t part = 0; part < self->parts; part++)
    self->trial[part] = self->sum[part] - row_at(&self->rows, pair->up)[part];
  for (dr_unit_pair *other = others; other < others + count; other++) {
    float length = length_of(self->trial, row_at(&self->rows, other->down), NULL, self->parts);
    if (length < self->length && groups[other->down] == groups[pair->up]) {
      trade(self, &pair->up, &other->down);
      self->length = length;
      return;
    }
  }
}

// Turn `pair` round: alone, or with the first of `others` with which that helps.
INLINE void try_turns(searcher *self, dr_unit_pair *pair, dr_unit_pair *others, int64_t count) {
  const dr_unit_rows *rows = &self->rows;
  float length =
      length_of(self->sum, row_at(rows, pair->down), row_at(rows, pair->up), self->parts);
  move(self, self->trial, self->sum, pair->down, pair->up);
  for (dr_unit_pair *other = others; other < others + count && length >= self->length; other++) {
    if (other == pair)
      continue;
    length =
        length_of(self->trial, row_at(rows, other->down), row_at(rows, other->up), self->parts);
    if (length < self->length)
      trade(self, &other->up, &other->down);
  }
  if (length < self->length) {
    trade(self, &pair->up, &pair->down);
    self->length = length;
  }
}

static void improve(const dr_unit_rows *rows, dr_unit_pair *pairs, int64_t count,
                    dr_sign_search search, float *sum, float *scratch) {
  searcher self = {*rows, rows->width / LANES, (lanes *)sum, (lanes *)scratch, 0};
  for (int64_t column = 0; column < rows->width; column++) {
    sum[column] /= 2;
    self.length += sum[column] * sum[column];
  }
  int64_t scan = count < SCAN ? count : SCAN, last = count - scan;
  for (int64_t turn = 0; turn * scan < search.tries && 4 * self.length > search.goal; turn++) {
    int64_t own = (int64_t)dr_random_below(&search.random, (uint64_t)count);
    // A trade is the smaller move and helps more often, but small groups offer few.
    if (search.groups && (search.reach >= scan ? turn % 4 : turn % 4 == 0)) {
      int64_t low = own - search.reach - scan / 2, high = own + search.reach - scan / 2;
      low = low < 0 ? 0 : low < last ? low : last;
      high = high < low ? low : high < last ? high : last;
      int64_t first = low + (int64_t)dr_random_below(&search.random, (uint64_t)(high - low + 1));
      try_trades(&self, pairs + own, pairs + first, scan, search.groups);
    } else {
      uint64_t first = dr_random_below(&search.random, (uint64_t)last + 1);
      try_turns(&self, pairs + own, pairs + first, scan);
    }
  }
}

const dr_balance_kernels DR_PER_ISA(dr_balance_kernels) = {add_moments, transform, sign, improve};
