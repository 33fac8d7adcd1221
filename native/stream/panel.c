// The passes that need nothing but one panel. Each is the pass of a matrix in memory, on a view.
#include "stream/panel.h"
#include "round/census.h"

dr_problem dr_view_of(const dr_problem *problem, const dr_panel *panel) {
  dr_problem view = *problem;
  view.arena = (dr_arena){0};
  view.values = panel->values;
  view.entry_rows = panel->entry_rows;
  view.entry_cols = panel->entry_cols;
  view.first_row = panel->first_row;
  view.first_col = panel->first_col;
  view.cols = panel->cols;
  view.cols_after = problem->cols - panel->first_col - panel->cols;
  view.col_flags = panel->col_flags;
  return view;
}

static bool give_fractions(dr_problem *view) {
  if (dr_is_sparse(view))
    view->fractions = DR_TAKE(&view->arena, double, view->values.cols + DR_LANES);
  return !view->arena.failed;
}

dr_status dr_view_split(dr_job *job, dr_problem *view) {
  if (!give_fractions(view))
    return DR_NO_MEMORY;
  dr_split_stored(view);
  if (view->snaps)
    dr_snap_stored(NULL, view);
  return dr_job_cancelled(job) ? DR_CANCELLED : DR_OK;
}

dr_plan dr_problem_plan(dr_problem *problem) {
  if (dr_is_sparse(problem))
    dr_plan_sparse(problem);
  else
    dr_plan_dense(problem);
  return problem->plan;
}

dr_plan dr_dense_plan(const dr_plan *wanted, int64_t rows, int64_t cols) {
  return dr_problem_plan(&(dr_problem){.rows = rows, .cols = cols, .plan = *wanted});
}

int64_t dr_panel_up_bytes(const dr_problem *problem, int64_t rows, int64_t cols) {
  dr_problem view = dr_view_of(problem, &(dr_panel){.values = {.rows = rows, .cols = cols}});
  return dr_up_bytes(&view);
}

dr_status dr_panel_census(dr_job *job, const dr_problem *problem, const dr_panel *panel,
                          dr_census *census) {
  dr_problem view = dr_view_of(problem, panel);
  dr_status status =
      give_fractions(&view) ? dr_take_census(job, NULL, &view, census) : DR_NO_MEMORY;
  dr_arena_release(&view.arena);
  return status;
}

dr_status dr_panel_floating(dr_job *job, const dr_problem *problem, const dr_panel *panel,
                            uint8_t *restrict floats) {
  dr_problem view = dr_view_of(problem, panel);
  dr_status status = dr_view_split(job, &view);
  const double *fractions = view.fractions;
  for (int64_t entry = 0, count = status == DR_OK ? view.values.cols : 0; entry < count; entry++)
    floats[entry] = dr_distance_from_whole(fractions[entry]) > 0;
  dr_arena_release(&view.arena);
  return status;
}

// From a decision for each floating entry to one for each stored entry.
static dr_status spread_decisions(dr_job *job, dr_problem *view, uint8_t **ups) {
  const uint8_t *next = *ups;
  uint8_t *all = *ups = DR_TAKE_ZEROED(&view->arena, uint8_t, dr_up_bytes(view));
  dr_status status = dr_view_split(job, view);
  const double *fractions = view->fractions;
  for (int64_t entry = 0, count = status == DR_OK ? view->values.cols : 0; entry < count; entry++)
    all[entry] = dr_distance_from_whole(fractions[entry]) > 0 ? *next++ : fractions[entry] == 1;
  return status;
}

dr_status dr_panel_write(dr_job *job, const dr_problem *problem, const dr_panel *panel,
                         const dr_request *request, dr_outcome *outcome) {
  double start = dr_now();
  dr_problem view = dr_view_of(problem, panel);
  dr_workspace space = {0};
  int out_of_memory = 0;
  dr_draw draw = {job, &view, NULL, &space, dr_draw_key(request, 0), panel->ups, &out_of_memory};
  dr_status status = DR_OK;
  if (dr_is_sparse(problem) && draw.ups)
    status = spread_decisions(job, &view, &draw.ups);
  if (status == DR_OK && dr_entry_count(&view))
    dr_write_output(&draw, request, request->output.data);
  *outcome = dr_collect(&space, 1, 1, dr_now() - start);
  dr_arena_release(&view.arena);
  return status == DR_OK ? dr_draw_status(&draw) : status;
}

dr_status dr_panel_compare(dr_job *job, const dr_problem *problem, const dr_panel *panel,
                           const dr_array *rounded, dr_comparison *comparison) {
  dr_problem view = dr_view_of(problem, panel);
  if (!dr_is_sparse(problem))
    view.rows = view.values.rows;
  return dr_problem_compare(job, &view, rounded, comparison);
}
