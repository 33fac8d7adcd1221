// The public calls that choose a kernel, and the sums over features and groups.
#include "runtime/job.h"
#include "sgd/kernels.h"
#include "sgd/rows.h"
#include <math.h>
#include <string.h>

void dr_run_in_team(const dr_job *job, int64_t count, dr_task *task, void *context) {
  dr_team *team = dr_team_start(count < job->threads ? (int)count : job->threads);
  dr_team_run(team, count, task, context);
  dr_team_stop(team);
}

dr_status dr_finish_call(const dr_job *job, dr_arena *arena) {
  dr_status status = arena->failed ? DR_NO_MEMORY : dr_job_cancelled(job) ? DR_CANCELLED : DR_OK;
  dr_arena_release(arena);
  return status;
}

static const dr_sgd_kernels *kernels_for(const dr_job *job, const dr_sgd_problem *problem) {
  if (problem->samples.starts || problem->samples.codes)
    return DR_FOR_ISA(dr_sparse, job->isa);
  return problem->precise ? DR_FOR_ISA(dr_dense_double, job->isa)
                          : DR_FOR_ISA(dr_dense_float, job->isa);
}

dr_status dr_sgd_train(dr_job *job, const dr_sgd_problem *problem, const dr_steps *steps,
                       double *weights, double *average, double *loss) {
  *loss = 0;
  return kernels_for(job, problem)->train(job, problem, steps, weights, average, loss);
}

dr_status dr_sgd_pass(dr_job *job, const dr_sgd_problem *problem, const double *weights,
                      dr_pass *pass) {
  size_t size = (size_t)(problem->samples.features + 1) * (size_t)problem->outputs;
  if (pass->gradient)
    memset(pass->gradient, 0, size * sizeof(double));
  pass->loss = (dr_loss_sum){0};
  return kernels_for(job, problem)->pass(job, problem, weights, pass);
}

int64_t dr_gram_room(int64_t side) {
  return (side + DR_GRAM_PADDING - 1) / DR_GRAM_PADDING * DR_GRAM_PADDING;
}

dr_status dr_add_gram(dr_job *job, const dr_samples *samples, const dr_gram *gram) {
  return DR_FOR_ISA(dr_tally, job->isa)->gram(job, samples, gram);
}

// Each thread sums a fixed part of the samples into room of its own. The first has the result.
typedef struct {
  const dr_job *job;
  const dr_samples *samples;
  const dr_moments *moments;
  const int32_t *group_of;
  double *squared_lengths;
  double *result, *partial;
  int64_t size, part_size;
} tally;

enum { MOMENTS = 4, LARGEST = 2, PREFETCHED_ROWS = 4 };

static void tally_part(void *context, int64_t part, int worker) {
  (void)worker;
  const tally *run = context;
  const dr_samples *samples = run->samples;
  const dr_tally_kernels *kernels = DR_FOR_ISA(dr_tally, run->job->isa);
  int64_t features = samples->features;
  double *room = part ? run->partial + (part - 1) * run->part_size : run->result;
  memset(room, 0, (size_t)run->size * sizeof *room);
  dr_moments moments = {0};
  if (run->moments)
    moments = (dr_moments){run->moments->sample_weights, run->moments->origin, room};
  dr_sgd_problem unlabelled = {.samples = *samples};
  int64_t end = dr_part_start(samples->count, run->job->threads, part + 1);
  int64_t i = dr_part_start(samples->count, run->job->threads, part);
  for (; i < end && !dr_job_cancelled(run->job); i++) {
    if (samples->picked && i + PREFETCHED_ROWS < end)
      dr_prefetch_sample(&unlabelled, i + PREFETCHED_ROWS);
    if (run->moments)
      kernels->moments(samples, i, &moments);
    else
      run->squared_lengths[i] = kernels->sum(samples, i, room + run->group_of[i] * features);
  }
}

static bool run_tally(dr_arena *arena, tally *run) {
  run->part_size = (run->size + 7) / 8 * 8; // whole cache lines
  run->partial = DR_TAKE(arena, double, run->part_size *(run->job->threads - 1));
  if (!arena->failed)
    dr_run_in_team(run->job, run->job->threads, tally_part, run);
  return !arena->failed;
}

static void gather(const tally *run, int64_t first, int64_t count, bool largest) {
  double *result = run->result;
  for (int part = 1; part < run->job->threads; part++) {
    const double *values = run->partial + (part - 1) * run->part_size;
    for (int64_t j = first; j < first + count; j++)
      result[j] = largest ? fmax(result[j], values[j]) : result[j] + values[j];
  }
}

dr_status dr_feature_moments(dr_job *job, const dr_samples *samples, const dr_moments *moments) {
  dr_arena arena = {0};
  int64_t features = samples->features;
  tally run = {job, samples, moments, .result = moments->sums, .size = MOMENTS * features};
  if (run_tally(&arena, &run))
    for (int moment = 0; moment < MOMENTS; moment++)
      gather(&run, moment * features, features, moment == LARGEST);
  return dr_finish_call(job, &arena);
}

dr_status dr_group_sums(dr_job *job, const dr_samples *samples, const int32_t *group_of, int groups,
                        double *sums, double *squared_lengths) {
  dr_arena arena = {0};
  tally run = {
      job, samples, NULL, group_of, squared_lengths, sums, .size = groups * samples->features};
  if (run_tally(&arena, &run))
    gather(&run, 0, run.size, false);
  return dr_finish_call(job, &arena);
}
