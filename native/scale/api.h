// The passes over a matrix that proportional fitting repeats. Each result is the same on any
// number of threads and any instruction set.
#ifndef DR_SCALE_API_H
#define DR_SCALE_API_H

#include "dr.h"
#include <stdint.h>

// A dense matrix, row by row, or `stored` entries at the given rows and columns.
typedef struct {
  double *values; // not negative
  const int32_t *entry_rows, *entry_cols;
  int64_t rows, cols, stored;
  double cap; // a larger value counts as this
} dr_weights;

// Add up each row (axis 0) or column, to within a unit in the last place. With slopes, give instead
// how fast each sum grows if the logarithm of each value grows by its row's and its column's slope.
dr_status dr_weights_add(dr_job *job, const dr_weights *weights, int axis, const double *row_slopes,
                         const double *col_slopes, double *sums);

// Multiply each row (axis 0) or column by its factor. Values stay finite.
dr_status dr_weights_multiply(dr_job *job, const dr_weights *weights, int axis,
                              const double *factors);

// The scale at which weights, each held to at most 1, add up to `size`. It is 0 for any list that
// needs more care: with a weight that is negative or not finite, too few weights, or extreme ones.
dr_status dr_capped_scale(dr_job *job, const double *weights, int64_t count, int64_t size,
                          double *scale);

// Solve a symmetric positive definite system in place. Row i of `band` holds the matrix's entries
// (i, i) to (i, i + width - 1), and is overwritten. `values` go in as the right-hand side.
dr_status dr_band_solve(dr_job *job, double *band, int64_t size, int64_t width, double *values);

#endif
