// The steps of rounding bit by bit. All keep the graph's sums, and return early if the draw stops.
#ifndef DR_ROUND_BITS_H
#define DR_ROUND_BITS_H

#include "round/pairing.h"
#include "round/spanning.h"

// Two ways to bring most edges onto a coarse grid at once. Both return the grid, as a bit.
// chains.c: the lines' own slack takes up the differences. `loose_lines` have some, at least one.
int dr_absorb_by_slack(const dr_draw *draw, const dr_graph *graph, int64_t loose_lines);
// absorb.c: a spanning forest does.
int dr_absorb_by_forest(const dr_draw *draw, const dr_graph *graph, dr_branch *branches,
                        int32_t branch_count);

// trails.c: clear every bit from `first_bit` on, the lower ones being clear, and set the bit in
// `ups` of each edge that ends at 1. It reports `work` as progress, and returns how many edges
// floated.
int64_t dr_clear_bits(const dr_draw *draw, const dr_graph *graph, const dr_pairing *pairing,
                      int first_bit, uint64_t *ups, int64_t work);

// A step of pivotal sampling on two parts of `unit`. One of them takes what their sum has beyond
// whole units, and stays; this returns whether that is the old one.
static inline bool dr_old_part_stays(int64_t old, int64_t next, int64_t unit, uint64_t *random) {
  int64_t sum = old + next, carries = -(int64_t)(sum >= unit);
  int64_t span = sum + (2 * (unit - sum) & carries), chance = old + ((unit - 2 * old) & carries);
  return (int64_t)dr_random_below(random, (uint64_t)span) < chance;
}

#endif
