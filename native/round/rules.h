// The rules on noise and mass (docs/rounding.md), for one sum at a time.
// Fractional parts lie on a grid of 2^-52, where sums are exact in integers and, below 2, in
// doubles.
#ifndef DR_ROUND_RULES_H
#define DR_ROUND_RULES_H

#include "round/api.h"
#include <math.h>

#define DR_GRID_BITS 52
#define DR_ONE ((int64_t)1 << DR_GRID_BITS)

typedef __int128 dr_wide;

static inline int64_t dr_on_grid(double fraction) {
  return (int64_t)(fraction * 0x1p52);
}

static inline int64_t dr_fraction_of(uint64_t sum) {
  return (int64_t)(sum & (DR_ONE - 1));
}

static inline int64_t dr_offset_from_whole(uint64_t sum) {
  return dr_fraction_of(sum + DR_ONE / 2) - DR_ONE / 2;
}

static inline double dr_distance_from_whole(double fraction) {
  return fraction < 1 - fraction ? fraction : 1 - fraction;
}

static inline dr_wide dr_magnitude(dr_wide value) {
  return value < 0 ? -value : value;
}

static inline void dr_tally_add(dr_tally *tally, dr_tally more) {
  tally->sum += more.sum;
  tally->distance += more.distance;
  tally->noise += more.noise;
}

static inline uint8_t dr_flags_of(dr_tally tally, double tolerance) {
  uint8_t flags = tally.noise > 0 && tally.noise <= tolerance ? DR_SUM_SNAPS : 0;
  double offset = (double)dr_offset_from_whole(tally.sum) * 0x1p-52;
  if (fabs(offset) <= tolerance) {
    flags |= offset <= 0 ? DR_SUM_NOT_ABOVE : 0;
    flags |= offset >= 0 ? DR_SUM_NOT_BELOW : 0;
    flags |= tally.distance > tolerance ? DR_SUM_PINNED : 0;
  }
  return flags;
}

// For an entry whose row and column both have DR_SUM_SNAPS.
static inline double dr_snapped(double fraction, double tolerance) {
  return dr_distance_from_whole(fraction) <= tolerance ? (double)(fraction > 0.5) : fraction;
}

// The same for a run along a line that has DR_SUM_SNAPS, given the flags of the lines it crosses.
static inline void dr_snap_run(double *restrict fractions, int count, const uint8_t *restrict flags,
                               double tolerance) {
  for (int i = 0; i < count; i++)
    if (flags[i] & DR_SUM_SNAPS)
      fractions[i] = dr_snapped(fractions[i], tolerance);
}

// How far a line's sum, noise snapped, is above its allowed range (below it, if negative).
// Snapping moves a line by at most the tolerance, so its flags are all that is needed.
static inline int64_t dr_line_miss(uint8_t flags, uint64_t sum) {
  if (!(flags & ~DR_SUM_SNAPS))
    return 0;
  int64_t offset = dr_offset_from_whole(sum);
  uint8_t barred = DR_SUM_PINNED | (offset > 0 ? DR_SUM_NOT_ABOVE : DR_SUM_NOT_BELOW);
  return flags & barred ? offset : 0;
}

// The same for a sum over many lines, which snapping has moved by `drift`.
static inline dr_wide dr_total_miss(dr_tally original, double tolerance, dr_wide drift) {
  if (dr_flags_of(original, tolerance) & DR_SUM_PINNED)
    return dr_offset_from_whole(original.sum) + drift;
  int64_t fraction = dr_fraction_of(original.sum);
  dr_wide above_floor = fraction + drift;
  dr_wide above_ceiling = above_floor - (fraction ? DR_ONE : 0);
  return above_floor < 0 ? above_floor : above_ceiling > 0 ? above_ceiling : 0;
}

// A slack edge rises when the rest of its line falls.
static inline int64_t dr_slack_code(dr_wide miss) {
  return DR_SLACK_FREE + (miss > 0) - (miss < 0);
}

static inline bool dr_is_pulled(const dr_edge *edge) {
  return (edge->entry == DR_SLACK_UP) | (edge->entry == DR_SLACK_DOWN);
}

// 1 for an edge that should end at 1, -1 for one that should end at 0, and 0 for most.
static inline int dr_pull_of(const dr_edge *edge) {
  return edge->entry < 0 ? (int)(edge->entry - DR_SLACK_FREE) : 0;
}

#endif
