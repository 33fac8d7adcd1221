// Sparse and coded rows. Training is Hogwild proper: every update goes straight to the shared
// weights and touches only the row's own features. The penalty and the average are lazy: a sweep
// that keeps pace with the samples visits each weight once in `sweep` of them, and settles all that
// is due.
#include "runtime/job.h"
#include "sgd/kernels.h"
#include "sgd/loss.h"
#include "sgd/scatter.h"

enum { PASS_CHUNK = 512, PASS_BATCH = DR_LOSS_BLOCK, SPARSE_LOOKAHEAD = 2, CODED_LOOKAHEAD = 6 };

typedef struct {
  _Alignas(64) dr_turn turn;
  double *slopes; // batch x outputs
  double *gradient;
  dr_loss_sum loss;
} sparse_worker;

typedef struct {
  const dr_sgd_problem *problem;
  const dr_steps *steps;
  double *weights;
  double *average;
  bool shared;
  sparse_worker *workers;
  _Alignas(64) dr_dealer dealer;
} sparse_training;

typedef struct {
  const dr_job *job;
  const dr_sgd_problem *problem;
  const double *weights;
  dr_pass *pass;
  sparse_worker *workers;
} sparse_pass;

DR_SPECIALISED double squared_length(dr_access how, const dr_sgd_problem *problem, dr_row row) {
  double sum = problem->intercept_scale * problem->intercept_scale;
  for (int64_t entry = 0; entry < row.length; entry++) {
    double value = dr_number(how.type, row.values, entry);
    value *= dr_factor(problem->scale, dr_column(how, row, entry));
    sum += value * value;
  }
  sum += (double)row.code_count;
  return sum;
}

DR_SPECIALISED void step(dr_access how, const sparse_training *run, int64_t sample, double rate,
                         double *slopes) {
  const dr_sgd_problem *problem = run->problem;
  dr_row row = dr_row_of(&problem->samples, sample);
  bool bounded = problem->loss != DR_LOSS_SQUARED && problem->loss != DR_LOSS_POISSON;
  if (!bounded || problem->sample_weights) {
    double stiffness = dr_stiffness(problem, sample, slopes[0]);
    rate = fmin(rate, run->steps->reach / (stiffness * squared_length(how, problem, row)));
  }
  bool moves = false;
  for (int k = 0; k < problem->outputs; k++) {
    moves |= slopes[k] != 0;
    slopes[k] *= -rate;
  }
  if (moves)
    dr_add_row(how, problem, row, slopes, problem->scale, problem->intercept_scale, run->weights);
}

DR_SPECIALISED void take_turn(dr_number_type type, bool sparse, bool shared,
                              const sparse_training *run, sparse_worker *worker) {
  dr_access how = {.type = type, .sparse = sparse, .shared = shared};
  const dr_sgd_problem *problem = run->problem;
  const dr_turn *turn = &worker->turn;
  for (int i = 0; sparse && i < turn->count; i++)
    __builtin_prefetch(problem->samples.starts + turn->samples[i]);
  for (int first = 0; first < turn->count; first += run->steps->batch) {
    int end = turn->count - first < run->steps->batch ? turn->count : first + run->steps->batch;
    for (int i = first; i < end; i++) {
      int coming = i + (sparse ? SPARSE_LOOKAHEAD : CODED_LOOKAHEAD);
      if (coming < turn->count)
        dr_prefetch_sample(problem, turn->samples[coming]);
      double *scores = worker->slopes + (int64_t)(i - first) * problem->outputs;
      dr_row row = dr_row_of(&problem->samples, turn->samples[i]);
      dr_score_row(how, problem, row, run->weights, scores);
      dr_scores_to_slopes(problem, (dr_scores){scores, 1, 1, turn->samples + i, NULL},
                          &worker->loss);
    }
    for (int i = first; i < end; i++)
      step(how, run, turn->samples[i], turn->rate,
           worker->slopes + (int64_t)(i - first) * problem->outputs);
  }
}

// The proximal step of the penalties, of length `due`, on features that are alike. The average
// takes the middle of each jump, around which the weight moves between sweeps.
DR_SPECIALISED void settle_alike(dr_access how, const sparse_training *run, int64_t first,
                                 int64_t end, double due, double share) {
  double *restrict weights = run->weights;
  double *restrict average = run->average;
  const dr_sgd_problem *problem = run->problem;
  double limit = due ? due * problem->l1 * dr_factor(problem->l1_factors, first) : 0;
  double shrink = due ? 1 / (1 + due * problem->l2 * dr_factor(problem->l2_factors, first)) : 1;
  int64_t outputs = problem->outputs;
  for (int64_t at = first * outputs; at < end * outputs; at++) {
    double before = dr_read(how, weights + at);
    double pull = before < limit ? before : limit;
    double after = (before - (pull > -limit ? pull : -limit)) * shrink;
    double mean = dr_read(how, average + at);
    dr_write(how, weights + at, after);
    dr_write(how, average + at, mean + share * ((before + after) / 2 - mean));
  }
}

static void settle(const sparse_training *run, const dr_turn *turn, int64_t first, int64_t end) {
  const double *scale = run->problem->scale;
  int64_t intercept = run->problem->samples.features;
  int64_t penalised = end < intercept ? end : intercept;
  double due = turn->rate * (double)run->steps->sweep;
  double share = dr_average_share(run->steps, turn->clock, run->steps->sweep);
  dr_access shared = {.shared = true};
  bool alike = !scale && !run->problem->l1_factors && !run->problem->l2_factors;
  if (alike && run->shared)
    settle_alike(shared, run, first, penalised, due, share);
  else if (alike)
    settle_alike((dr_access){.shared = false}, run, first, penalised, due, share);
  for (int64_t j = first; !alike && j < penalised; j++)
    settle_alike(shared, run, j, j + 1, due * dr_factor(scale, j) * dr_factor(scale, j), share);
  if (end > intercept)
    settle_alike(shared, run, intercept, intercept + 1, 0, share);
}

static void sweep(const sparse_training *run, const dr_turn *turn) {
  int64_t period = run->steps->sweep;
  int64_t rows = run->problem->samples.features + 1;
  int64_t phase = turn->clock % period;
  int64_t first = (int64_t)((__int128)phase * rows / period);
  int64_t end = (int64_t)((__int128)(phase + turn->count) * rows / period);
  settle(run, turn, first, end < rows ? end : rows);
  settle(run, turn, 0, end - rows);
}

static void train_task(void *context, int64_t number, int thread) {
  (void)thread;
  sparse_training *run = context;
  sparse_worker *worker = &run->workers[number];
  dr_number_type type = run->problem->samples.values.type;
  while (dr_deal(&run->dealer, (int)number, &worker->turn)) {
    if (!run->problem->samples.starts)
      DR_WITH_TYPE(type, take_turn, false, true, run, worker);
    else if (run->shared)
      DR_WITH_TYPE(type, take_turn, true, true, run, worker);
    else
      DR_WITH_TYPE(type, take_turn, true, false, run, worker);
    sweep(run, &worker->turn);
  }
}

static dr_status train_sparse(dr_job *job, const dr_sgd_problem *problem, const dr_steps *steps,
                              double *weights, double *average, double *loss) {
  dr_arena arena = {0};
  sparse_training run = {.problem = problem,
                         .steps = steps,
                         .weights = weights,
                         .average = average,
                         .shared = job->threads > 1,
                         .workers = DR_TAKE(&arena, sparse_worker, job->threads),
                         .dealer = dr_dealer_start(&arena, job, steps, problem->samples.count)};
  int64_t slopes = (int64_t)steps->batch * problem->outputs;
  for (int w = 0; !arena.failed && w < job->threads; w++)
    run.workers[w] = (sparse_worker){.turn = {.samples = DR_TAKE(&arena, int64_t, steps->turn)},
                                     .slopes = DR_TAKE(&arena, double, slopes)};
  if (!arena.failed) {
    dr_run_in_team(job, job->threads, train_task, &run);
    for (int w = 0; w < job->threads; w++)
      *loss += run.workers[w].loss.exact;
  }
  return dr_finish_call(job, &arena);
}

// One copy serves every kind of row.
static __attribute__((noinline)) void find_slopes(const dr_sgd_problem *problem, dr_scores scores,
                                                  dr_loss_sum *loss) {
  dr_scores_to_slopes(problem, scores, loss);
}

// A worker's slopes are outputs x PASS_BATCH, followed by room for one sample's.
DR_SPECIALISED void pass_batch(dr_access how, const sparse_pass *run, sparse_worker *worker,
                               int outputs, int64_t first, int count) {
  dr_sgd_problem own = *run->problem; // a copy, which no store below can change
  own.outputs = outputs;
  const dr_pass *pass = run->pass;
  double *slopes = worker->slopes, *single = slopes + (int64_t)outputs * PASS_BATCH;
  int64_t samples[PASS_BATCH];
  for (int i = 0; i < count; i++) {
    samples[i] = first + i;
    if (!how.sparse && samples[i] + PASS_BATCH < own.samples.count)
      dr_prefetch_sample(&own, samples[i] + PASS_BATCH);
    double *scores = pass->scores ? pass->scores + samples[i] * outputs : single;
    dr_score_row(how, &own, dr_row_of(&own.samples, samples[i]), run->weights, scores);
    for (int k = 0; k < outputs; k++)
      slopes[k * PASS_BATCH + i] = scores[k];
  }
  if (pass->scores)
    return;
  double *curvature = pass->curvature ? pass->curvature + first : NULL;
  find_slopes(run->problem, (dr_scores){slopes, PASS_BATCH, count, samples, curvature},
              &worker->loss);
  for (int i = 0; pass->gradient && i < count; i++) {
    for (int k = 0; k < outputs; k++)
      single[k] = slopes[k * PASS_BATCH + i];
    dr_add_row(how, &own, dr_row_of(&own.samples, samples[i]), single, NULL, 1, worker->gradient);
  }
}

DR_SPECIALISED void pass_rows(dr_number_type type, bool sparse, const sparse_pass *run,
                              sparse_worker *worker, int64_t first, int64_t end) {
  dr_access how = {.type = type, .sparse = sparse, .shared = false};
  for (; first < end; first += PASS_BATCH) {
    int count = end - first < PASS_BATCH ? (int)(end - first) : PASS_BATCH;
    if (run->problem->outputs == 1)
      pass_batch(how, run, worker, 1, first, count);
    else
      pass_batch(how, run, worker, run->problem->outputs, first, count);
  }
}

static void pass_chunk(void *context, int64_t chunk, int worker) {
  const sparse_pass *run = context;
  const dr_samples *samples = &run->problem->samples;
  int64_t first = chunk * PASS_CHUNK;
  int64_t end = samples->count - first < PASS_CHUNK ? samples->count : first + PASS_CHUNK;
  if (dr_job_cancelled(run->job))
    return;
  if (samples->starts)
    DR_WITH_TYPE(samples->values.type, pass_rows, true, run, &run->workers[worker], first, end);
  else
    DR_WITH_TYPE(samples->values.type, pass_rows, false, run, &run->workers[worker], first, end);
}

static dr_status pass_sparse(dr_job *job, const dr_sgd_problem *problem, const double *weights,
                             dr_pass *pass) {
  dr_arena arena = {0};
  sparse_pass run = {job, problem, weights, pass, DR_TAKE(&arena, sparse_worker, job->threads)};
  int64_t size = pass->gradient ? (problem->samples.features + 1) * problem->outputs : 0;
  for (int w = 0; !arena.failed && w < job->threads; w++)
    run.workers[w] = (sparse_worker){
        .slopes = DR_TAKE(&arena, double, (PASS_BATCH + 1) * (int64_t)problem->outputs),
        .gradient = w ? DR_TAKE_ZEROED(&arena, double, size) : pass->gradient};
  if (!arena.failed) {
    dr_run_in_team(job, (problem->samples.count + PASS_CHUNK - 1) / PASS_CHUNK, pass_chunk, &run);
    for (int w = 0; w < job->threads; w++) {
      dr_add_loss(&pass->loss, run.workers[w].loss);
      for (int64_t at = 0; w && at < size; at++)
        pass->gradient[at] += run.workers[w].gradient[at];
    }
  }
  return dr_finish_call(job, &arena);
}

const dr_sgd_kernels DR_PER_ISA(dr_sparse) = {.train = train_sparse, .pass = pass_sparse};
