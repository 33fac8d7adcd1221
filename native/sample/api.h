// Draw units from a list, each with its own probability, so that the number in all and in each of
// some nested groups is the floor or the ceiling of its expectation. Each result is the same on any
// number of threads and any instruction set.
#ifndef DR_SAMPLE_API_H
#define DR_SAMPLE_API_H

#include "dr.h"
#include <stdbool.h>
#include <stdint.h>

// `width` numbers for each unit. The strides count doubles.
typedef struct {
  const double *values;
  int64_t width, unit_stride, column_stride;
} dr_unit_columns;

typedef struct {
  int64_t units;
  // A unit's probability is its weight times `scale`, or 1 if that is less. They add up to `size`.
  const double *weights;
  double scale;
  int64_t size;
  double tolerance; // a group's sum that is this near a whole number counts as that number

  // Level 0 has the narrowest groups. groups[0] gives each unit's, and groups[k] gives the group at
  // level k of each group at level k - 1.
  int levels;
  const int32_t *const *groups;
  const int64_t *group_counts;

  bool ordered;            // units meet in the order of the list, not in a random one
  dr_unit_columns spread;  // units meet their nearest neighbours in these coordinates
  dr_unit_columns balance; // the estimates of these totals are to be right
  const double *largest;   // the largest magnitude in each column of `balance`
} dr_sample_design;

typedef struct {
  uint64_t seed, stream;
  int64_t first, draws;
  int32_t *drawn; // draws × units of zeros, of which those drawn become 1
} dr_sample_request;

dr_status dr_sample_units(dr_job *job, const dr_sample_design *design,
                          const dr_sample_request *request);

// The largest magnitude in each column. It is not finite if any of the column's numbers is not.
dr_status dr_largest_in_columns(dr_job *job, const dr_unit_columns *columns, int64_t units,
                                double *largest);

#endif
