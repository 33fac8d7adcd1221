// Share a layer's filters among threads.
#include "networks/kernels.h"
#include "runtime/job.h"
#include "runtime/team.h"

// Where outputs are stored side by side, so many keep the threads off each other's cache lines.
enum { OUTPUTS_PER_TASK = 32 };

typedef struct {
  dr_job *job;
  const dr_filter_kernels *kernels;
  int64_t outputs;
  const dr_quantized *result;
  dr_tile **tiles;
} quantizing;

static void quantize_outputs(void *context, int64_t task, int worker) {
  const quantizing *run = context;
  for (int offset = 0; offset < OUTPUTS_PER_TASK; offset += run->kernels->lanes) {
    int64_t first = task * OUTPUTS_PER_TASK + offset;
    if (first < run->outputs && !dr_job_cancelled(run->job))
      run->kernels->quantize(run->tiles[worker], run->result, first);
  }
}

dr_status dr_quantize_filters(dr_job *job, const dr_filters *filters, const dr_quantized *result) {
  dr_arena arena = {0};
  int64_t tasks = (filters->outputs + OUTPUTS_PER_TASK - 1) / OUTPUTS_PER_TASK;
  dr_team *team = dr_team_start(tasks < job->threads ? (int)tasks : job->threads);
  quantizing run = {job, DR_FOR_ISA(dr_filter_kernels, job->isa), filters->outputs, result,
                    DR_TAKE(&arena, dr_tile *, dr_team_size(team))};
  for (int worker = 0; !arena.failed && worker < dr_team_size(team); worker++)
    run.tiles[worker] = run.kernels->new_tile(&arena, filters);
  if (!arena.failed)
    dr_team_share(team, tasks, quantize_outputs, &run);
  dr_status status = arena.failed ? DR_NO_MEMORY : dr_job_cancelled(job) ? DR_CANCELLED : DR_OK;
  dr_team_stop(team);
  dr_arena_release(&arena);
  return status;
}
