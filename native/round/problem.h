// A surveyed input. Inside the library the rows are the shorter side, unless there are groups.
#ifndef DR_ROUND_PROBLEM_H
#define DR_ROUND_PROBLEM_H

#include "round/kernels.h"
#include "runtime/arena.h"
#include "runtime/job.h"
#include "runtime/team.h"

struct dr_problem {
  dr_arena arena;
  const dr_round_kernels *kernels;
  dr_array values;
  bool sparse;
  bool transposed; // from the input
  int64_t rows, cols;
  // Where the values and `cols` are only a panel of the matrix. The rows are always all of them.
  int64_t first_row, first_col, cols_after;
  dr_scale scale;
  dr_plan plan;
  dr_groups groups;

  double tolerance;
  bool snaps;
  uint8_t *row_flags, *col_flags;
  // Before snapping. Only groups keep the columns' tallies: there may be one for every entry.
  dr_tally *row_tallies, *col_tallies, total;
  int64_t floating;

  // Sparse input only.
  const int32_t *entry_rows, *entry_cols;
  double *fractions; // noise snapped
  uint32_t *order;   // of the entries that float, by column and then row; NULL until first needed
  int64_t order_count;
};

// The floating edges of a piece of the graph, with its rows and columns numbered from 0.
typedef struct {
  dr_edge *edges;
  int64_t count;
  int32_t rows, cols;
  bool closed; // the columns have their slack edges, and the last row is the slack row
} dr_part;

static inline bool dr_is_sparse(const dr_problem *problem) {
  return problem->sparse;
}

static inline bool dr_has_groups(const dr_problem *problem) {
  return problem->groups.depth > 0;
}

static inline int64_t dr_entry_count(const dr_problem *problem) {
  return problem->values.rows * problem->values.cols;
}

static inline int64_t dr_whole_cols(const dr_problem *problem) {
  return problem->first_col + problem->cols + problem->cols_after;
}

static inline dr_array dr_transpose(dr_array array) {
  return (dr_array){array.data, array.type,       array.swapped,   array.cols,
                    array.rows, array.col_stride, array.row_stride};
}

// Transpose an array of the input's shape if the problem's values are transposed.
static inline dr_array dr_orient(const dr_problem *problem, dr_array array) {
  return problem->transposed && !dr_is_sparse(problem) ? dr_transpose(array) : array;
}

// Whether runs down the columns follow memory better than runs along the rows, and are long enough.
static inline bool dr_runs_down_columns(const dr_array *array) {
  int64_t down = dr_max(array->row_stride, -array->row_stride);
  return array->rows >= 32 && down < dr_max(array->col_stride, -array->col_stride);
}

// A team in proportion to work on this many entries: starting a thread costs tens of microseconds.
static inline dr_team *dr_team_for(const dr_job *job, int64_t entries) {
  return dr_team_start((int)dr_min(job->threads, 1 + entries / 65536));
}

// The team, if `count` pieces of work are too few to share out and each should use it; else NULL.
static inline dr_team *dr_team_inside(dr_team *team, int64_t count) {
  return count < 2 * dr_team_size(team) ? team : NULL;
}

// dr_problem_survey and dr_problem_round, on a team that outlives them.
dr_status dr_survey_on(dr_team *team, dr_job *job, const dr_input *input, dr_problem **problem,
                       dr_survey *survey);
dr_status dr_round_on(dr_team *team, dr_job *job, dr_problem *problem, const dr_request *request,
                      dr_outcome *outcome);

// `ulps` says how near a multiple an entry of this type must be to count as that multiple.
dr_scale dr_scale_for(dr_step step, dr_entry_type type, double ulps);

// groups.c
// Add up the smallest sums' tallies into those above them, and flag them all.
void dr_flag_groups(dr_problem *problem);
// The total miss of all sums, given the smallest ones with noise snapped (rows first, modulo
// DR_ONE), or NULL if none is.
// If `slack` is given, it gets the slack edges of the sums from `first_level` up.
dr_status dr_group_miss(const dr_problem *problem, const uint64_t *sums, dr_part *slack,
                        int first_level, dr_wide *miss);
// What to add to the number of a sum at this level to get its vertex.
int64_t dr_vertex_shift(const dr_groups *groups, int family, int level);

// One smallest group of rows by one of columns, as a dense problem of its own.
dr_problem dr_block_of(const dr_problem *problem, int64_t index);

static inline int64_t dr_block_count(const dr_problem *problem) {
  return problem->groups.block_counts[0] * problem->groups.block_counts[1];
}

static inline int64_t dr_family_size(const dr_groups *groups, int family) {
  return groups->level_starts[family][groups->depth + 1];
}

// How many sums both families have from this level up.
static inline int64_t dr_sums_from(const dr_groups *groups, int level) {
  return dr_family_size(groups, 0) - groups->level_starts[0][level] + dr_family_size(groups, 1) -
         groups->level_starts[1][level];
}

#endif
