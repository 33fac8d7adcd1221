// A batch of dense rows in the preconditioner's coordinates: centred, scaled, followed by the
// intercept's constant feature, and padded with zeros to whole tiles. Weights there are one such
// row for each output.

typedef struct {
  const dr_sgd_problem *problem;
  int64_t width; // of a row, in vectors
  int64_t size;  // of the weights, in vectors
  real *centre;
  real *scale;
  real *l2; // each feature's penalties in these coordinates
  real *l1;
  int lookahead; // rows between a prefetch and its use
} layout;

typedef struct {
  vector *rows;
  dr_scores scores;
  combination terms;
} batch;

static layout layout_of(dr_arena *arena, const dr_sgd_problem *problem) {
  int64_t features = problem->samples.features;
  int64_t width = (features / (TILE * LANES) + 1) * TILE;
  bool short_rows = (size_t)features * dr_number_size(problem->samples.values.type) <= 256;
  layout shape = {.problem = problem,
                  .width = width,
                  .size = width * problem->outputs,
                  .centre = DR_TAKE(arena, real, features),
                  .scale = DR_TAKE(arena, real, features),
                  .l2 = DR_TAKE(arena, real, features),
                  .l1 = DR_TAKE(arena, real, features),
                  .lookahead = short_rows ? 16 : TILE};
  for (int64_t j = 0; !arena->failed && j < features; j++) {
    shape.centre[j] = (real)problem->centre[j];
    shape.scale[j] = (real)problem->scale[j];
  }
  for (int64_t j = 0; !arena->failed && (problem->l1 || problem->l2) && j < features; j++) {
    double scale = shape.scale[j];
    shape.l2[j] = (real)(problem->l2 * dr_factor(problem->l2_factors, j) * scale * scale);
    shape.l1[j] = (real)(problem->l1 * dr_factor(problem->l1_factors, j) * scale);
  }
  return shape;
}

// With no intercept to learn, the constant feature still carries the model's fixed offset.
static double constant_feature(const dr_sgd_problem *problem) {
  return problem->intercept_scale ? problem->intercept_scale : 1;
}

static void import_weights(const layout *shape, const double *weights, vector *inner) {
  int64_t features = shape->problem->samples.features;
  int outputs = shape->problem->outputs;
  memset(inner, 0, (size_t)shape->size * sizeof *inner);
  for (int k = 0; k < outputs; k++) {
    real *row = (real *)(inner + k * shape->width);
    double offset = weights[features * outputs + k];
    for (int64_t j = 0; j < features; j++) {
      row[j] = (real)(weights[j * outputs + k] / shape->scale[j]);
      offset += weights[j * outputs + k] * shape->centre[j];
    }
    row[features] = (real)(offset / constant_feature(shape->problem));
  }
}

static void export_weights(const layout *shape, const vector *inner, double *weights) {
  int64_t features = shape->problem->samples.features;
  int outputs = shape->problem->outputs;
  for (int k = 0; k < outputs; k++) {
    const real *row = (const real *)(inner + k * shape->width);
    double offset = row[features] * constant_feature(shape->problem);
    for (int64_t j = 0; j < features; j++) {
      weights[j * outputs + k] = (double)row[j] * shape->scale[j];
      offset -= weights[j * outputs + k] * shape->centre[j];
    }
    weights[features * outputs + k] = offset;
  }
}

static batch batch_for(dr_arena *arena, const layout *shape, int capacity) {
  int64_t room = (capacity + TILE - 1) / TILE * TILE;
  int outputs = shape->problem->outputs;
  batch made = {.rows = DR_TAKE_ZEROED(arena, vector, room * shape->width),
                .scores = {.values = DR_TAKE(arena, double, room *outputs), .stride = room},
                .terms = {.rows = DR_TAKE(arena, const vector *, room),
                          .factors = DR_TAKE(arena, real, room * outputs)}};
  for (int64_t i = 0; !arena->failed && i < room; i++) {
    real *row = (real *)(made.rows + i * shape->width);
    row[shape->problem->samples.features] = (real)constant_feature(shape->problem);
  }
  return made;
}

#if DR_X86_BITS == 512 && !defined(DR_PRECISE)
#define WIDEN_BYTES _mm512_cvtepu8_epi32
#elif DR_X86_BITS == 256 && defined(DR_PRECISE)
#define WIDEN_BYTES _mm_cvtepu8_epi32
#else
#define WIDEN_BYTES _mm256_cvtepu8_epi32
#endif

DR_SPECIALISED vector load_lanes(dr_number_type type, const void *values, int64_t first) {
#if DR_X86_BITS >= 256
  if (type == DR_NUMBERS_U8) { // left to itself, the compiler widens bytes lane by lane
    typedef int32_t integers __attribute__((vector_size(LANES * sizeof(int32_t))));
    const void *start = (const uint8_t *)values + first;
    __m128i bytes = LANES == 16  ? _mm_loadu_si128(start)
                    : LANES == 8 ? _mm_loadu_si64(start)
                                 : _mm_loadu_si32(start);
    return __builtin_convertvector((integers)WIDEN_BYTES(bytes), vector);
  }
#endif
  vector lanes = {0};
  UNROLLED for (int lane = 0; lane < LANES; lane++) lanes[lane] =
      (real)dr_number(type, values, first + lane);
  return lanes;
}

// It prefetches a `coming` row as it goes: a burst of prefetches would stall on their buffers.
DR_SPECIALISED void load_row(dr_number_type type, const layout *shape, dr_row source, vector *row,
                             const char *coming) {
  const vector *centre = (const vector *)shape->centre;
  const vector *scale = (const vector *)shape->scale;
  int64_t whole = source.length / LANES, bytes = LANES * (int64_t)dr_number_size(type);
  int64_t per_line = bytes < 64 ? 64 / bytes : 1, j = 0;
  for (; j + per_line <= whole; j += per_line) {
    for (int64_t byte = 0; byte < bytes; byte += 64)
      __builtin_prefetch(coming + j * bytes + byte);
    UNROLLED for (int64_t at = j; at < j + per_line; at++) row[at] =
        (load_lanes(type, source.values, at * LANES) - centre[at]) * scale[at];
  }
  __builtin_prefetch(coming + j * bytes);
  __builtin_prefetch(coming + source.length * (int64_t)dr_number_size(type) - 1);
  for (; j < whole; j++)
    row[j] = (load_lanes(type, source.values, j * LANES) - centre[j]) * scale[j];
  for (int lane = 0; lane < (int)((uint64_t)source.length % LANES); lane++) {
    j = whole * LANES + lane;
    ((real *)row)[j] =
        ((real)dr_number(type, source.values, j) - shape->centre[j]) * shape->scale[j];
  }
}

// Load and score the first `count` of the `known` samples; the rest are worth prefetching.
static void score_batch(const layout *shape, batch *work, const vector *weights,
                        const int64_t *samples, int count, int known) {
  const dr_sgd_problem *problem = shape->problem;
  for (int first = 0; first < count; first += TILE) {
    for (int i = first; i < first + TILE && i < count; i++) {
      int64_t coming = samples[i + shape->lookahead < known ? i + shape->lookahead : i];
      dr_prefetch_target(problem, coming);
      dr_row source = dr_row_of(&problem->samples, samples[i]);
      vector *row = work->rows + i * shape->width;
      DR_WITH_TYPE(problem->samples.values.type, load_row, shape, source, row,
                   dr_row_of(&problem->samples, coming).values);
    }
    score_rows(work->rows + first * shape->width, weights, shape->width, problem->outputs,
               work->scores.values + first, work->scores.stride);
  }
  work->scores.count = count;
  work->scores.samples = samples;
  work->terms.count = 0;
}

static inline double steepest_slope(const layout *shape, const batch *work, int sample) {
  double steepest = 0;
  for (int k = 0; k < shape->problem->outputs; k++) {
    double slope = fabs(work->scores.values[k * work->scores.stride + sample]);
    steepest = steepest > slope ? steepest : slope;
  }
  return steepest;
}

// Add a sample's gradient, times a factor, to the batch's terms.
static inline void include_sample(const layout *shape, batch *work, int sample, double factor) {
  int outputs = shape->problem->outputs;
  real *factors = work->terms.factors + (int64_t)work->terms.count * outputs;
  for (int k = 0; k < outputs; k++)
    factors[k] = (real)(factor * work->scores.values[k * work->scores.stride + sample]);
  work->terms.rows[work->terms.count++] = work->rows + sample * shape->width;
}
