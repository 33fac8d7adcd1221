// A surveyed family of sums, and the stages of one draw.
//
// The two firm chains form a flow network, whose vertices are their sums and the hub, sum 0. Flow
// goes from the hub down chain 0, across by an entry, and up chain 1 to the hub again.
#ifndef DR_CROSSING_CROSSING_H
#define DR_CROSSING_CROSSING_H

#include "crossing/api.h"
#include "round/draw.h"

enum { DR_HALVINGS = 12 }; // the grid that halving starts from is 2^-DR_HALVINGS

typedef struct {
  int32_t parent, first_child, next_sibling; // 0 for none, or for the hub
  int8_t side;                               // 1 in chain 0, -1 in chain 1, and 0 if not firm
  bool is_leaf;                              // the smallest sum of some entry in its chain
} dr_vertex;

struct dr_crossing {
  dr_arena arena;
  dr_crossing_input input;
  const dr_round_kernels *kernels;
  dr_array values;
  dr_scale scale;
  double tolerance;
  int32_t entries, floating;
  int32_t sum_count, balanced_count; // with sum 0
  int width;
  int64_t *fractions; // in units of 2^-52, with noise snapped
  double *totals;
  int32_t *lows, *highs;
  dr_vertex *vertices; // one for each counted sum
};

static inline const int32_t *dr_sums_of(const dr_crossing *crossing, int32_t entry) {
  return crossing->input.counted.sums + (int64_t)entry * crossing->width;
}

static inline int32_t dr_coefficient(const dr_crossing *crossing, int32_t entry, int slot) {
  const int32_t *coefficients = crossing->input.coefficients;
  return coefficients ? coefficients[(int64_t)entry * crossing->width + slot] : 1;
}

// The smallest sum of a chain that holds the entry.
static inline int32_t dr_leaf_of(const dr_crossing *crossing, int32_t entry, int chain) {
  const int32_t *sum = dr_sums_of(crossing, entry) + (chain ? crossing->input.chain_widths[0] : 0);
  while (!*sum)
    sum++;
  return *sum;
}

static inline bool dr_floats(int64_t fraction) {
  return dr_fraction_of((uint64_t)fraction) != 0;
}

// grid.c: set `rises` to 1 for the entries that go up to the grid, and to 0 for the others. It is
// unbiased, and takes every firm sum to the grid point above or below it.
dr_status dr_move_onto_grid(dr_job *job, const dr_crossing *crossing, uint64_t key, uint8_t *rises);

#endif
