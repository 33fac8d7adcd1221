// One pass over dense rows: their scores, or the loss and its gradient.

// A worker's gradient is summed in `real` over one chunk, and in double across chunks.
enum { PASS_BATCH = 32, PASS_CHUNK = 1024 };

typedef struct {
  _Alignas(64) batch work;
  vector *chunk_gradient;
  double *gradient;
  dr_loss_sum loss;
} pass_worker;

typedef struct {
  dr_job *job;
  layout shape;
  vector *weights;
  dr_pass *pass;
  pass_worker *workers;
} dense_pass;

static void record_batch(const dense_pass *run, pass_worker *worker, int64_t first) {
  const dr_sgd_problem *problem = run->shape.problem;
  const dr_pass *pass = run->pass;
  batch *work = &worker->work;
  dr_scores scores = work->scores;
  if (pass->scores) {
    for (int i = 0; i < scores.count; i++)
      for (int k = 0; k < problem->outputs; k++)
        pass->scores[(first + i) * problem->outputs + k] = scores.values[k * scores.stride + i];
    return;
  }
  scores.curvature = pass->curvature ? pass->curvature + first : NULL;
  dr_scores_to_slopes(problem, scores, &worker->loss);
  if (!pass->gradient)
    return;
  for (int i = 0; i < scores.count; i++)
    if (steepest_slope(&run->shape, work, i) != 0)
      include_sample(&run->shape, work, i, 1);
  add_rows(work->terms, worker->chunk_gradient, run->shape.width, problem->outputs);
}

static void pass_chunk(void *context, int64_t chunk, int worker_number) {
  const dense_pass *run = context;
  pass_worker *worker = &run->workers[worker_number];
  if (dr_job_cancelled(run->job))
    return;
  int64_t start = chunk * PASS_CHUNK;
  int64_t left = run->shape.problem->samples.count - start;
  int count = left < PASS_CHUNK ? (int)left : PASS_CHUNK;
  int64_t samples[PASS_CHUNK];
  for (int i = 0; i < count; i++)
    samples[i] = start + i;
  for (int i = 0; i < count; i += PASS_BATCH) {
    int size = count - i < PASS_BATCH ? count - i : PASS_BATCH;
    score_batch(&run->shape, &worker->work, run->weights, samples + i, size, count - i);
    record_batch(run, worker, start + i);
  }
  real *partial = (real *)worker->chunk_gradient;
  for (int64_t j = 0; run->pass->gradient && j < run->shape.size * LANES; j++) {
    worker->gradient[j] += partial[j];
    partial[j] = 0;
  }
}

static void add_outer_gradient(const layout *shape, const double *inner, double *gradient) {
  int64_t features = shape->problem->samples.features;
  int outputs = shape->problem->outputs;
  for (int k = 0; k < outputs; k++, inner += shape->width * LANES) {
    double slope_sum = inner[features] / (real)constant_feature(shape->problem);
    for (int64_t j = 0; j < features; j++)
      gradient[j * outputs + k] += inner[j] / shape->scale[j] + slope_sum * shape->centre[j];
    gradient[features * outputs + k] += slope_sum;
  }
}

static dr_status pass_dense(dr_job *job, const dr_sgd_problem *problem, const double *weights,
                            dr_pass *pass) {
  dr_arena arena = {0};
  dense_pass run = {.job = job, .shape = layout_of(&arena, problem), .pass = pass};
  int64_t gradient_size = pass->gradient ? run.shape.size : 0;
  run.weights = DR_TAKE(&arena, vector, run.shape.size);
  run.workers = DR_TAKE(&arena, pass_worker, job->threads);
  for (int w = 0; !arena.failed && w < job->threads; w++)
    run.workers[w] =
        (pass_worker){.work = batch_for(&arena, &run.shape, PASS_BATCH),
                      .chunk_gradient = DR_TAKE_ZEROED(&arena, vector, gradient_size),
                      .gradient = DR_TAKE_ZEROED(&arena, double, gradient_size *LANES)};
  if (!arena.failed) {
    import_weights(&run.shape, weights, run.weights);
    dr_run_in_team(job, (problem->samples.count + PASS_CHUNK - 1) / PASS_CHUNK, pass_chunk, &run);
    for (int w = 0; w < job->threads; w++) {
      dr_add_loss(&pass->loss, run.workers[w].loss);
      if (pass->gradient)
        add_outer_gradient(&run.shape, run.workers[w].gradient, pass->gradient);
    }
  }
  return dr_finish_call(job, &arena);
}
