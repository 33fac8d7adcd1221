// Hogwild for dense rows, where every update touches every weight. A worker takes a turn of small
// batches on a private copy, then adds its change to the shared weights without a lock (HogBatch:
// Sallinen, Satish, Smelyanskiy, Sury and Re, 2016).

// The widest piece of the weights that is atomic on every processor.
typedef real word __attribute__((vector_size(8), may_alias));
typedef uint64_t word_bits __attribute__((may_alias));
enum { WORDS_PER_VECTOR = DR_VECTOR_BYTES / sizeof(word) };

// With several outputs, a sample whose slopes are all below this is used only by lot, at a weight
// that keeps the gradient unbiased. That spares most updates once the model is fair.
#define THINNING_SLOPE 0.125
// Among many outputs most slopes of every sample are small, so each slope draws its own lot.
#define OUTPUT_THINNING_SLOPE 0.0625
enum { MANY_OUTPUTS = 32 };

typedef struct {
  _Alignas(64) batch work;
  dr_turn turn;
  vector *weights;
  vector *origin; // the shared weights as this worker last saw them
  double *lots;   // batch + outputs
  double *rates;  // of the batch's samples
  int *drawn;     // the samples that won their lots
  int64_t merges_seen;
  uint64_t random;
  dr_loss_sum loss;
} train_worker;

typedef struct {
  layout shape;
  const dr_steps *steps;
  int worker_count;
  vector *shared;
  vector *average;
  train_worker *workers;
  _Alignas(64) dr_dealer dealer;
  int64_t merges;
} dense_training;

static inline word read_word(const vector *weights, int64_t index) {
  return (word)__atomic_load_n((const word_bits *)weights + index, __ATOMIC_RELAXED);
}

static inline void write_word(vector *weights, int64_t index, word value) {
  __atomic_store_n((word_bits *)weights + index, (uint64_t)value, __ATOMIC_RELAXED);
}

static real squared_length(const vector *row, int64_t width) {
  vector sums[TILE] = {0};
  for (int64_t j = 0; j < width; j += TILE) {
    UNROLLED for (int part = 0; part < TILE; part++) sums[part] =
        multiply_add(row[j + part], row[j + part], sums[part]);
  }
  return lane_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static double draw_lot(train_worker *worker, double bound) {
  return (double)(dr_random(&worker->random) >> 11) * (0x1p-53 * bound);
}

static double rate_of(const dense_training *run, const train_worker *worker, int sample) {
  int64_t width = run->shape.width;
  const dr_scores *slopes = &worker->work.scores;
  double stiffness =
      dr_stiffness(run->shape.problem, slopes->samples[sample], slopes->values[sample]);
  double length = squared_length(worker->work.rows + sample * width, width);
  double longest = run->steps->reach / (stiffness * length);
  return longest < worker->turn.rate ? longest : worker->turn.rate;
}

// Turn the batch's slopes into a step of all outputs together.
static void step_by_sample(const dense_training *run, train_worker *worker) {
  const layout *shape = &run->shape;
  batch *work = &worker->work;
  for (int i = 0; i < work->scores.count; i++) {
    double weight = 1;
    double slope = steepest_slope(shape, work, i);
    if (slope == 0)
      continue;
    if (shape->problem->outputs > 1 && slope < THINNING_SLOPE) {
      if (draw_lot(worker, THINNING_SLOPE) >= slope)
        continue;
      weight = THINNING_SLOPE / slope;
    }
    include_sample(shape, work, i, -weight * rate_of(run, worker, i));
  }
  add_rows(work->terms, worker->weights, shape->width, shape->problem->outputs);
}

static void step_by_output(const dense_training *run, train_worker *worker) {
  const batch *work = &worker->work;
  int64_t width = run->shape.width;
  int count = work->scores.count, outputs = run->shape.problem->outputs;
  for (int i = 0; i < count; i++)
    worker->rates[i] = rate_of(run, worker, i);
  for (int at = 0; at < count + outputs; at++)
    worker->lots[at] = draw_lot(worker, OUTPUT_THINNING_SLOPE);
  for (int k = 0; k < outputs; k++) {
    const double *slopes = work->scores.values + k * work->scores.stride, *lots = worker->lots + k;
    combination terms = {work->terms.rows, work->terms.factors, 0};
    for (int i = 0; i < count; i++) { // without a branch, which no processor could predict
      worker->drawn[terms.count] = i;
      terms.count += !(fabs(slopes[i]) <= lots[i]);
    }
    for (int term = 0; term < terms.count; term++) {
      int i = worker->drawn[term];
      double size =
          OUTPUT_THINNING_SLOPE > fabs(slopes[i]) ? OUTPUT_THINNING_SLOPE : fabs(slopes[i]);
      terms.rows[term] = work->rows + i * width;
      terms.factors[term] = (real)(-worker->rates[i] * copysign(size, slopes[i]));
    }
    add_rows(terms, worker->weights + k * width, width, 1);
  }
}

// The proximal step of both penalties, which is stable at any strength.
static void penalise(const layout *shape, vector *weights, real step) {
  const dr_sgd_problem *problem = shape->problem;
  const real *restrict l1 = shape->l1, *restrict l2 = shape->l2;
  int64_t features = problem->samples.features;
  for (int k = 0; k < problem->outputs; k++) {
    real *restrict row = (real *)(weights + k * shape->width);
    for (int64_t j = 0; j < features; j++) {
      real limit = step * l1[j];
      real pull = row[j] < limit ? row[j] : limit;
      pull = pull > -limit ? pull : -limit;
      row[j] = (row[j] - pull) / (1 + step * l2[j]);
    }
  }
}

static void take_turn(const dense_training *run, train_worker *worker) {
  const layout *shape = &run->shape;
  const dr_sgd_problem *problem = shape->problem;
  const dr_turn *turn = &worker->turn;
  for (int i = 0; i < shape->lookahead && i < turn->count; i++)
    dr_prefetch_sample(problem, turn->samples[i]);
  for (int first = 0; first < turn->count; first += run->steps->batch) {
    int left = turn->count - first;
    int count = left < run->steps->batch ? left : run->steps->batch;
    score_batch(shape, &worker->work, worker->weights, turn->samples + first, count, left);
    dr_scores_to_slopes(problem, worker->work.scores, &worker->loss);
    if (problem->outputs < MANY_OUTPUTS)
      step_by_sample(run, worker);
    else
      step_by_output(run, worker);
    for (int k = 0; !problem->intercept_scale && k < problem->outputs; k++)
      ((real *)(worker->weights + k * shape->width))[problem->samples.features] = 0;
    if (problem->l1 || problem->l2)
      penalise(shape, worker->weights, (real)(turn->rate * count));
  }
}

// Workers that overlap in time all correct the same error, and their summed changes overshoot.
// With s merges by others in between, the sum is stable while each removes under 1.5 / (s + 1).
static real merge_share(dense_training *run, train_worker *worker) {
  int64_t merges = __atomic_add_fetch(&run->merges, 1, __ATOMIC_RELAXED);
  double overlap = (double)(merges - worker->merges_seen) * run->steps->stiffness;
  worker->merges_seen = merges;
  return overlap > 1.5 ? (real)(1.5 / overlap) : 1;
}

static void merge(dense_training *run, train_worker *worker) {
  real share = merge_share(run, worker);
  vector *shared = run->shared;
  word *own = (word *)worker->weights;
  word *origin = (word *)worker->origin;
  int64_t words = run->shape.size * WORDS_PER_VECTOR;
  _Pragma("GCC unroll 4") for (int64_t j = 0; j < words; j++) {
    word merged = read_word(shared, j) + share * (own[j] - origin[j]);
    write_word(shared, j, merged);
    own[j] = merged;
  }
  memcpy(origin, own, (size_t)words * sizeof *own);
}

// One turn in every few moves the average: neighbouring iterates differ little.
static void move_average(dense_training *run, const train_worker *worker) {
  int64_t span = run->steps->sweep;
  if (worker->turn.clock / span == (worker->turn.clock + worker->turn.count) / span)
    return;
  real share = (real)dr_average_share(run->steps, worker->turn.clock, span);
  vector *average = run->average;
  const word *own = (const word *)worker->weights;
  int64_t words = run->shape.size * WORDS_PER_VECTOR;
  _Pragma("GCC unroll 4") for (int64_t j = 0; j < words; j++) {
    word old = read_word(average, j);
    write_word(average, j, old + share * (own[j] - old));
  }
}

static void train_task(void *context, int64_t number, int thread) {
  (void)thread;
  dense_training *run = context;
  train_worker *worker = &run->workers[number];
  bool alone = run->worker_count == 1;
  if (!alone) {
    worker->merges_seen = __atomic_load_n(&run->merges, __ATOMIC_RELAXED);
    for (int64_t j = 0; j < run->shape.size * WORDS_PER_VECTOR; j++)
      ((word *)worker->origin)[j] = ((word *)worker->weights)[j] = read_word(run->shared, j);
  }
  while (dr_deal(&run->dealer, (int)number, &worker->turn)) {
    worker->random = dr_subkey(~run->steps->split.seed, (uint64_t)worker->turn.clock);
    take_turn(run, worker);
    if (!alone)
      merge(run, worker);
    move_average(run, worker);
  }
}

static dr_status train_dense(dr_job *job, const dr_sgd_problem *problem, const dr_steps *steps,
                             double *weights, double *average, double *loss) {
  dr_arena arena = {0};
  dense_training run = {.shape = layout_of(&arena, problem),
                        .steps = steps,
                        .worker_count = job->threads,
                        .dealer = dr_dealer_start(&arena, job, steps, problem->samples.count)};
  bool alone = job->threads == 1;
  run.shared = DR_TAKE(&arena, vector, run.shape.size);
  run.average = DR_TAKE(&arena, vector, run.shape.size);
  run.workers = DR_TAKE(&arena, train_worker, job->threads);
  for (int w = 0; !arena.failed && w < job->threads; w++)
    run.workers[w] =
        (train_worker){.work = batch_for(&arena, &run.shape, steps->batch),
                       .turn = {.samples = DR_TAKE(&arena, int64_t, steps->turn)},
                       .lots = DR_TAKE(&arena, double, steps->batch + problem->outputs),
                       .rates = DR_TAKE(&arena, double, steps->batch),
                       .drawn = DR_TAKE(&arena, int, steps->batch),
                       .weights = alone ? run.shared : DR_TAKE(&arena, vector, run.shape.size),
                       .origin = alone ? NULL : DR_TAKE(&arena, vector, run.shape.size)};
  if (!arena.failed) {
    import_weights(&run.shape, weights, run.shared);
    import_weights(&run.shape, average, run.average);
    dr_run_in_team(job, job->threads, train_task, &run);
    export_weights(&run.shape, run.shared, weights);
    export_weights(&run.shape, run.average, average);
    for (int w = 0; w < job->threads; w++)
      *loss += run.workers[w].loss.exact;
  }
  return dr_finish_call(job, &arena);
}
