// Sparse rows. Training is Hogwild proper: every update goes straight to the shared weights and
// touches only the row's own features. The penalty and the average are lazy: a sweep that keeps
// pace with the samples visits each weight once in `sweep` of them, and settles all that is due.
#include "runtime/job.h"
#include "sgd/kernels.h"
#include "sgd/loss.h"
#include "sgd/scatter.h"

enum { PASS_CHUNK = 512, LOOKAHEAD = 2 };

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

static void find_slopes(const dr_sgd_problem *problem, int64_t sample, double *scores,
                        dr_loss_sum *loss) {
  double target = dr_target_of(problem, sample);
  dr_scores_to_slopes(
      problem, (dr_scores){scores, 1, 1, &target, dr_multipliers_from(problem, sample)}, loss);
}

DR_SPECIALISED double squared_length(dr_access how, const dr_sgd_problem *problem, dr_row row) {
  double sum = problem->intercept_scale * problem->intercept_scale;
  for (int64_t entry = 0; entry < row.length; entry++) {
    double value = dr_number(how.type, row.values, entry);
    value *= problem->scale ? problem->scale[row.columns[entry]] : 1;
    sum += value * value;
  }
  return sum;
}

DR_SPECIALISED void step(dr_access how, const sparse_training *run, int64_t sample, double rate,
                         double *slopes) {
  const dr_sgd_problem *problem = run->problem;
  dr_row row = dr_row_of(&problem->samples, sample);
  if (problem->loss == DR_LOSS_SQUARED) // the other losses have bounded slopes
    rate = fmin(rate, run->steps->reach / squared_length(how, problem, row));
  bool moves = false;
  for (int k = 0; k < problem->outputs; k++) {
    moves |= slopes[k] != 0;
    slopes[k] *= -rate;
  }
  if (moves)
    dr_add_row(how, problem, row, slopes, problem->scale, problem->intercept_scale, run->weights);
}

DR_SPECIALISED void take_turn(dr_number_type type, bool shared, const sparse_training *run,
                              sparse_worker *worker) {
  dr_access how = {.type = type, .sparse = true, .shared = shared};
  const dr_sgd_problem *problem = run->problem;
  const dr_turn *turn = &worker->turn;
  for (int i = 0; i < turn->count; i++)
    __builtin_prefetch(problem->samples.starts + turn->samples[i]);
  for (int first = 0; first < turn->count; first += run->steps->batch) {
    int end = turn->count - first < run->steps->batch ? turn->count : first + run->steps->batch;
    for (int i = first; i < end; i++) {
      if (i + LOOKAHEAD < turn->count)
        dr_prefetch_sample(problem, turn->samples[i + LOOKAHEAD]);
      double *scores = worker->slopes + (int64_t)(i - first) * problem->outputs;
      dr_row row = dr_row_of(&problem->samples, turn->samples[i]);
      dr_score_row(how, problem, row, run->weights, scores);
      find_slopes(problem, turn->samples[i], scores, &worker->loss);
    }
    for (int i = first; i < end; i++)
      step(how, run, turn->samples[i], turn->rate,
           worker->slopes + (int64_t)(i - first) * problem->outputs);
  }
}

// The proximal step of the penalties, of length `due`, on the weights of some features. The average
// takes the middle of each jump, around which the weight moves between sweeps.
DR_SPECIALISED void settle_alike(dr_access how, const sparse_training *run, int64_t first,
                                 int64_t end, double due, double share) {
  double *restrict weights = run->weights;
  double *restrict average = run->average;
  double limit = due * run->problem->l1;
  double shrink = 1 / (1 + due * run->problem->l2);
  int64_t outputs = run->problem->outputs;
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
  if (!scale && run->shared)
    settle_alike(shared, run, first, penalised, due, share);
  else if (!scale)
    settle_alike((dr_access){.shared = false}, run, first, penalised, due, share);
  for (int64_t j = first; scale && j < penalised; j++)
    settle_alike(shared, run, j, j + 1, due * scale[j] * scale[j], share);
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
    if (run->shared)
      DR_WITH_TYPE(type, take_turn, true, run, worker);
    else
      DR_WITH_TYPE(type, take_turn, false, run, worker);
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

DR_SPECIALISED void pass_rows(dr_number_type type, const sparse_pass *run, sparse_worker *worker,
                              int64_t first, int64_t end) {
  dr_access how = {.type = type, .sparse = true, .shared = false};
  const dr_sgd_problem *problem = run->problem;
  const dr_pass *pass = run->pass;
  for (int64_t i = first; i < end; i++) {
    dr_row row = dr_row_of(&problem->samples, i);
    double *scores = pass->scores ? pass->scores + i * problem->outputs : worker->slopes;
    dr_score_row(how, problem, row, run->weights, scores);
    if (pass->scores)
      continue;
    find_slopes(problem, i, scores, &worker->loss);
    if (pass->curvature)
      pass->curvature[i] = dr_curvature(problem, scores, 1);
    if (pass->gradient)
      dr_add_row(how, problem, row, scores, NULL, 1, worker->gradient);
  }
}

static void pass_chunk(void *context, int64_t chunk, int worker) {
  const sparse_pass *run = context;
  const dr_samples *samples = &run->problem->samples;
  int64_t first = chunk * PASS_CHUNK;
  int64_t end = samples->count - first < PASS_CHUNK ? samples->count : first + PASS_CHUNK;
  if (!dr_job_cancelled(run->job))
    DR_WITH_TYPE(samples->values.type, pass_rows, run, &run->workers[worker], first, end);
}

static dr_status pass_sparse(dr_job *job, const dr_sgd_problem *problem, const double *weights,
                             dr_pass *pass) {
  dr_arena arena = {0};
  sparse_pass run = {job, problem, weights, pass, DR_TAKE(&arena, sparse_worker, job->threads)};
  int64_t size = pass->gradient ? (problem->samples.features + 1) * problem->outputs : 0;
  for (int w = 0; !arena.failed && w < job->threads; w++)
    run.workers[w] =
        (sparse_worker){.slopes = DR_TAKE(&arena, double, problem->outputs),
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
