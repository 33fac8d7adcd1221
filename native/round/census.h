// The pass that tallies every line.
#ifndef DR_ROUND_CENSUS_H
#define DR_ROUND_CENSUS_H

#include "round/problem.h"

// Add the problem's values to the census. If that has no tallies for the columns of a plain dense
// matrix, they are closed as they are finished. A sparse problem is left with its fractions.
dr_status dr_take_census(dr_job *job, dr_team *team, const dr_problem *problem, dr_census *census);

// Flag lines from their tallies, unless `snapping`. Returns their total miss.
dr_wide dr_close_lines(const dr_tally *tallies, uint8_t *flags, int64_t count, double tolerance,
                       bool snapping);

static inline void dr_census_add_miss(dr_census *census, dr_wide miss) {
  census->miss = miss < DR_ONE - census->miss ? census->miss + (int64_t)miss : DR_ONE;
}

// stored.c: the census of a sparse problem.
dr_status dr_tally_stored(const dr_job *job, dr_team *team, const dr_problem *problem,
                          dr_census *census);
// Fill in a sparse problem's fractions, and snap the noise among them.
void dr_split_stored(const dr_problem *problem);
void dr_snap_stored(dr_team *team, dr_problem *problem);

#endif
