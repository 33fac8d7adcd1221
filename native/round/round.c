// Run the draws of one request: one after another on all threads, or, if they are small or many,
// each on a thread of its own. A draw's random numbers depend on its number alone.
#include "round/draw.h"
#include <string.h>

enum { SMALL_DRAW_ENTRIES = 1 << 20, SPARSE_ENTRY_COST = 8 };

typedef struct {
  const dr_request *request;
  dr_draw shared;
  bool team_shares_draw;
  int64_t up_bytes;
} call;

static bool keeps_sums(const dr_request *request) {
  return request->method == DR_METHOD_DEPENDENT || request->method == DR_METHOD_CLOSEST;
}

static void run_draw(void *context, int64_t index, int worker) {
  const call *self = context;
  const dr_request *request = self->request;
  dr_draw draw = self->shared;
  const dr_problem *problem = draw.problem;
  if (dr_draw_stopped(&draw))
    return;
  if (!self->team_shares_draw)
    draw.team = NULL;
  draw.spaces += worker;
  draw.ups += worker * self->up_bytes;
  draw.key = dr_draw_key(request, index);
  char *output = request->output.data + index * request->draw_stride;
  if (dr_block_count(problem)) {
    dr_draw_blocks(&draw, request, output);
    return;
  }
  if (request->method == DR_METHOD_GIVEN)
    for (int64_t entry = 0; entry < problem->values.cols; entry++)
      draw.ups[entry] = request->given[entry] | (problem->fractions[entry] == 1);
  else if (!keeps_sums(request))
    dr_job_advance(draw.job, dr_entry_count(problem));
  else if (dr_is_sparse(problem))
    dr_draw_sparse(&draw, request->method);
  else
    dr_draw_dense(&draw);
  dr_write_output(&draw, request, output);
}

// Stages overlap on different threads, so each gets its share of the time that passed.
dr_outcome dr_collect(dr_workspace *spaces, int workers, int64_t draws, double seconds) {
  dr_outcome outcome = {0};
  double busy = 0;
  dr_wide miss = 0;
  for (dr_workspace *space = spaces; space < spaces + workers; space++) {
    for (int stage = 0; stage < DR_STAGE_COUNT; stage++) {
      busy += space->seconds[stage];
      outcome.seconds[stage] += space->seconds[stage];
      outcome.floating[stage] += space->floating[stage];
    }
    miss += space->miss;
    outcome.overflowed |= space->overflowed;
    outcome.worst.row = fmax(outcome.worst.row, space->worst.row);
    outcome.worst.col = fmax(outcome.worst.col, space->worst.col);
    outcome.worst.total = fmax(outcome.worst.total, space->worst.total);
    for (int buffer = 0; buffer < DR_BUFFER_COUNT; buffer++)
      free(space->buffers[buffer].data);
  }
  for (int stage = 0; busy > 0 && stage < DR_STAGE_COUNT; stage++)
    outcome.seconds[stage] *= seconds / busy;
  outcome.miss = (double)(miss / draws) * 0x1p-52;
  return outcome;
}

static int64_t cost_of_draw(const dr_problem *problem) {
  return dr_entry_count(problem) * (dr_is_sparse(problem) ? SPARSE_ENTRY_COST : 1);
}

dr_status dr_round_on(dr_team *team, dr_job *job, dr_problem *problem, const dr_request *request,
                      dr_outcome *outcome) {
  double start = dr_now();
  int64_t entries = dr_entry_count(problem), draws = request->draws;
  *outcome = (dr_outcome){0};
  if (!entries || !draws)
    return DR_OK;
  bool measures = dr_measures(problem, request); // that pass advances the job too
  dr_job_expect(job, entries * draws * (measures ? 2 : 1));
  dr_status status = DR_OK;
  if (!dr_is_sparse(problem) && !dr_has_groups(problem)) {
    dr_plan_dense(problem);
  } else if (dr_is_sparse(problem) && keeps_sums(request)) {
    dr_plan_sparse(problem);
    status = dr_order_entries(job, team, problem);
  }
  if (status != DR_OK)
    return status;

  int out_of_memory = 0;
  int workers = dr_team_size(team);
  call self = {request, {job, problem, team, NULL, 0, NULL, &out_of_memory}, false, 0};
  self.team_shares_draw = draws == 1 || cost_of_draw(problem) > SMALL_DRAW_ENTRIES;
  self.up_bytes = dr_block_count(problem) ? dr_block_up_bytes(problem) : dr_up_bytes(problem);
  self.up_bytes = dr_round_up(self.up_bytes, 64);
  dr_arena arena = {0};
  self.shared.spaces = DR_TAKE_ZEROED(&arena, dr_workspace, workers);
  self.shared.ups =
      DR_TAKE_ZEROED(&arena, uint8_t, self.up_bytes *(self.team_shares_draw ? 1 : workers));
  if (!dr_needed(&self.shared, self.shared.ups)) {
    status = DR_NO_MEMORY;
  } else {
    dr_team_run(self.team_shares_draw ? NULL : team, draws, run_draw, &self);
    *outcome = dr_collect(self.shared.spaces, workers, draws, dr_now() - start);
    dr_errors worst = outcome->worst;
    outcome->worst = problem->transposed ? (dr_errors){worst.col, worst.row, worst.total} : worst;
    outcome->measured = measures;
    status = dr_draw_status(&self.shared);
  }
  dr_arena_release(&arena);
  return status;
}

dr_status dr_problem_round(dr_job *job, dr_problem *problem, const dr_request *request,
                           dr_outcome *outcome) {
  dr_team *team = dr_team_for(job, cost_of_draw(problem) * request->draws);
  dr_status status = dr_round_on(team, job, problem, request, outcome);
  dr_team_stop(team);
  return status;
}
