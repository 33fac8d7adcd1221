// Add one row, dense or sparse, to sums over the features.

DR_SPECIALISED void add_moment(double value, double weight, double *sum, double *squares,
                               double *largest, double *nonzeros) {
  *sum += weight * value;
  *squares += weight * value * value;
  *largest = *largest > fabs(value) ? *largest : fabs(value);
  *nonzeros += value != 0 ? 1.0 : 0.0;
}

DR_SPECIALISED void add_moments(dr_number_type type, dr_row row, double weight,
                                const double *restrict origin, double *restrict sum,
                                double *restrict squares, double *restrict largest,
                                double *restrict nonzeros) {
  for (int64_t at = 0; at < row.code_count; at++) {
    int32_t j = row.codes[at];
    if (j >= 0)
      add_moment(1, weight, sum + j, squares + j, largest + j, nonzeros + j);
  }
  if (!row.columns) {
    for (int64_t j = 0; j < row.length; j++)
      add_moment(dr_number(type, row.values, j) - origin[j], weight, sum + j, squares + j,
                 largest + j, nonzeros + j);
    return;
  }
  for (int64_t entry = 0; entry < row.length; entry++) {
    int32_t j = row.columns[entry];
    add_moment(dr_number(type, row.values, entry) - (origin ? origin[j] : 0), weight, sum + j,
               squares + j, largest + j, nonzeros + j);
  }
}

static void tally_moments(const dr_samples *samples, int64_t sample, const dr_moments *moments) {
  double weight = dr_factor(moments->sample_weights, sample);
  if (weight == 0)
    return;
  double *sums = moments->sums;
  int64_t features = samples->features;
  DR_WITH_TYPE(samples->values.type, add_moments, dr_row_of(samples, sample), weight,
               moments->origin, sums, sums + features, sums + 2 * features, sums + 3 * features);
}

DR_SPECIALISED double add_row(dr_number_type type, dr_row row, double *sum) {
  typedef double unaligned __attribute__((vector_size(DR_VECTOR_BYTES), aligned(8), may_alias));
  vector squares = {0};
  int64_t entry = 0;
  for (; !row.columns && entry + LANES <= row.length; entry += LANES) {
    vector values = load_lanes(type, row.values, entry);
    *(unaligned *)(sum + entry) += values;
    squares += values * values;
  }
  double length = lane_sum(squares);
  for (; entry < row.length; entry++) {
    double value = dr_number(type, row.values, entry);
    sum[row.columns ? row.columns[entry] : entry] += value;
    length += value * value;
  }
  for (int64_t at = 0; at < row.code_count; at++)
    if (row.codes[at] >= 0) {
      sum[row.codes[at]] += 1;
      length += 1;
    }
  return length;
}

static double tally_sum(const dr_samples *samples, int64_t sample, double *sum) {
  return DR_WITH_TYPE(samples->values.type, add_row, dr_row_of(samples, sample), sum);
}

const dr_tally_kernels DR_PER_ISA(dr_tally) = {
    .moments = tally_moments, .sum = tally_sum, .gram = add_gram};
