// Compare a rounding with its input. It adds up differences rather than values, since a real matrix
// holds 1e12 beside 0.25. The errors ride in the `distance` of a sweep's tallies.
#include "round/sweep.h"
#include <string.h>

// Other tools compute their multiples with a rounding error or two.
#define ROUNDED_ULPS 2

typedef struct {
  const dr_problem *problem;
  dr_array rounded;
  dr_scale scales[2];
  double *col_errors;
  dr_comparison *found; // one for each worker
} comparer;

static bool is_worse(dr_bad_entry a, dr_bad_entry b) {
  if (a.error != b.error)
    return a.error > b.error;
  return a.row != b.row ? a.row < b.row : a.col < b.col;
}

static void keep_if_worst(dr_comparison *found, dr_bad_entry entry) {
  int place = DR_WORST_KEPT;
  for (; place > 0 && is_worse(entry, found->worst[place - 1]); place--)
    if (place < DR_WORST_KEPT)
      found->worst[place] = found->worst[place - 1];
  if (place < DR_WORST_KEPT)
    found->worst[place] = entry;
}

// Fill `errors` with one run for each line of the window.
static void compare_window(const comparer *self, bool down_columns, dr_window window,
                           double errors[][DR_RUN], dr_comparison *found) {
  const dr_problem *problem = self->problem;
  bool transposed = down_columns != (problem->transposed && !dr_is_sparse(problem));
  dr_array views[2] = {problem->values, self->rounded};
  _Alignas(64) double room[2][DR_PATCH_ROOM(DR_RUN)], faults[DR_RUN];
  dr_patch patches[2];
  for (int i = 0; i < 2; i++) {
    views[i] = down_columns ? dr_transpose(views[i]) : views[i];
    patches[i] = problem->kernels->fetch(&views[i], window, room[i]);
  }
  for (int line = 0; line < window.lines; line++) {
    if (!problem->kernels->compare(patches[0].first + line * patches[0].pitch,
                                   patches[1].first + line * patches[1].pitch, window.count,
                                   self->scales, errors[line], faults))
      continue;
    for (int i = 0; i < window.count; i++) {
      int64_t at[2] = {window.line + line, window.position + i};
      found->bad_entries += faults[i] > 0;
      if (faults[i] > 0)
        keep_if_worst(found, (dr_bad_entry){at[transposed], at[!transposed], faults[i]});
    }
  }
}

static void compare_piece(void *context, const dr_piece *piece, int worker) {
  const comparer *self = context;
  _Alignas(64) double errors[DR_PATCH_LINES][DR_RUN];
  compare_window(self, piece->down_columns, piece->window, errors, &self->found[worker]);
  for (int line = 0; line < piece->window.lines; line++)
    piece->of_lines[line] =
        (dr_tally){.distance = self->problem->kernels->add_errors(errors[line], piece->window.count,
                                                                  piece->of_positions.distance)};
}

static void close_columns(void *context, int64_t first, int count, dr_tallies tallies, int worker) {
  const comparer *self = context;
  double *worst = &self->found[worker].max_col_error;
  *worst = dr_largest_magnitude(tallies.distance, count, *worst);
  if (self->col_errors)
    memcpy(self->col_errors + first, tallies.distance, (size_t)count * sizeof(double));
}

static dr_status compare_stored(dr_job *job, comparer *self, dr_tally *rows, dr_arena *arena) {
  const dr_problem *problem = self->problem;
  double *cols = DR_TAKE_ZEROED(arena, double, problem->cols);
  if (!cols)
    return DR_NO_MEMORY;
  for (int64_t first = 0; first < problem->values.cols; first += DR_RUN) {
    if (dr_job_cancelled(job))
      return DR_CANCELLED;
    dr_window window = {0, first, 1, (int)dr_min(DR_RUN, problem->values.cols - first)};
    _Alignas(64) double errors[1][DR_RUN];
    compare_window(self, false, window, errors, self->found);
    for (int i = 0; i < window.count; i++) {
      rows[problem->entry_rows[first + i]].distance += errors[0][i];
      cols[problem->entry_cols[first + i]] += errors[0][i];
    }
    dr_job_advance(job, window.count);
  }
  for (int64_t first = 0; first < problem->cols; first += DR_RUN)
    close_columns(self, first, (int)dr_min(DR_RUN, problem->cols - first),
                  (dr_tallies){.distance = cols + first}, 0);
  return DR_OK;
}

static void combine(const comparer *self, int workers, const dr_tally *rows, double *row_errors,
                    dr_comparison *result) {
  double max_row_error = 0, max_col_error = 0;
  for (int64_t row = 0; row < self->problem->rows; row++) {
    max_row_error = fmax(max_row_error, fabs(rows[row].distance));
    result->total_error += rows[row].distance;
    if (row_errors)
      row_errors[row] = rows[row].distance;
  }
  for (const dr_comparison *found = self->found; found < self->found + workers; found++) {
    max_col_error = fmax(max_col_error, found->max_col_error);
    result->bad_entries += found->bad_entries;
    for (int i = 0; i < dr_min(found->bad_entries, DR_WORST_KEPT); i++)
      keep_if_worst(result, found->worst[i]);
  }
  result->max_row_error = self->problem->transposed ? max_col_error : max_row_error;
  result->max_col_error = self->problem->transposed ? max_row_error : max_col_error;
}

dr_status dr_problem_compare(dr_job *job, const dr_problem *problem, const dr_array *rounded,
                             dr_comparison *result) {
  *result = (dr_comparison){.row_errors = result->row_errors, .col_errors = result->col_errors};
  dr_job_expect(job, dr_entry_count(problem));
  dr_arena arena = {0};
  dr_team *team = dr_is_sparse(problem) ? NULL : dr_team_for(job, dr_entry_count(problem));
  // A narrow float may be only a few ulps from the next multiple, so it gets no such slack.
  double ulps = rounded->type == DR_ENTRY_F64 ? ROUNDED_ULPS : 0.5;
  comparer self = {
      .problem = problem,
      .rounded = dr_orient(problem, *rounded),
      .scales = {problem->scale, dr_scale_for(problem->scale.step, rounded->type, ulps)},
      .col_errors = problem->transposed ? result->row_errors : result->col_errors,
      .found = DR_TAKE_ZEROED(&arena, dr_comparison, dr_team_size(team)),
  };
  self.scales[1].farthest = INFINITY; // a result is as near its multiple as its type allows
  dr_tally *rows = DR_TAKE_ZEROED(&arena, dr_tally, problem->rows);
  dr_sweeper sweeper = {compare_piece, close_columns, &self, rows};
  dr_status status = arena.failed            ? DR_NO_MEMORY
                     : dr_is_sparse(problem) ? compare_stored(job, &self, rows, &arena)
                                             : dr_sweep(job, team, &problem->values, &sweeper);
  if (status == DR_OK)
    combine(&self, dr_team_size(team), rows,
            problem->transposed ? result->col_errors : result->row_errors, result);
  dr_team_stop(team);
  dr_arena_release(&arena);
  return status;
}

dr_status dr_problem_measure(dr_job *job, const dr_problem *problem, const dr_request *request,
                             dr_comparison *worst) {
  dr_array rounded = request->output;
  for (int64_t draw = 0; draw < request->draws; draw++, rounded.data += request->draw_stride) {
    dr_comparison found = {0};
    dr_status status = dr_problem_compare(job, problem, &rounded, &found);
    if (status != DR_OK)
      return status;
    worst->max_row_error = fmax(worst->max_row_error, found.max_row_error);
    worst->max_col_error = fmax(worst->max_col_error, found.max_col_error);
    worst->total_error = fmax(worst->total_error, fabs(found.total_error));
  }
  return DR_OK;
}

bool dr_find_entries(const int32_t *all_rows, const int32_t *all_cols, int64_t all,
                     const int32_t *rows, const int32_t *cols, int64_t some, int64_t *places) {
  int64_t found = 0;
  for (int64_t i = 0; i < all && found < some; i++) {
    places[found] = i;
    found += (all_rows[i] == rows[found]) & (all_cols[i] == cols[found]);
  }
  return found == some;
}
