#include "round/census.h"
#include "round/sweep.h"
#include <stdlib.h>
#include <string.h>

typedef struct {
  _Alignas(64) dr_extremes extremes;
  dr_wide miss;
  bool out_of_memory;
} findings;

typedef struct {
  dr_job *job;
  const dr_problem *problem;
  dr_team *team;
  findings *found; // one for each worker
  dr_census census;
} pass;

static inline int64_t close_line(dr_tally tally, uint8_t *flags, double tolerance, bool snapping) {
  uint64_t reach = (uint64_t)dr_on_grid(tolerance);
  bool nearly_whole = (uint64_t)dr_fraction_of(tally.sum + reach) <= 2 * reach;
  if (__builtin_expect(!(nearly_whole | (tally.noise > 0) | snapping), 1))
    return 0;
  if (!snapping)
    *flags = dr_flags_of(tally, tolerance);
  return llabs(dr_line_miss(*flags, tally.sum));
}

dr_wide dr_close_lines(const dr_tally *tallies, uint8_t *flags, int64_t count, double tolerance,
                       bool snapping) {
  dr_wide miss = 0;
  for (int64_t line = 0; line < count; line++)
    miss += close_line(tallies[line], flags + line, tolerance, snapping);
  return miss;
}

static void close_columns(void *context, int64_t first, int count, dr_tallies tallies, int worker) {
  const pass self = *(pass *)context;
  uint8_t *flags = self.problem->col_flags + first;
  double tolerance = self.problem->tolerance;
  int64_t miss = 0;
  for (int i = 0; i < count; i++)
    miss += close_line(dr_tally_at(tallies, i), flags + i, tolerance, self.census.snapping);
  self.found[worker].miss += miss;
}

static void keep_columns(void *context, int64_t first, int count, dr_tallies tallies, int worker) {
  (void)worker;
  for (int i = 0; i < count; i++)
    dr_tally_add(&((pass *)context)->census.cols[first + i], dr_tally_at(tallies, i));
}

static void tally_piece(void *context, const dr_piece *piece, int worker) {
  const pass *self = context;
  const dr_problem *problem = self->problem;
  const dr_scale unit = {.step.whole = 1};
  const uint8_t *row_flags = problem->row_flags + problem->first_row;
  const uint8_t *line_flags = piece->down_columns ? problem->col_flags : row_flags;
  const uint8_t *position_flags = piece->down_columns ? row_flags : problem->col_flags;
  dr_array view = piece->down_columns ? dr_transpose(problem->values) : problem->values;
  dr_window window = piece->window;
  _Alignas(64) double room[DR_PATCH_ROOM(DR_RUN)], snapped[DR_RUN];
  dr_patch patch = problem->kernels->fetch(&view, window, room);
  for (int line = 0; line < window.lines; line++) {
    const double *run = patch.first + line * patch.pitch;
    bool snaps = self->census.snapping && line_flags[window.line + line] & DR_SUM_SNAPS;
    if (snaps) {
      problem->kernels->fractions(run, window.count, &problem->scale, snapped);
      dr_snap_run(snapped, window.count, position_flags + window.position, problem->tolerance);
    }
    piece->of_lines[line] = problem->kernels->tally(
        snaps ? snapped : run, patch.pitch, window.count, snaps ? &unit : &problem->scale,
        problem->tolerance, piece->of_positions, &self->found[worker].extremes);
  }
}

static void tally_dense(pass *self) {
  dr_sweeper sweeper = {tally_piece, self->census.cols ? keep_columns : close_columns, self,
                        self->census.rows};
  self->found->out_of_memory |=
      dr_sweep(self->job, self->team, &self->problem->values, &sweeper) == DR_NO_MEMORY;
}

static void tally_block(void *context, int64_t index, int worker) {
  const pass *whole = context;
  dr_problem block = dr_block_of(whole->problem, index);
  pass self = *whole;
  self.problem = &block;
  self.found += worker;
  self.census.rows += block.row_flags - whole->problem->row_flags;
  self.census.cols += block.col_flags - whole->problem->col_flags;
  tally_dense(&self);
}

static void tally_lines(pass *self) {
  const dr_problem *problem = self->problem;
  if (dr_has_groups(problem)) {
    pass each = *self;
    each.team = dr_team_inside(self->team, dr_block_count(problem));
    dr_team_run(each.team ? NULL : self->team, dr_block_count(problem), tally_block, &each);
  } else {
    tally_dense(self);
  }
}

dr_status dr_take_census(dr_job *job, dr_team *team, const dr_problem *problem, dr_census *census) {
  if (dr_is_sparse(problem))
    return dr_tally_stored(job, team, problem, census);
  dr_arena arena = {0};
  pass self = {job, problem, team, DR_TAKE_ZEROED(&arena, findings, dr_team_size(team)), *census};
  if (!self.found)
    return DR_NO_MEMORY;
  tally_lines(&self);
  dr_status status = dr_job_cancelled(job) ? DR_CANCELLED : DR_OK;
  for (const findings *found = self.found; found < self.found + dr_team_size(team); found++) {
    census->least = fmin(census->least, found->extremes.least);
    census->most = fmax(census->most, found->extremes.most);
    census->floating += found->extremes.floating;
    dr_census_add_miss(census, found->miss);
    status = found->out_of_memory ? DR_NO_MEMORY : status;
  }
  dr_arena_release(&arena);
  return status;
}
