// A weighted Gram matrix of any kind of rows. The dense slots of a batch are multiplied in register
// tiles; each other entry of a row is multiplied with those, and with the row's other entries.

enum { GRAM_BATCH = 64, GRAM_TILE_ROWS = 4, GRAM_TILE_VECTORS = 2 };
typedef double loose_vector __attribute__((vector_size(DR_VECTOR_BYTES), aligned(8), may_alias));

typedef struct {
  _Alignas(64) vector *rows; // GRAM_BATCH x width
  vector *weighted;          // the same, times their weights
  int count;
  int32_t *slots; // of the current row's other entries
  double *values;
  double *sums;
} gram_worker;

typedef struct {
  const dr_job *job;
  const dr_samples *samples;
  const dr_gram *gram;
  int64_t stride; // of the sums
  int64_t width;  // of the dense slots, in vectors
  vector *zeros;  // a row of zeros, less the origin
  bool in_order;  // the rows' dense values fill slots 1, 2, ...
  gram_worker *workers;
} gram_run;

static void multiply_batch(const gram_run *run, gram_worker *worker) {
  int64_t width = run->width;
  for (int64_t j = 0; j < width; j += GRAM_TILE_VECTORS)
    for (int64_t slot = j * LANES; slot < run->gram->dense_slots; slot += GRAM_TILE_ROWS) {
      vector tile[GRAM_TILE_ROWS][GRAM_TILE_VECTORS] = {0};
      for (int i = 0; i < worker->count; i++) {
        const double *factors = (const double *)(worker->weighted + i * width) + slot;
        UNROLLED for (int r = 0; r < GRAM_TILE_ROWS; r++) {
          UNROLLED for (int c = 0; c < GRAM_TILE_VECTORS; c++) tile[r][c] =
              multiply_add(broadcast(factors[r]), worker->rows[i * width + j + c], tile[r][c]);
        }
      }
      UNROLLED for (int r = 0; r < GRAM_TILE_ROWS; r++) {
        loose_vector *sums = (loose_vector *)(worker->sums + (slot + r) * run->stride) + j;
        UNROLLED for (int c = 0; c < GRAM_TILE_VECTORS; c++) sums[c] += tile[r][c];
      }
    }
  worker->count = 0;
}

DR_SPECIALISED int64_t place_entry(const gram_run *run, gram_worker *worker, double *dense,
                                   int64_t others, int64_t feature, double value) {
  int32_t slot = run->gram->slot_of[feature];
  if (slot >= run->gram->dense_slots) {
    worker->slots[others] = slot;
    worker->values[others] = value;
    return others + 1;
  }
  if (slot >= 0)
    dense[slot] += value;
  return others;
}

// Fill the dense slots, list the other entries, and return how many those are.
DR_SPECIALISED int64_t place_row(dr_number_type type, const gram_run *run, gram_worker *worker,
                                 dr_row row, double *restrict dense) {
  for (int64_t j = 0; j < run->width; j++)
    ((vector *)dense)[j] = run->zeros[j];
  int64_t others = 0;
  const double *restrict zeros = (const double *)run->zeros;
  for (int64_t j = 0; run->in_order && j < row.length; j++)
    dense[j + 1] = dr_number(type, row.values, j) + zeros[j + 1];
  for (int64_t at = 0; !run->in_order && at < row.length; at++)
    others = place_entry(run, worker, dense, others, row.columns ? row.columns[at] : at,
                         dr_number(type, row.values, at));
  for (int64_t at = 0; at < row.code_count; at++)
    if (row.codes[at] >= 0)
      others = place_entry(run, worker, dense, others, row.codes[at], 1);
  return others;
}

static inline void multiply_others(const gram_run *run, const gram_worker *worker,
                                   const vector *dense, int64_t others, double weight) {
  int64_t stride = run->stride, width = (run->gram->dense_slots + LANES - 1) / LANES;
  const int32_t *restrict slots = worker->slots;
  const double *restrict values = worker->values;
  double *sums = worker->sums;
  for (int64_t a = 0; a < others; a++) {
    int64_t slot = slots[a];
    double factor = weight * values[a];
    loose_vector *row = (loose_vector *)(sums + slot * stride);
    for (int64_t j = 0; j < width; j++)
      row[j] = multiply_add(broadcast(factor), dense[j], row[j]);
    sums[slot * stride + slot] += factor * values[a];
    for (int64_t b = 0; b < a; b++) {
      double product = factor * values[b];
      if (slots[b] < slot)
        sums[slot * stride + slots[b]] += product;
      else // a row may list its features in any order, and one of them twice
        sums[slots[b] * stride + slot] += slots[b] == slot ? 2 * product : product;
    }
  }
}

static void gram_part(void *context, int64_t part, int thread) {
  (void)thread;
  const gram_run *run = context;
  const dr_samples *samples = run->samples;
  gram_worker *worker = &run->workers[part];
  int64_t end = dr_part_start(samples->count, run->job->threads, part + 1);
  int64_t i = dr_part_start(samples->count, run->job->threads, part);
  for (; i < end && !dr_job_cancelled(run->job); i++) {
    double weight = run->gram->sample_weights[i];
    if (weight == 0)
      continue;
    vector *dense = worker->rows + worker->count * run->width;
    int64_t others = DR_WITH_TYPE(samples->values.type, place_row, run, worker,
                                  dr_row_of(samples, i), (double *)dense);
    multiply_others(run, worker, dense, others, weight);
    for (int64_t j = 0; j < run->width; j++)
      worker->weighted[worker->count * run->width + j] = dense[j] * weight;
    if (++worker->count == GRAM_BATCH)
      multiply_batch(run, worker);
  }
  multiply_batch(run, worker);
}

static void gather_gram_row(void *context, int64_t slot, int thread) {
  (void)thread;
  const gram_run *run = context;
  double *restrict sums = run->gram->sums + slot * run->stride;
  for (int w = 1; w < run->job->threads; w++)
    for (int64_t j = 0; j <= slot; j++)
      sums[j] += run->workers[w].sums[slot * run->stride + j];
}

static int64_t longest_row(const dr_samples *samples) {
  int64_t longest = samples->starts ? 0 : samples->dense_width + samples->code_width;
  for (int64_t i = 0; samples->starts && i < samples->count; i++) {
    int64_t length = dr_row_of(samples, i).length;
    longest = length > longest ? length : longest;
  }
  return longest;
}

static dr_status add_gram(dr_job *job, const dr_samples *samples, const dr_gram *gram) {
  dr_arena arena = {0};
  int64_t tile = GRAM_TILE_VECTORS * LANES, longest = longest_row(samples);
  gram_run run = {.job = job,
                  .samples = samples,
                  .gram = gram,
                  .stride = dr_gram_room(gram->side),
                  .width = (gram->dense_slots + tile - 1) / tile * GRAM_TILE_VECTORS,
                  .in_order = !samples->starts && samples->dense_width < gram->dense_slots,
                  .workers = DR_TAKE(&arena, gram_worker, job->threads)};
  for (int64_t j = 0; run.in_order && j < samples->dense_width; j++)
    run.in_order = gram->slot_of[j] == j + 1;
  run.zeros = DR_TAKE_ZEROED(&arena, vector, run.width);
  for (int w = 0; !arena.failed && w < job->threads; w++)
    run.workers[w] = (gram_worker){
        .rows = DR_TAKE(&arena, vector, GRAM_BATCH * run.width),
        .weighted = DR_TAKE(&arena, vector, GRAM_BATCH * run.width),
        .slots = DR_TAKE(&arena, int32_t, longest),
        .values = DR_TAKE(&arena, double, longest),
        .sums = w ? DR_TAKE_ZEROED(&arena, double, run.stride *run.stride) : gram->sums};
  if (!arena.failed) {
    for (int64_t slot = 0; slot < gram->dense_slots; slot++)
      ((double *)run.zeros)[slot] = slot ? -gram->origin[slot] : 1;
    dr_team *team = dr_team_start(job->threads);
    dr_team_run(team, job->threads, gram_part, &run);
    dr_team_run(team, job->threads > 1 ? gram->side : 0, gather_gram_row, &run);
    dr_team_stop(team);
  }
  return dr_finish_call(job, &arena);
}
