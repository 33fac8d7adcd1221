// The pass before rounding: which sums are pinned, and whether noise is snapped.
#include "round/sweep.h"
#include <float.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  _Alignas(64) dr_extremes extremes;
  dr_wide miss;
  bool out_of_memory;
} findings;

typedef struct {
  dr_job *job;
  dr_problem *problem;
  dr_team *team;
  findings *found;                     // one for each worker
  bool snapping;                       // the second pass, which leaves the flags as they are
  dr_tally *row_tallies, *col_tallies; // where a pass puts them; plain dense input has no columns'
} census;

dr_scale dr_scale_for(dr_step step, dr_entry_type type, double ulps) {
  double slack = ulps * (1 + 0x1p-30); // so that a tie counts as whole
  if (type == DR_ENTRY_F16)
    return (dr_scale){step, 0x1p-10 * slack, 0x1p-14};
  if (type == DR_ENTRY_F32)
    return (dr_scale){step, FLT_EPSILON * slack, FLT_MIN};
  return (dr_scale){step, DBL_EPSILON * slack, 0x1p-900};
}

static inline int64_t close_line(const census *self, uint8_t *flags, dr_tally tally) {
  if (!self->snapping)
    *flags = dr_flags_of(tally, self->problem->tolerance);
  return llabs(dr_line_miss(*flags, tally.sum));
}

static void close_columns(void *context, int64_t first, int count, dr_tallies tallies, int worker) {
  const census self = *(census *)context;
  uint8_t *flags = self.problem->col_flags + first;
  int64_t miss = 0;
  double tolerance = self.problem->tolerance;
  uint64_t reach = (uint64_t)dr_on_grid(tolerance);
  for (int i = 0; i < count; i++) {
    bool nearly_whole = (uint64_t)dr_fraction_of(tallies.sum[i] + reach) <= 2 * reach;
    if (__builtin_expect(nearly_whole | (tallies.noise[i] > 0) | self.snapping, 0))
      miss += close_line(&self, flags + i, dr_tally_at(tallies, i));
  }
  self.found[worker].miss += miss;
}

static void tally_piece(void *context, const dr_piece *piece, int worker) {
  const census *self = context;
  const dr_problem *problem = self->problem;
  const dr_scale unit = {.step.whole = 1};
  const uint8_t *line_flags = piece->down_columns ? problem->col_flags : problem->row_flags;
  const uint8_t *position_flags = piece->down_columns ? problem->row_flags : problem->col_flags;
  dr_array view = piece->down_columns ? dr_transpose(problem->values) : problem->values;
  dr_window window = piece->window;
  _Alignas(64) double room[DR_PATCH_ROOM(DR_RUN)], snapped[DR_RUN];
  dr_patch patch = problem->kernels->fetch(&view, window, room);
  for (int line = 0; line < window.lines; line++) {
    const double *run = patch.first + line * patch.pitch;
    bool snaps = self->snapping && line_flags[window.line + line] & DR_SUM_SNAPS;
    if (snaps) {
      problem->kernels->fractions(run, window.count, &problem->scale, snapped);
      dr_snap_run(snapped, window.count, position_flags + window.position, problem->tolerance);
    }
    piece->of_lines[line] = problem->kernels->tally(
        snaps ? snapped : run, patch.pitch, window.count, snaps ? &unit : &problem->scale,
        problem->tolerance, piece->of_positions, &self->found[worker].extremes);
  }
}

// A sparse input's values are one row. Its own tallies mean nothing, but its extremes do.
static void split_stored(void *context, int64_t index, int worker) {
  const census *self = context;
  const dr_problem *problem = self->problem;
  dr_window window = {0, index * DR_RUN, 1, 0};
  window.count = (int)dr_min(DR_RUN, problem->values.cols - window.position);
  _Alignas(64) double room[DR_PATCH_ROOM(DR_RUN)], distance[DR_RUN] = {0};
  _Alignas(64) uint64_t sum[DR_RUN] = {0};
  if (dr_job_cancelled(self->job))
    return;
  const double *run = problem->kernels->fetch(&problem->values, window, room).first;
  problem->kernels->tally(run, DR_RUN, window.count, &problem->scale, 0,
                          (dr_tallies){sum, distance, distance}, &self->found[worker].extremes);
  problem->kernels->fractions(run, window.count, &problem->scale,
                              problem->fractions + window.position);
}

static inline double stored_fraction(const dr_problem *problem, int64_t entry, bool snapping) {
  double fraction = problem->fractions[entry];
  if (snapping && dr_distance_from_whole(fraction) <= problem->tolerance &&
      problem->row_flags[problem->entry_rows[entry]] &
          problem->col_flags[problem->entry_cols[entry]] & DR_SUM_SNAPS)
    return dr_snapped(fraction, problem->tolerance);
  return fraction;
}

static void tally_stored_side(void *context, int64_t side, int worker) {
  (void)worker;
  const census self = *(census *)context;
  const dr_problem problem = *self.problem;
  const int32_t *lines = side ? problem.entry_cols : problem.entry_rows;
  dr_tally *tallies = side ? self.col_tallies : self.row_tallies;
  memset(tallies, 0, (size_t)(side ? problem.cols : problem.rows) * sizeof *tallies);
  for (int64_t entry = 0; entry < problem.values.cols; entry++) {
    if (dr_job_cancelled_at(self.job, entry))
      return;
    double fraction = stored_fraction(&problem, entry, self.snapping);
    double distance = dr_distance_from_whole(fraction), shifted = fraction + 1;
    dr_tally one = {0, distance, distance <= problem.tolerance ? distance : 0};
    memcpy(&one.sum, &shifted, sizeof one.sum);
    dr_tally_add(&tallies[lines[entry]], one);
  }
}

static void keep_columns(void *context, int64_t first, int count, dr_tallies tallies, int worker) {
  (void)worker;
  for (int i = 0; i < count; i++)
    ((census *)context)->col_tallies[first + i] = dr_tally_at(tallies, i);
}

static void tally_block(void *context, int64_t index, int worker) {
  const census *whole = context;
  dr_problem block = dr_block_of(whole->problem, index);
  census self = *whole;
  self.problem = &block;
  self.found += worker;
  self.row_tallies += block.row_flags - whole->problem->row_flags;
  self.col_tallies += block.col_flags - whole->problem->col_flags;
  dr_sweeper sweeper = {tally_piece, keep_columns, &self, self.row_tallies};
  self.found->out_of_memory |=
      dr_sweep(self.job, self.team, &block.values, &sweeper) == DR_NO_MEMORY;
}

static dr_status tally_lines(census *self) {
  dr_problem *problem = self->problem;
  if (dr_is_sparse(problem)) {
    int64_t runs = dr_round_up(problem->values.cols, DR_RUN) / DR_RUN;
    dr_team_run(self->team, self->snapping ? 0 : runs, split_stored, self);
    dr_team_run(self->team, 2, tally_stored_side, self);
  } else if (dr_has_groups(problem)) {
    census each = *self;
    each.team = dr_team_inside(self->team, dr_block_count(problem));
    dr_team_run(each.team ? NULL : self->team, dr_block_count(problem), tally_block, &each);
  } else {
    dr_sweeper sweeper = {tally_piece, close_columns, self, self->row_tallies};
    return dr_sweep(self->job, self->team, &problem->values, &sweeper);
  }
  for (int worker = 0; worker < dr_team_size(self->team); worker++)
    if (self->found[worker].out_of_memory)
      return DR_NO_MEMORY;
  return dr_job_cancelled(self->job) ? DR_CANCELLED : DR_OK;
}

static dr_wide miss_of_lines(const census *self) {
  dr_problem *problem = self->problem;
  dr_wide miss = 0, drift = 0;
  for (int worker = 0; worker < dr_team_size(self->team); worker++)
    miss += self->found[worker].miss;
  for (int64_t col = 0; dr_is_sparse(problem) && col < problem->cols; col++)
    miss += close_line(self, &problem->col_flags[col], self->col_tallies[col]);
  for (int64_t row = 0; row < problem->rows; row++) {
    miss += close_line(self, &problem->row_flags[row], self->row_tallies[row]);
    drift += dr_offset_from_whole(self->row_tallies[row].sum - problem->row_tallies[row].sum);
    if (!self->snapping)
      dr_tally_add(&problem->total, self->row_tallies[row]);
  }
  return miss + dr_magnitude(dr_total_miss(problem->total, problem->tolerance, drift));
}

// Tally every line, and find how far the sums are from their allowed ranges, in all.
static dr_status measure(census *self, dr_arena *scratch, dr_wide *miss) {
  dr_problem *problem = self->problem;
  for (int worker = 0; worker < dr_team_size(self->team); worker++)
    self->found[worker] = (findings){0};
  dr_status status = tally_lines(self);
  if (status == DR_OK && !dr_has_groups(problem))
    *miss = miss_of_lines(self);
  if (status != DR_OK || !dr_has_groups(problem))
    return status;
  uint64_t *sums = DR_TAKE(scratch, uint64_t, problem->rows + problem->cols);
  if (!sums)
    return DR_NO_MEMORY;
  for (int64_t row = 0; row < problem->rows; row++)
    sums[row] = self->row_tallies[row].sum;
  for (int64_t col = 0; col < problem->cols; col++)
    sums[problem->rows + col] = self->col_tallies[col].sum;
  if (!self->snapping)
    dr_flag_groups(problem);
  return dr_group_miss(problem, sums, NULL, miss);
}

static void describe(const census *self, dr_survey *survey) {
  dr_problem *problem = self->problem;
  *survey = (dr_survey){0};
  for (int worker = 0; worker < dr_team_size(self->team); worker++) {
    dr_extremes extremes = self->found[worker].extremes;
    survey->least = fmin(survey->least, extremes.least);
    survey->most = fmax(survey->most, extremes.most);
    survey->floating += extremes.floating;
  }
  problem->floating = survey->floating;
  survey->finite =
      isfinite(survey->least) && isfinite(survey->most) && isfinite(problem->total.distance);
  survey->row_flags = problem->transposed ? problem->col_flags : problem->row_flags;
  survey->col_flags = problem->transposed ? problem->row_flags : problem->col_flags;
  survey->total_flags = dr_flags_of(problem->total, problem->tolerance);
}

static dr_status take_census(census *self, dr_arena *scratch, dr_survey *survey) {
  dr_problem *problem = self->problem;
  dr_wide miss = 0;
  dr_status status = measure(self, scratch, &miss);
  if (status != DR_OK)
    return status;
  describe(self, survey);
  survey->pins_hold = miss < DR_ONE;

  double noise = 0;
  for (int64_t row = 0; row < problem->rows; row++)
    noise += problem->row_flags[row] & DR_SUM_SNAPS ? problem->row_tallies[row].noise : 0;
  if (!survey->finite || noise == 0)
    return DR_OK;
  // Snapping moves each level of sums by at most `noise`, so a second pass is seldom needed to know
  // that they stay close enough.
  int64_t levels = 2 * dr_max(problem->groups.depth, 1) + 1;
  if (noise >= 1 || miss + levels * (dr_wide)dr_on_grid(noise) >= DR_ONE) {
    self->row_tallies = DR_TAKE(scratch, dr_tally, problem->rows);
    if (dr_has_groups(problem))
      self->col_tallies = DR_TAKE(scratch, dr_tally, problem->cols);
    self->snapping = true;
    status = scratch->failed ? DR_NO_MEMORY : measure(self, scratch, &miss);
  }
  problem->snaps = miss < DR_ONE;
  survey->pins_hold |= problem->snaps;
  if (problem->snaps && dr_is_sparse(problem))
    for (int64_t entry = 0; entry < problem->values.cols; entry++)
      problem->fractions[entry] = stored_fraction(problem, entry, true);
  return status;
}

static dr_problem *new_problem(const dr_job *job, const dr_input *input) {
  dr_arena arena = {0};
  // Entries are wanted column by column, and square sparse input mostly comes row by row.
  bool grouped = input->groups.depth > 0;
  bool transposed = !grouped && input->rows + (input->entry_rows != NULL) > input->cols;
  int64_t rows = transposed ? input->cols : input->rows, cols = input->rows + input->cols - rows;
  int64_t row_sums = grouped ? dr_family_size(&input->groups, 0) : rows;
  int64_t col_sums = grouped ? dr_family_size(&input->groups, 1) : cols;
  int64_t entries = input->values.rows * input->values.cols;
  dr_problem *problem = DR_TAKE(&arena, dr_problem, 1);
  if (!problem)
    return NULL;
  *problem = (dr_problem){
      .kernels = DR_FOR_ISA(dr_round_kernels, job->isa),
      .transposed = transposed,
      .rows = rows,
      .cols = cols,
      .scale = dr_scale_for(input->step, input->values.type, 0.5),
      .plan = input->plan,
      .groups = input->groups,
      // Thirds and tenths miss the grid, and a whole sum of them must not lose its pin by that.
      .tolerance = fmax(input->tolerance, (double)entries * 0x1p-52),
      .row_flags = DR_TAKE(&arena, uint8_t, row_sums),
      // Nearly all stay 0, and so take no memory.
      .col_flags = calloc((size_t)col_sums + 1, 1),
      .row_tallies = DR_TAKE(&arena, dr_tally, row_sums),
      .col_tallies = grouped ? DR_TAKE(&arena, dr_tally, col_sums) : NULL,
      .entry_rows = transposed ? input->entry_cols : input->entry_rows,
      .entry_cols = transposed ? input->entry_rows : input->entry_cols,
      .fractions = input->entry_rows ? DR_TAKE(&arena, double, entries + DR_LANES) : NULL,
  };
  problem->values = dr_orient(problem, input->values);
  problem->arena = arena;
  return problem;
}

dr_status dr_problem_survey(dr_job *job, const dr_input *input, dr_problem **result,
                            dr_survey *survey) {
  double start = dr_now();
  dr_problem *problem = new_problem(job, input);
  if (!problem)
    return DR_NO_MEMORY;
  dr_job_expect(job, dr_entry_count(problem));
  dr_arena scratch = {0};
  census self = {job,
                 problem,
                 dr_team_for(job, dr_entry_count(problem)),
                 NULL,
                 false,
                 problem->row_tallies,
                 problem->col_tallies};
  self.found = DR_TAKE(&scratch, findings, dr_team_size(self.team));
  if (dr_is_sparse(problem) && !dr_has_groups(problem))
    self.col_tallies = DR_TAKE(&scratch, dr_tally, problem->cols);
  bool failed = scratch.failed || problem->arena.failed || !problem->col_flags;
  dr_status status = failed ? DR_NO_MEMORY : take_census(&self, &scratch, survey);
  dr_team_stop(self.team);
  dr_arena_release(&scratch);
  if (status == DR_OK)
    *result = problem;
  else
    dr_problem_release(problem);
  survey->seconds = dr_now() - start;
  return status;
}

void dr_problem_release(dr_problem *problem) {
  if (problem) {
    free(problem->col_flags);
    dr_arena arena = problem->arena; // the problem itself is in it
    dr_arena_release(&arena);
  }
}
