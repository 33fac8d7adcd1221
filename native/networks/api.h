// Quantising without data: choose which weights leave their nearest level, so that errors cancel.
#ifndef DR_NETWORKS_API_H
#define DR_NETWORKS_API_H

#include "dr.h"

typedef struct {
  int64_t outputs, inputs, positions;
  const float *errors; // outputs x inputs x positions: the nearest level less the weight, in steps
  // Positions x positions, with ones on the diagonal: how alike the values under a kernel are.
  // NULL stands for all but equal.
  const double *correlation;
} dr_filters;

// Fill `moves`, shaped like the errors, with the -1, 0 or 1 to add to each nearest level.
dr_status dr_balance_filters(dr_job *job, const dr_filters *filters, int8_t *moves);

#endif
