// Rounding that keeps any family of sums, even sums that cross (docs/crossing.md).
#ifndef DR_CROSSING_API_H
#define DR_CROSSING_API_H

#include "dr.h"
#include <stdbool.h>
#include <stdint.h>

// Each entry has `width` slots, and each slot names a sum that holds the entry, or 0 for none.
// No sum is in two slots of one entry. Family f has the sums from starts[f] up to starts[f + 1].
typedef struct {
  int width, families;
  const int32_t *starts; // the first is 1
  const int32_t *sums;   // entries × width
} dr_membership;

// The arrays that it points to must outlive the survey's result.
typedef struct {
  const void *values; // a dr_array of one row
  const void *step;   // a dr_step
  double tolerance;
  dr_membership counted;
  const int32_t *coefficients; // for each slot of `counted`; NULL if all are 1
  // The first slots hold two chains of nested sums that never miss. Each goes from small sums to
  // large ones, and has every entry in some sum. Their coefficients are 1.
  int chain_widths[2];
  dr_membership balanced; // kept as nearly as the counted sums allow
  const double *amounts;  // for each slot of `balanced`; their squares add up to about 1 an entry
} dr_crossing_input;

typedef struct dr_crossing dr_crossing;

typedef struct {
  bool finite;        // if not, nothing else here holds
  bool nested;        // likewise: whether the two chains are what they should be
  double least, most; // of the entries and 0
  int64_t floating;   // entries that are not whole
  bool pins_hold;
  double miss; // how far the firm sums start from their allowed ranges, in all
  // For each counted sum, over its entries' fractional parts: its value, and where it may end.
  const double *totals;
  const int32_t *lows, *highs;
  double seconds;
} dr_crossing_survey;

// On success the caller owns `*crossing`.
dr_status dr_crossing_open(dr_job *job, const dr_crossing_input *input, dr_crossing **crossing,
                           dr_crossing_survey *survey);
void dr_crossing_release(dr_crossing *crossing);

// The caller gives the arrays, with one item or row for each draw.
typedef struct {
  int64_t *missed, *mended;
  int64_t *work;        // entries that the searches weighed
  double *worst_errors; // in steps: for each counted family, and then for each balanced one
  bool overflowed;
} dr_crossing_outcome;

// `request` is a dr_request, for DR_METHOD_DEPENDENT or DR_METHOD_CLOSEST.
dr_status dr_crossing_round(dr_job *job, const dr_crossing *crossing, const void *request,
                            bool mend, dr_crossing_outcome *outcome);

#endif
