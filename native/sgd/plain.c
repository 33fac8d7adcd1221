// Algorithms 1 and 2 of "Lock-free parallel SGD on dense data" (Zhang and Gao), to the letter: one
// thread for each group draws a sample uniformly, computes its gradient g at the shared weights,
// and sets w <- w - rate * g. No preconditioner, no batches, no average.
#include "runtime/job.h"
#include "runtime/random.h"
#include "sgd/kernels.h"
#include "sgd/loss.h"
#include "sgd/scatter.h"

typedef struct {
  _Alignas(64) double *slopes;
  dr_loss_sum loss;
} plain_worker;

typedef struct {
  const dr_job *job;
  const dr_sgd_problem *problem;
  const dr_steps *steps;
  double *weights;
  plain_worker *workers;
} plain_training;

static void step_on_penalty(const dr_sgd_problem *problem, double rate, double *weights) {
  for (int64_t at = 0; at < problem->samples.features * problem->outputs; at++) {
    double weight = dr_shared_read(weights + at);
    double slope = dr_penalty_slope(problem, at / problem->outputs, weight);
    dr_shared_write(weights + at, weight - rate * slope);
  }
}

DR_SPECIALISED void step(dr_number_type type, bool sparse, const plain_training *run,
                         plain_worker *worker, int64_t sample) {
  dr_access how = {.type = type, .sparse = sparse, .shared = true};
  const dr_sgd_problem *problem = run->problem;
  double rate = run->steps->rate_first;
  dr_row row = dr_row_of(&problem->samples, sample);
  dr_score_row(how, problem, row, run->weights, worker->slopes);
  dr_scores_to_slopes(problem, (dr_scores){worker->slopes, 1, 1, &sample, NULL}, &worker->loss);
  for (int k = 0; k < problem->outputs; k++)
    worker->slopes[k] *= -rate;
  if (problem->l1 || problem->l2)
    step_on_penalty(problem, rate, run->weights);
  dr_add_row(how, problem, row, worker->slopes, NULL, problem->intercept_scale != 0, run->weights);
}

static void serial_sgd(void *context, int64_t number, int thread) {
  (void)thread;
  const plain_training *run = context;
  const dr_samples *samples = &run->problem->samples;
  const dr_steps *steps = run->steps;
  int group = (int)number;
  int64_t done = dr_group_position(&steps->split, samples->count, group, steps->first);
  int64_t end =
      dr_group_position(&steps->split, samples->count, group, steps->first + steps->count);
  uint64_t key = dr_subkey(~steps->split.seed, (uint64_t)group);
  for (; done < end && !dr_job_cancelled(run->job); done++) {
    uint64_t random = dr_subkey(key, (uint64_t)done);
    int64_t sample = dr_draw_member(&steps->split, samples->count, group, &random);
    if (samples->starts)
      DR_WITH_TYPE(samples->values.type, step, true, run, &run->workers[group], sample);
    else
      DR_WITH_TYPE(samples->values.type, step, false, run, &run->workers[group], sample);
  }
}

dr_status dr_sgd_train_plain(dr_job *job, const dr_sgd_problem *problem, const dr_steps *steps,
                             double *weights, double *loss) {
  dr_arena arena = {0};
  int groups = steps->split.groups;
  plain_training run = {job, problem, steps, weights, DR_TAKE(&arena, plain_worker, groups)};
  for (int group = 0; !arena.failed && group < groups; group++)
    run.workers[group] = (plain_worker){.slopes = DR_TAKE(&arena, double, problem->outputs)};
  *loss = 0;
  if (!arena.failed) {
    dr_run_in_team(job, groups, serial_sgd, &run);
    for (int group = 0; group < groups; group++)
      *loss += run.workers[group].loss.exact;
  }
  return dr_finish_call(job, &arena);
}
