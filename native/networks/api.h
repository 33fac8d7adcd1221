// Quantising without data: choose the levels, then which weights leave their nearest one, so that
// errors cancel.
#ifndef DR_NETWORKS_API_H
#define DR_NETWORKS_API_H

#include "dr.h"

typedef enum {
  DR_LEVELS_WHOLE,     // -top to top, with a scale of 1
  DR_LEVELS_SYMMETRIC, // -top to top, with each group's largest magnitude on an end
  DR_LEVELS_COVERING,  // -top-1 to top less a zero point, with every weight between the ends
  DR_LEVELS_FITTED     // likewise, but for a small squared error: under a step may be clipped
} dr_levels;

// A filter holds one output's weights: inputs x positions entries.
typedef struct {
  int64_t outputs, inputs, positions;
  int64_t output_stride, entry_stride; // in items, of the weights, the codes and the values
  const float *weights;
  int64_t group_size; // inputs that share a scale; the last group may have fewer
  int by_position;    // each position has groups of its own
  dr_levels levels;
  int top;     // from 1 to 32767
  int balance; // 0 takes each weight to its nearest level
  // Positions x positions, with ones on the diagonal: how alike the values under a kernel are.
  // NULL stands for correlations that are all equal, and just under 1.
  const float *correlation;
} dr_filters;

typedef struct {
  int16_t *codes;
  float *values;        // (code - zero point) x scale
  float *scales;        // outputs x groups of inputs, x positions if by_position
  int16_t *zero_points; // likewise
} dr_quantized;

dr_status dr_quantize_filters(dr_job *job, const dr_filters *filters, const dr_quantized *result);

#endif
