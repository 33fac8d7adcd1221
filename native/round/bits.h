// The two steps of rounding bit by bit. Both change `values`, one for each edge of a graph whose
// sums are whole, and keep those sums. They return early if the draw stops.
#ifndef DR_ROUND_BITS_H
#define DR_ROUND_BITS_H

#include "round/pairing.h"
#include "round/spanning.h"

// absorb.c: clear the low bits of most edges at once. Returns the first bit that it left alone.
int dr_absorb_low_bits(const dr_draw *draw, const dr_part *graph, dr_branch *branches,
                       int32_t branch_count, int64_t *values);

// trails.c: clear every bit below `end_bit`, which only the pairing's edges may have. It reports
// `work` as progress.
void dr_clear_bits(const dr_draw *draw, const dr_part *graph, const dr_pairing *pairing,
                   int64_t *values, int end_bit, int64_t work);

#endif
