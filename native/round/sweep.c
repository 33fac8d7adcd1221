#include "round/sweep.h"
#include <string.h>

typedef struct {
  dr_job *job;
  const dr_array *matrix;
  const dr_sweeper *sweeper;
  dr_tallies rows; // each worker's, one after another
  int64_t padded_rows;
} sweep;

static dr_tallies from(dr_tallies tallies, int64_t first) {
  return (dr_tallies){tallies.sum + first, tallies.distance + first, tallies.noise + first};
}

// Visit the lines from `line` up to `end`, over one run of positions.
static void visit_lines(const sweep *self, dr_piece piece, int64_t end, dr_tallies of_lines,
                        int worker) {
  dr_tally tallies[DR_PATCH_LINES];
  piece.of_lines = tallies;
  for (int64_t done = 0; piece.window.line < end; piece.window.line += DR_PATCH_LINES) {
    if (dr_job_cancelled(self->job))
      return;
    piece.window.lines = (int)dr_min(DR_PATCH_LINES, end - piece.window.line);
    self->sweeper->visit(self->sweeper->context, &piece, worker);
    for (int line = 0; line < piece.window.lines; line++, done++) {
      of_lines.sum[done] += tallies[line].sum;
      of_lines.distance[done] += tallies[line].distance;
      of_lines.noise[done] += tallies[line].noise;
    }
  }
}

static void sweep_strip(void *context, int64_t strip, int worker) {
  const sweep *self = context;
  int64_t first = strip * DR_RUN, row_count = self->matrix->rows;
  int count = (int)dr_min(DR_RUN, self->matrix->cols - first);
  _Alignas(64) uint64_t sum[DR_RUN];
  _Alignas(64) double distance[DR_RUN], noise[DR_RUN];
  size_t bytes = (size_t)dr_round_up(count, DR_LANES) * sizeof *sum;
  dr_tallies cols = {memset(sum, 0, bytes), memset(distance, 0, bytes), memset(noise, 0, bytes)};
  dr_tallies rows = from(self->rows, worker * self->padded_rows);

  if (dr_runs_down_columns(self->matrix)) {
    for (int64_t row = 0; row < row_count; row += DR_RUN) {
      dr_window window = {first, row, 0, (int)dr_min(DR_RUN, row_count - row)};
      visit_lines(self, (dr_piece){true, window, NULL, from(rows, row)}, first + count, cols,
                  worker);
    }
  } else {
    visit_lines(self, (dr_piece){false, {0, first, 0, count}, NULL, cols}, row_count, rows, worker);
  }
  self->sweeper->close_columns(self->sweeper->context, first, count, cols, worker);
  dr_job_advance(self->job, count * row_count);
}

dr_status dr_sweep(dr_job *job, dr_team *team, const dr_array *matrix, const dr_sweeper *sweeper) {
  dr_arena arena = {0};
  int64_t padded_rows = dr_round_up(matrix->rows, DR_LANES);
  int64_t room = padded_rows * dr_team_size(team);
  dr_tallies rows = {DR_TAKE_ZEROED(&arena, uint64_t, room), DR_TAKE_ZEROED(&arena, double, room),
                     DR_TAKE_ZEROED(&arena, double, room)};
  dr_status status = DR_NO_MEMORY;
  if (!arena.failed) {
    sweep self = {job, matrix, sweeper, rows, padded_rows};
    dr_team_share(team, dr_round_up(matrix->cols, DR_RUN) / DR_RUN, sweep_strip, &self);
    for (int64_t row = 0; row < matrix->rows; row++)
      for (int64_t at = row; at < room; at += padded_rows)
        dr_tally_add(&sweeper->row_tallies[row], dr_tally_at(rows, at));
    status = dr_job_cancelled(job) ? DR_CANCELLED : DR_OK;
  }
  dr_arena_release(&arena);
  return status;
}
