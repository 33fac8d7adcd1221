// One pass over a dense matrix that adds something up for every row and column.
// It goes in strips of whole columns, so that only the rows need tallies all at once.
#ifndef DR_ROUND_SWEEP_H
#define DR_ROUND_SWEEP_H

#include "round/problem.h"

typedef struct {
  bool down_columns; // if so, a window's lines are columns, and it is one of the transposed matrix
  dr_window window;
  dr_tally *of_lines; // out: one for each line of the window
  dr_tallies of_positions;
} dr_piece;

typedef struct {
  void (*visit)(void *context, const dr_piece *piece, int worker);
  void (*close_columns)(void *context, int64_t first, int count, dr_tallies tallies, int worker);
  void *context;
  dr_tally *row_tallies; // added to
} dr_sweeper;

static inline dr_tally dr_tally_at(dr_tallies tallies, int64_t index) {
  return (dr_tally){tallies.sum[index], tallies.distance[index], tallies.noise[index]};
}

// Of the values, or `largest` if that is more.
static inline double dr_largest_magnitude(const double *values, int count, double largest) {
  for (int i = 0; i < count; i++)
    largest = fabs(values[i]) > largest ? fabs(values[i]) : largest;
  return largest;
}

dr_status dr_sweep(dr_job *job, dr_team *team, const dr_array *matrix, const dr_sweeper *sweeper);

#endif
