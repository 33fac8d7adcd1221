// A unit moves the estimate of a total by its number over its probability. Those ratios are brought
// to uncorrelated columns of equal variance, so that the length of a sum of rows says how far off
// all estimates are. A small ridge lets constant and collinear columns through without any test.
#include "sample/vectors.h"
#include <math.h>
#include <string.h>

#define RIDGE 1e-5
#define LEAST_PROBABILITY 0x1p-40 // so that squares stay within a float's range
// A column that varies by less than this share of its size varies by rounding errors.
#define NOISE 1e-13
enum { LOOK_AHEAD = 16 };

typedef struct {
  const dr_balance *balance;
  const int32_t *places;
  const dr_unit_pair *pairs;
  int64_t pair_count, stretches;
  double *scales, *centres; // of each column
  float *batches;           // for each stretch
  double *moments;          // likewise
  double masses[DR_MOST_STRETCHES];
  float *matrix;
} whitening;

static double sampling_weight(const dr_sample_design *design, int64_t index) {
  double probability = dr_probability(design, index);
  return 1 / (probability > LEAST_PROBABILITY ? probability : LEAST_PROBABILITY);
}

static float variance_at(const dr_balance *balance, int64_t row) {
  return (float)balance->values[row] * (float)((1 << balance->bits) - balance->values[row]);
}

// Floats keep their digits if the ratios of a typical unit are taken off first.
static void choose_origin(whitening *self) {
  const dr_balance *balance = self->balance;
  const dr_sample_design *design = balance->sample->design;
  int64_t typical = 0;
  for (int64_t row = 1; row < balance->rows.count && row < 64; row++)
    typical = variance_at(balance, row) > variance_at(balance, typical) ? row : typical;
  int64_t index = balance->units[typical].index;
  const double *values = design->balance.values + index * design->balance.unit_stride;
  for (int64_t column = 0; column < balance->rows.columns; column++) {
    self->scales[column] = design->largest[column] > 1e-307 ? 1 / design->largest[column] : 1e307;
    self->centres[column] = values[column * design->balance.column_stride] * self->scales[column] *
                            sampling_weight(design, index);
  }
}

static void fill_rows(void *context, int64_t stretch, int worker) {
  (void)worker;
  const whitening *self = context;
  const dr_sample_design design = *self->balance->sample->design;
  const dr_unit_rows rows = self->balance->rows;
  const double *scales = self->scales, *centres = self->centres;
  int64_t end = dr_stretch(design.units, stretch + 1, self->stretches);
  for (int64_t i = dr_stretch(design.units, stretch, self->stretches); i < end; i++) {
    int64_t coming = i + LOOK_AHEAD < end ? self->places[i + LOOK_AHEAD] : -1;
    for (int64_t column = 0; coming >= 0 && column < rows.width; column += 16)
      __builtin_prefetch(rows.rows + coming * rows.width + column, 1);
    if (self->places[i] < 0)
      continue;
    const double *values = design.balance.values + i * design.balance.unit_stride;
    float *row = rows.rows + self->places[i] * rows.width;
    double weight = sampling_weight(&design, i);
    memset(row + rows.width - DR_BALANCE_LANES, 0, DR_BALANCE_LANES * sizeof *row);
    for (int64_t column = 0; column < rows.columns; column++)
      row[column] =
          (float)(values[column * design.balance.column_stride] * scales[column] * weight -
                  centres[column]);
  }
}

static void add_moments(void *context, int64_t stretch, int worker) {
  (void)worker;
  whitening *self = context;
  const dr_balance *balance = self->balance;
  const dr_unit_rows rows = balance->rows;
  dr_unit_rows batch = rows;
  batch.rows = self->batches + stretch * DR_MOMENT_BATCH * rows.width;
  int64_t next = dr_stretch(self->pair_count, stretch, self->stretches);
  int64_t end = dr_stretch(self->pair_count, stretch + 1, self->stretches);
  double mass = 0;
  for (; next < end && !dr_job_cancelled(balance->sample->job); next += DR_MOMENT_BATCH) {
    for (int64_t i = 0; i < DR_MOMENT_BATCH; i++) {
      dr_unit_pair pair = next + i < end ? self->pairs[next + i] : (dr_unit_pair){0};
      float first = variance_at(balance, pair.up), second = variance_at(balance, pair.down);
      float weight = (first < second ? first : second) / (float)((int64_t)1 << 2 * balance->bits);
      const float *up = rows.rows + pair.up * rows.width,
                  *down = rows.rows + pair.down * rows.width;
      float *restrict difference = batch.rows + i * rows.width, root = sqrtf(weight);
      for (int64_t column = 0; column < rows.width; column++)
        difference[column] = root * (up[column] - down[column]);
      mass += next + i < end ? 2 * weight : 0;
    }
    balance->kernels->add_moments(&batch, self->moments + stretch * rows.columns * rows.width);
  }
  self->masses[stretch] = mass;
}

// Leaves the correlations in the first set of moments, and each column's 1 / deviation in `scales`.
static void find_correlations(whitening *self) {
  int64_t columns = self->balance->rows.columns, width = self->balance->rows.width;
  double *moments = self->moments, mass = self->masses[0];
  for (int64_t stretch = 1; stretch < self->stretches; stretch++) {
    mass += self->masses[stretch];
    for (int64_t i = 0; i < columns * width; i++)
      moments[i] += moments[stretch * columns * width + i];
  }
  for (int64_t i = 0; i < columns; i++) {
    double deviation = sqrt(moments[i * width + i] / mass);
    self->scales[i] = deviation > NOISE * fabs(self->centres[i]) ? 1 / deviation : 0;
    for (int64_t j = 0; j <= i; j++)
      moments[i * width + j] *= self->scales[i] * self->scales[j] / mass;
  }
}

// Cholesky's factor in place, and then the transpose of its inverse in `matrix`.
static void invert_factor(whitening *self, double *solved) {
  int64_t columns = self->balance->rows.columns, width = self->balance->rows.width;
  double *factor = self->moments;
  for (int64_t i = 0; i < columns; i++)
    for (int64_t j = 0; j <= i; j++) {
      double rest = factor[i * width + j];
      for (int64_t k = 0; k < j; k++)
        rest -= factor[i * width + k] * factor[j * width + k];
      factor[i * width + j] = j < i ? rest / factor[j * width + j] : sqrt(fmax(rest, 0) + RIDGE);
    }
  for (int64_t from = 0; from < columns; from++)
    for (int64_t i = from; i < columns; i++) {
      double rest = i == from ? self->scales[from] : 0;
      for (int64_t k = from; k < i; k++)
        rest -= factor[i * width + k] * solved[k];
      solved[i] = rest / factor[i * width + i];
      self->matrix[from * width + i] = (float)solved[i];
    }
}

static void transform_rows(void *context, int64_t stretch, int worker) {
  (void)worker;
  const whitening *self = context;
  const dr_unit_rows *rows = &self->balance->rows;
  int64_t batches = (rows->count + DR_WHITEN_BATCH - 1) / DR_WHITEN_BATCH;
  int64_t first = DR_WHITEN_BATCH * dr_stretch(batches, stretch, self->stretches);
  int64_t end = DR_WHITEN_BATCH * dr_stretch(batches, stretch + 1, self->stretches);
  if (!dr_job_cancelled(self->balance->sample->job))
    self->balance->kernels->transform(rows, first, end, self->matrix);
}

void dr_whiten(dr_balance *balance, const int32_t *places, const dr_unit_pair *pairs,
               int64_t pair_count) {
  dr_sample *sample = balance->sample;
  dr_arena *arena = &sample->arena;
  dr_unit_rows *rows = &balance->rows;
  int64_t stretches = dr_stretch_count(rows->count), cells = rows->columns * rows->width;
  whitening self = {.balance = balance, .places = places, .pairs = pairs};
  self.pair_count = pair_count;
  self.stretches = stretches;
  self.scales = DR_TAKE(arena, double, rows->columns);
  self.centres = DR_TAKE(arena, double, rows->columns);
  self.batches = DR_TAKE(arena, float, stretches *DR_MOMENT_BATCH * rows->width);
  self.moments = DR_TAKE_ZEROED(arena, double, stretches *cells);
  self.matrix = DR_TAKE_ZEROED(arena, float, cells);
  double *solved = DR_TAKE(arena, double, rows->columns);
  rows->rows = DR_TAKE(arena, float, (rows->count + DR_WHITEN_BATCH) * rows->width);
  if (arena->failed)
    return;
  memset(rows->rows + rows->count * rows->width, 0, DR_WHITEN_BATCH * rows->width * sizeof(float));
  choose_origin(&self);
  dr_team_run(sample->team, stretches, fill_rows, &self);
  dr_team_run(sample->team, stretches, add_moments, &self);
  if (dr_sample_stopped(sample))
    return;
  find_correlations(&self);
  invert_factor(&self, solved);
  dr_team_run(sample->team, stretches, transform_rows, &self);
}
