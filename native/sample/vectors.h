// The numbers to balance, as one row of floats for each unit, and the kernels that work on them.
#ifndef DR_SAMPLE_VECTORS_H
#define DR_SAMPLE_VECTORS_H

#include "runtime/dispatch.h"
#include "sample/sample.h"

// Every build works in this many lanes, and so adds in the same order.
enum { DR_BALANCE_LANES = 8, DR_MOMENT_BATCH = 64, DR_WHITEN_BATCH = 4, DR_MOST_STRETCHES = 16 };

// Two places among the rows. Before the coin, the first is to go up and the second down.
typedef struct {
  int32_t up, down;
} dr_unit_pair;

typedef struct {
  float *rows;
  int64_t count;   // of rows. Zero rows follow, up to a multiple of DR_WHITEN_BATCH.
  int64_t columns; // that are in use
  int64_t width;   // a multiple of DR_BALANCE_LANES
} dr_unit_rows;

typedef struct {
  const int32_t *groups; // of each row. Units of one group may trade places; NULL if none may.
  int64_t reach;         // how far apart in the list two pairs of one group tend to be
  int64_t tries;
  float goal; // for the squared length of the sum
  uint64_t random;
} dr_sign_search;

typedef struct {
  // Add the lower triangle of batch' × batch to `moments`, which is columns × width. The batch has
  // DR_MOMENT_BATCH rows.
  void (*add_moments)(const dr_unit_rows *batch, double *moments);
  // Multiply some rows by a columns × width upper triangular matrix.
  void (*transform)(const dr_unit_rows *rows, int64_t first, int64_t end, const float *matrix);
  // Turn each pair against `sum`, the running sum of the ups' rows less the downs'.
  void (*sign)(const dr_unit_rows *rows, dr_unit_pair *pairs, int64_t count, float *sum);
  // Make random changes of sign where they shorten `sum`. `scratch` has room for a row.
  void (*improve)(const dr_unit_rows *rows, dr_unit_pair *pairs, int64_t count,
                  dr_sign_search search, float *sum, float *scratch);
} dr_balance_kernels;

DR_DECLARE_PER_ISA(dr_balance_kernels, dr_balance_kernels);

// Into how many stretches to cut `count` items. It must not depend on the threads.
static inline int64_t dr_stretch_count(int64_t count) {
  int64_t stretches = 1 + count / 8192;
  return stretches < DR_MOST_STRETCHES ? stretches : DR_MOST_STRETCHES;
}

// The units that halving works on.
typedef struct {
  dr_sample *sample;
  const dr_balance_kernels *kernels;
  int bits;
  const dr_unit *units; // arranged
  int32_t *values;      // of each, in units of 2^-bits
  dr_unit_rows rows;
} dr_balance;

// whitening.c: fill the rows, so that the differences within `pairs` are uncorrelated and of
// variance 2. `places` gives each unit's row, or a negative number if it has none.
void dr_whiten(dr_balance *balance, const int32_t *places, const dr_unit_pair *pairs,
               int64_t pair_count);

#endif
