// Add up and multiply the rows or the columns of a dense or sparse matrix.
#include "runtime/job.h"
#include "runtime/team.h"
#include "scale/api.h"
#include "scale/two_sum.h"
#include <stdlib.h>

enum { LANES = 8, STRIP = 512, TASK_ENTRIES = 1 << 18 };
#define LARGEST_VALUE 1e300

typedef struct {
  dr_job *job;
  dr_weights weights;
  int axis;
  const double *row_slopes, *col_slopes, *factors;
  double *sums;
  int64_t height; // rows in one task
} pass;

static inline double lesser(double a, double b) {
  return a < b ? a : b;
}

static inline int64_t end_of(int64_t first, int64_t length, int64_t limit) {
  return first + length < limit ? first + length : limit;
}

static inline double growth_of(double value, double cap, double slope) {
  return (value < cap ? value : 0) * slope;
}

static inline void fetch_terms(const pass *p, int64_t row, int64_t first, int count,
                               double *restrict terms) {
  const double *values = p->weights.values + row * p->weights.cols + first;
  double cap = p->weights.cap;
  if (p->row_slopes)
    for (int i = 0; i < count; i++)
      terms[i] = growth_of(values[i], cap, p->row_slopes[row] + p->col_slopes[first + i]);
  else
    for (int i = 0; i < count; i++)
      terms[i] = lesser(values[i], cap);
}

static double add_row(const pass *p, int64_t row) {
  double sums[LANES] = {0}, carries[LANES] = {0}, terms[STRIP], sum = 0, carry = 0;
  for (int64_t first = 0; first < p->weights.cols; first += STRIP) {
    int count = (int)(end_of(first, STRIP, p->weights.cols) - first), i = 0;
    fetch_terms(p, row, first, count, terms);
    for (; i + LANES <= count; i += LANES)
      for (int lane = 0; lane < LANES; lane++)
        dr_two_sum(&sums[lane], &carries[lane], terms[i + lane]);
    for (; i < count; i++)
      dr_two_sum(&sum, &carry, terms[i]);
  }
  for (int lane = 0; lane < LANES && p->weights.cols >= LANES; lane++) {
    dr_two_sum(&sum, &carry, sums[lane]);
    carry += carries[lane];
  }
  return dr_with_carry(sum, carry);
}

static void add_rows(void *context, int64_t index, int worker) {
  (void)worker;
  const pass *p = context;
  int64_t first = index * p->height, end = end_of(first, p->height, p->weights.rows);
  for (int64_t row = first; row < end && !dr_job_cancelled(p->job); row++)
    p->sums[row] = add_row(p, row);
}

static void add_columns(void *context, int64_t index, int worker) {
  (void)worker;
  const pass *p = context;
  double sums[STRIP] = {0}, carries[STRIP] = {0}, terms[STRIP];
  int64_t first = index * STRIP;
  int count = (int)(end_of(first, STRIP, p->weights.cols) - first);
  for (int64_t row = 0; row < p->weights.rows && !dr_job_cancelled(p->job); row++) {
    fetch_terms(p, row, first, count, terms);
    for (int i = 0; i < count; i++)
      dr_two_sum(&sums[i], &carries[i], terms[i]);
  }
  for (int i = 0; i < count; i++)
    p->sums[first + i] = dr_with_carry(sums[i], carries[i]);
}

static dr_status add_stored(const pass *p) {
  const dr_weights w = p->weights;
  int64_t length = p->axis ? w.cols : w.rows;
  double(*tallies)[2] = calloc((size_t)length + 1, sizeof *tallies);
  if (!tallies)
    return DR_NO_MEMORY;
  const int32_t *lines = p->axis ? w.entry_cols : w.entry_rows;
  for (int64_t i = 0; i < w.stored && !dr_job_cancelled_at(p->job, i); i++) {
    double term = lesser(w.values[i], w.cap);
    if (p->row_slopes)
      term = growth_of(w.values[i], w.cap,
                       p->row_slopes[w.entry_rows[i]] + p->col_slopes[w.entry_cols[i]]);
    dr_two_sum(&tallies[lines[i]][0], &tallies[lines[i]][1], term);
  }
  for (int64_t line = 0; line < length; line++)
    p->sums[line] = dr_with_carry(tallies[line][0], tallies[line][1]);
  free(tallies);
  return dr_job_cancelled(p->job) ? DR_CANCELLED : DR_OK;
}

static void multiply_rows(void *context, int64_t index, int worker) {
  (void)worker;
  const pass *p = context;
  int64_t first = index * p->height, end = end_of(first, p->height, p->weights.rows);
  for (int64_t row = first; row < end && !dr_job_cancelled(p->job); row++) {
    double *restrict values = p->weights.values + row * p->weights.cols;
    for (int64_t col = 0; col < p->weights.cols; col++)
      values[col] = lesser(values[col] * p->factors[p->axis ? col : row], LARGEST_VALUE);
  }
}

static dr_status run_dense(pass *p, dr_task *task) {
  int64_t rows = p->weights.rows, cols = p->weights.cols;
  p->height = 1 + TASK_ENTRIES / (cols + 1);
  int64_t tasks =
      task == add_columns ? (cols + STRIP - 1) / STRIP : (rows + p->height - 1) / p->height;
  int64_t useful = end_of(1, rows * cols / TASK_ENTRIES, tasks);
  dr_team *team = useful > 1 ? dr_team_start((int)end_of(0, useful, p->job->threads)) : NULL;
  dr_team_run(team, tasks, task, p);
  dr_team_stop(team);
  return dr_job_cancelled(p->job) ? DR_CANCELLED : DR_OK;
}

dr_status dr_weights_add(dr_job *job, const dr_weights *weights, int axis, const double *row_slopes,
                         const double *col_slopes, double *sums) {
  pass p = {job, *weights, axis, row_slopes, col_slopes, NULL, sums, 0};
  return weights->entry_rows ? add_stored(&p) : run_dense(&p, axis ? add_columns : add_rows);
}

dr_status dr_weights_multiply(dr_job *job, const dr_weights *weights, int axis,
                              const double *factors) {
  if (!weights->entry_rows) {
    pass p = {job, *weights, axis, NULL, NULL, factors, NULL, 0};
    return run_dense(&p, multiply_rows);
  }
  const int32_t *lines = axis ? weights->entry_cols : weights->entry_rows;
  for (int64_t i = 0; i < weights->stored && !dr_job_cancelled_at(job, i); i++)
    weights->values[i] = lesser(weights->values[i] * factors[lines[i]], LARGEST_VALUE);
  return dr_job_cancelled(job) ? DR_CANCELLED : DR_OK;
}
