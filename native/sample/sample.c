// Run the draws of one request: one after another on all threads, or, if they are small and many,
// each on a thread of its own. A draw's random numbers depend on its number alone.
#include "sample/sample.h"

enum { SMALL_DRAW = 1 << 17, WORK_PER_THREAD = 1 << 15, SEARCH_WORK = 1 << 12 };

typedef struct {
  dr_job *job;
  const dr_sample_design *design;
  const dr_sample_request *request;
  dr_team *inner_team;
  int out_of_memory;
} call;

static void run_draw(void *context, int64_t index, int worker) {
  (void)worker;
  call *self = context;
  const dr_sample_request *request = self->request;
  uint64_t number = (uint64_t)request->first + (uint64_t)index;
  uint64_t key = dr_subkey(dr_subkey(request->seed, request->stream), number);
  dr_sample sample = {self->job, self->design, self->inner_team, key, {0}};
  int32_t *drawn = request->drawn + index * self->design->units;
  if (dr_job_cancelled(self->job) || __atomic_load_n(&self->out_of_memory, __ATOMIC_RELAXED))
    return;
  if (self->design->balance.width)
    dr_draw_balanced(&sample, drawn);
  else
    dr_draw_pivotal(&sample, drawn);
  if (sample.arena.failed)
    __atomic_store_n(&self->out_of_memory, 1, __ATOMIC_RELAXED);
  dr_arena_release(&sample.arena);
  dr_job_advance(self->job, 1);
}

dr_status dr_sample_units(dr_job *job, const dr_sample_design *design,
                          const dr_sample_request *request) {
  int64_t work = (design->units + (design->balance.width ? SEARCH_WORK : 0)) * request->draws;
  int64_t useful = 1 + work / WORK_PER_THREAD;
  dr_team *team = useful > 1 ? dr_team_start(useful < job->threads ? useful : job->threads) : NULL;
  bool team_shares_draw = request->draws == 1 || design->units > SMALL_DRAW;
  call self = {job, design, request, team_shares_draw ? team : NULL, 0};
  dr_job_expect(job, request->draws);
  dr_team_run(team_shares_draw ? NULL : team, request->draws, run_draw, &self);
  dr_team_stop(team);
  return self.out_of_memory ? DR_NO_MEMORY : dr_job_cancelled(job) ? DR_CANCELLED : DR_OK;
}
