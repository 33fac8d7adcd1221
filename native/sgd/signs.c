// SignSGD (Bernstein, Wang, Azizzadenesheli and Anandkumar, 2018) and its two unbiased forms, with
// lock-free workers. Each takes a batch's gradient at a copy of the shared weights, turns every
// entry into -1, 0 or 1, and moves the shared weights by that times the rate.
#include "round/api.h"
#include "runtime/job.h"
#include "sgd/hogwild.h"
#include "sgd/kernels.h"
#include "sgd/loss.h"
#include <math.h>

// Dealt a few at a time, a batch draws on every group: the signs of one group's gradients would
// not add up to those of all.
enum { LONGEST_TURN = 16 };

typedef struct {
  _Alignas(64) dr_job job;
  int64_t *samples;
  double *weights, *gradient; // in the data's own units
  double *velocity;
  float *scaled;
  int8_t *signs;
  double loss;
  dr_status status;
} sign_worker;

typedef struct {
  const dr_sgd_problem *problem;
  const dr_steps *steps;
  const dr_signs *rule;
  double *shared;
  int64_t size;
  sign_worker *workers;
  _Alignas(64) dr_dealer dealer;
} sign_training;

static double scale_of(const dr_sgd_problem *problem, int64_t feature) {
  return problem->scale ? problem->scale[feature] : 1;
}

static double centre_of(const dr_sgd_problem *problem, int64_t feature) {
  return problem->samples.starts ? 0 : problem->centre[feature];
}

static void read_weights(const sign_training *run, double *restrict weights) {
  const dr_sgd_problem *problem = run->problem;
  int64_t features = problem->samples.features, outputs = problem->outputs;
  for (int64_t k = 0; k < outputs; k++) {
    double offset = dr_shared_read(run->shared + features * outputs + k) * problem->intercept_scale;
    for (int64_t j = 0, at = k; j < features; j++, at += outputs) {
      weights[at] = dr_shared_read(run->shared + at) * scale_of(problem, j);
      offset -= weights[at] * centre_of(problem, j);
    }
    weights[features * outputs + k] = offset;
  }
}

// Blend the batch's mean gradient, on the scaled features, into the velocity.
static void move_velocity(const sign_training *run, sign_worker *worker, int count) {
  const dr_sgd_problem *problem = run->problem;
  int64_t features = problem->samples.features, outputs = problem->outputs;
  double *restrict velocity = worker->velocity;
  const double *gradient = worker->gradient, *slopes = gradient + features * outputs;
  double kept = run->rule->momentum, share = 1.0 / count;
  for (int64_t j = 0, at = 0; j < features; j++) {
    double centre = centre_of(problem, j), scale = scale_of(problem, j);
    for (int64_t k = 0; k < outputs; k++, at++) {
      double penalty = dr_penalty_slope(problem, j, worker->weights[at]);
      double slope = (gradient[at] - centre * slopes[k]) * share + penalty;
      velocity[at] = kept * velocity[at] + slope * scale;
    }
  }
  for (int64_t k = 0, at = features * outputs; k < outputs; k++, at++)
    velocity[at] = kept * velocity[at] + slopes[k] * share * problem->intercept_scale;
}

// Divide by the root mean square of the nonzero entries, and clip to [-1, 1].
static void scale_velocity(const sign_training *run, sign_worker *worker) {
  const double *velocity = worker->velocity;
  double squares = 0;
  int64_t nonzeros = 0, size = run->size;
  for (int64_t at = 0; at < size; at++) {
    squares += velocity[at] * velocity[at];
    nonzeros += velocity[at] != 0;
  }
  double factor = squares > 0 ? sqrt((double)nonzeros / squares) : 0;
  for (int64_t at = 0; at < size; at++) {
    float value = (float)(velocity[at] * factor);
    value = value < 1 ? value : 1;
    worker->scaled[at] = value > -1 ? value : -1;
  }
}

static dr_status choose_signs(const sign_training *run, sign_worker *worker, int64_t clock) {
  if (run->rule->update == DR_UPDATE_SIGN) {
    const double *velocity = worker->velocity;
    int8_t *signs = worker->signs;
    for (int64_t at = 0, size = run->size; at < size; at++)
      signs[at] = (int8_t)((velocity[at] > 0) - (velocity[at] < 0));
    return DR_OK;
  }
  scale_velocity(run, worker);
  int64_t rows = run->problem->outputs, cols = run->size / rows, bytes = sizeof(float);
  dr_input input = {
      .values = {(char *)worker->scaled, DR_ENTRY_F32, false, rows, cols, bytes, rows * bytes},
      .rows = rows,
      .cols = cols,
      .step = {.size = 1, .inverse = 1, .whole = 1}};
  bool dependent = run->rule->update == DR_UPDATE_DEPENDENT_SIGN;
  dr_request request = {.method = dependent ? DR_METHOD_DEPENDENT : DR_METHOD_STOCHASTIC,
                        .seed = run->steps->split.seed,
                        .stream = (uint64_t)clock,
                        .draws = 1,
                        .output = {(char *)worker->signs, DR_ENTRY_I8, false, rows, cols, 1, rows},
                        .least = -1,
                        .most = 1};
  dr_problem *matrix = NULL;
  dr_status status = dr_problem_survey(&worker->job, &input, &matrix, &(dr_survey){0});
  if (status == DR_OK) {
    status = dr_problem_round(&worker->job, matrix, &request, &(dr_outcome){0});
    dr_problem_release(matrix);
  }
  return status;
}

// The next batch: its samples, with the clock of its first turn.
static dr_turn deal_batch(sign_training *run, int number) {
  int64_t *samples = run->workers[number].samples;
  dr_turn batch = {.samples = samples}, turn = {0};
  dr_deal(&run->dealer, number, &batch);
  while (batch.count && batch.count + run->dealer.steps->turn <= run->steps->batch) {
    turn.samples = samples + batch.count;
    int group = (number + batch.count / run->dealer.steps->turn) % run->steps->split.groups;
    if (!dr_deal(&run->dealer, group, &turn))
      break;
    batch.count += turn.count;
  }
  return batch;
}

// The rate as it is now: a worker that was held up must not bring an early, long step to a late
// model. And the signs of a round's last few samples must not weigh as much as a whole batch's.
static double step_length(const sign_training *run, int count) {
  const dr_steps *steps = run->steps;
  int64_t before = __atomic_load_n(&run->dealer.dealt, __ATOMIC_RELAXED) - count;
  double along = (double)before / (double)steps->count;
  return (steps->rate_first + along * (steps->rate_last - steps->rate_first)) * count /
         steps->batch;
}

static dr_status take_step(const sign_training *run, sign_worker *worker, dr_turn batch) {
  dr_sgd_problem part = *run->problem;
  for (int i = 0; part.samples.picked && i < batch.count; i++)
    batch.samples[i] = part.samples.picked[batch.samples[i]];
  part.samples.picked = batch.samples;
  part.samples.count = batch.count;
  read_weights(run, worker->weights);
  dr_pass pass = {.gradient = worker->gradient};
  dr_status status = dr_sgd_pass(&worker->job, &part, worker->weights, &pass);
  if (status != DR_OK)
    return status;
  worker->loss += pass.loss.exact;
  move_velocity(run, worker, batch.count);
  status = choose_signs(run, worker, batch.clock);
  double rate = step_length(run, batch.count), *shared = run->shared;
  const int8_t *signs = worker->signs;
  for (int64_t at = 0, size = run->size; status == DR_OK && at < size; at++)
    dr_shared_write(shared + at, dr_shared_read(shared + at) - rate * signs[at]);
  return status;
}

static void train_task(void *context, int64_t number, int thread) {
  (void)thread;
  sign_training *run = context;
  sign_worker *worker = &run->workers[number];
  for (dr_turn batch; worker->status == DR_OK && (batch = deal_batch(run, (int)number)).count;)
    worker->status = take_step(run, worker, batch);
}

dr_status dr_sgd_train_signs(dr_job *job, const dr_sgd_problem *problem, const dr_steps *steps,
                             const dr_signs *rule, double *scaled_weights, double *loss) {
  dr_arena arena = {0};
  dr_steps turns = *steps;
  for (turns.turn = LONGEST_TURN; steps->batch % turns.turn;)
    turns.turn--;
  int64_t size = (problem->samples.features + 1) * problem->outputs;
  sign_training run = {.problem = problem,
                       .steps = steps,
                       .rule = rule,
                       .shared = scaled_weights,
                       .size = size,
                       .workers = DR_TAKE(&arena, sign_worker, job->threads),
                       .dealer = dr_dealer_start(&arena, job, &turns, problem->samples.count)};
  for (int w = 0; !arena.failed && w < job->threads; w++)
    run.workers[w] = (sign_worker){.job = {.threads = 1, .isa = job->isa},
                                   .samples = DR_TAKE(&arena, int64_t, steps->batch),
                                   .weights = DR_TAKE(&arena, double, size),
                                   .gradient = DR_TAKE(&arena, double, size),
                                   .velocity = rule->velocities + w * size,
                                   .scaled = DR_TAKE(&arena, float, size),
                                   .signs = DR_TAKE(&arena, int8_t, size)};
  *loss = 0;
  if (!arena.failed)
    dr_run_in_team(job, job->threads, train_task, &run);
  for (int w = 0; !arena.failed && w < job->threads; w++) {
    *loss += run.workers[w].loss;
    arena.failed = run.workers[w].status == DR_NO_MEMORY;
  }
  return dr_finish_call(job, &arena);
}
