// The two matrix products of a batch, in tiles that fit sixteen vector registers.
// Rows of samples and of weights are `width` vectors long, a multiple of TILE.

typedef real vector __attribute__((vector_size(DR_VECTOR_BYTES), may_alias));
enum { LANES = DR_VECTOR_BYTES / sizeof(real), TILE = 4, TILE_OUTPUTS = 3 };

#define UNROLLED _Pragma("GCC unroll 16")

DR_SPECIALISED vector multiply_add(vector a, vector b, vector c) {
#if DR_X86_BITS == 512
  return sizeof(real) == 4 ? (vector)_mm512_fmadd_ps((__m512)a, (__m512)b, (__m512)c)
                           : (vector)_mm512_fmadd_pd((__m512d)a, (__m512d)b, (__m512d)c);
#elif DR_X86_BITS == 256
  return sizeof(real) == 4 ? (vector)_mm256_fmadd_ps((__m256)a, (__m256)b, (__m256)c)
                           : (vector)_mm256_fmadd_pd((__m256d)a, (__m256d)b, (__m256d)c);
#else
  return a * b + c;
#endif
}

DR_SPECIALISED vector broadcast(real value) {
  return value - (vector){0};
}

DR_SPECIALISED real lane_sum(vector lanes) {
  typedef real narrow __attribute__((vector_size(16)));
  union {
    vector whole;
    narrow parts[DR_VECTOR_BYTES / 16];
  } split = {lanes};
  narrow sum = split.parts[0];
  UNROLLED for (int part = 1; part < DR_VECTOR_BYTES / 16; part++) sum += split.parts[part];
#ifdef DR_PRECISE
  return sum[0] + sum[1];
#else
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
#endif
}

// Four outputs go as two and two, since a tile of one leaves the multipliers half idle.
static inline int outputs_in_tile(int left) {
  return left == 4 ? 2 : left < TILE_OUTPUTS ? left : TILE_OUTPUTS;
}

// Some columns of TILE rows, and of the weights.
typedef struct {
  const vector *rows;
  int64_t width;
  int64_t columns;
  bool adds; // to the scores of earlier columns
} strip;

DR_SPECIALISED void score_tile(int outputs, strip part, const vector *weights, double *scores,
                               int64_t stride) {
  vector sums[TILE_OUTPUTS][TILE] = {0};
  for (int64_t j = 0; j < part.columns; j++) {
    UNROLLED for (int i = 0; i < TILE; i++) {
      vector x = part.rows[i * part.width + j];
      UNROLLED for (int k = 0; k < outputs; k++) sums[k][i] =
          multiply_add(x, weights[k * part.width + j], sums[k][i]);
    }
  }
  UNROLLED for (int k = 0; k < outputs; k++) {
    UNROLLED for (int i = 0; i < TILE; i++) scores[k * stride + i] =
        part.adds ? scores[k * stride + i] + lane_sum(sums[k][i]) : lane_sum(sums[k][i]);
  }
}

DR_SPECIALISED void score_strip(strip part, const vector *weights, int outputs, double *scores,
                                int64_t stride) {
  for (int k = 0, step; k < outputs; k += step) {
    step = outputs_in_tile(outputs - k);
    if (step == 3)
      score_tile(3, part, weights + k * part.width, scores + k * stride, stride);
    else if (step == 2)
      score_tile(2, part, weights + k * part.width, scores + k * stride, stride);
    else
      score_tile(1, part, weights + k * part.width, scores + k * stride, stride);
  }
}

// scores[k * stride + i] = rows[i] . weights[k], for TILE rows. Long rows go in strips, which stay
// in the first cache while the outputs' weights pass through it.
static void score_rows(const vector *rows, const vector *weights, int64_t width, int outputs,
                       double *scores, int64_t stride) {
  enum { STRIP_COLUMNS = 3200 / DR_VECTOR_BYTES };
  int64_t columns = outputs > TILE_OUTPUTS && width > STRIP_COLUMNS ? STRIP_COLUMNS : width;
  score_strip((strip){rows, width, columns, false}, weights, outputs, scores, stride);
  for (int64_t first = columns; first < width; first += columns) {
    strip part = {rows + first, width, width - first < columns ? width - first : columns, true};
    score_strip(part, weights + first, outputs, scores, stride);
  }
}

// Rows to add to each output's weights: rows[i] times factors[i * outputs + k].
typedef struct {
  const vector **rows;
  real *factors;
  int count;
} combination;

DR_SPECIALISED void add_tile(int outputs, const combination *terms, const real *factors,
                             int64_t stride, int64_t column, vector *weights, int64_t width) {
  vector sums[TILE_OUTPUTS][TILE];
  UNROLLED for (int k = 0; k < outputs; k++) {
    UNROLLED for (int j = 0; j < TILE; j++) sums[k][j] = weights[k * width + column + j];
  }
  for (int i = 0; i < terms->count; i++, factors += stride) {
    const vector *row = terms->rows[i] + column;
    UNROLLED for (int j = 0; j < TILE; j++) {
      vector x = row[j];
      UNROLLED for (int k = 0; k < outputs; k++) sums[k][j] =
          multiply_add(x, broadcast(factors[k]), sums[k][j]);
    }
  }
  UNROLLED for (int k = 0; k < outputs; k++) {
    UNROLLED for (int j = 0; j < TILE; j++) weights[k * width + column + j] = sums[k][j];
  }
}

static void add_rows(combination terms, vector *weights, int64_t width, int outputs) {
  for (int64_t column = 0; terms.count && column < width; column += TILE)
    for (int k = 0, step; k < outputs; k += step) {
      step = outputs_in_tile(outputs - k);
      if (step == 3)
        add_tile(3, &terms, terms.factors + k, outputs, column, weights + k * width, width);
      else if (step == 2)
        add_tile(2, &terms, terms.factors + k, outputs, column, weights + k * width, width);
      else
        add_tile(1, &terms, terms.factors + k, outputs, column, weights + k * width, width);
    }
}
