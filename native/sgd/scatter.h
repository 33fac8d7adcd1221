// One row against weights that other workers may be changing, entry by entry.
#ifndef DR_SGD_SCATTER_H
#define DR_SGD_SCATTER_H

#include "sgd/hogwild.h"
#include "sgd/rows.h"

// Constant where it is used, so that each combination compiles to a loop of its own.
typedef struct {
  dr_number_type type;
  bool sparse;
  bool shared;
} dr_access;

DR_SPECIALISED int64_t dr_column(dr_access how, dr_row row, int64_t entry) {
  return how.sparse ? row.columns[entry] : entry;
}

DR_SPECIALISED double dr_read(dr_access how, const double *place) {
  return how.shared ? dr_shared_read(place) : *place;
}

DR_SPECIALISED void dr_write(dr_access how, double *place, double value) {
  if (how.shared)
    dr_shared_write(place, value);
  else
    *place = value;
}

DR_SPECIALISED double dr_multiply_add(double a, double b, double c) {
#if DR_X86_BITS >= 256 || defined(__aarch64__)
  return __builtin_fma(a, b, c);
#else
  return a * b + c;
#endif
}

DR_SPECIALISED void dr_add(dr_access how, double *place, double factor, double value) {
  dr_write(how, place, dr_multiply_add(factor, value, dr_read(how, place)));
}

DR_SPECIALISED double dr_add_product(dr_access how, dr_row row, int64_t entry,
                                     const double *weights, double sum) {
  double weight = dr_read(how, weights + dr_column(how, row, entry));
  return dr_multiply_add(dr_number(how.type, row.values, entry), weight, sum);
}

DR_SPECIALISED void dr_score_row(dr_access how, const dr_sgd_problem *problem, dr_row row,
                                 const double *weights, double *restrict scores) {
  int64_t outputs = problem->outputs;
  for (int k = 0; k < outputs; k++)
    scores[k] = dr_read(how, weights + problem->samples.features * outputs + k);
  int64_t entry = 0;
  if (outputs == 1) {
    double sums[4] = {0};
    for (; entry + 4 <= row.length; entry += 4) {
      _Pragma("GCC unroll 4") for (int part = 0; part < 4; part++) sums[part] =
          dr_add_product(how, row, entry + part, weights, sums[part]);
    }
    for (; entry < row.length; entry++)
      sums[0] = dr_add_product(how, row, entry, weights, sums[0]);
    scores[0] += (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }
  for (; entry < row.length; entry++) {
    double value = dr_number(how.type, row.values, entry);
    const double *feature = weights + dr_column(how, row, entry) * outputs;
    for (int k = 0; k < outputs; k++)
      scores[k] += value * dr_read(how, feature + k);
  }
  for (int k = 0; !how.sparse && k < outputs; k++) {
    double sum = 0;
    for (int64_t at = 0; at < row.code_count; at++)
      if (row.codes[at] >= 0)
        sum += dr_read(how, weights + row.codes[at] * outputs + k);
    scores[k] += sum;
  }
}

// weights[j][k] += factors[k] * row[j] * scale[j]^2, and likewise for the intercept.
DR_SPECIALISED void dr_add_row(dr_access how, const dr_sgd_problem *problem, dr_row row,
                               const double *restrict factors, const double *scale,
                               double intercept_scale, double *weights) {
  int64_t outputs = problem->outputs;
  double *intercept = weights + problem->samples.features * outputs;
  for (int k = 0; intercept_scale && k < outputs; k++)
    dr_add(how, intercept + k, factors[k], intercept_scale * intercept_scale);
  for (int k = 0; !how.sparse && k < outputs; k++)
    for (int64_t at = 0; at < row.code_count; at++) {
      int64_t j = row.codes[at];
      if (j >= 0)
        dr_add(how, weights + j * outputs + k, factors[k], scale ? scale[j] * scale[j] : 1);
    }
  if (outputs == 1 && !scale) {
    double factor = factors[0];
    _Pragma("GCC unroll 4") for (int64_t entry = 0; entry < row.length; entry++) dr_add(
        how, weights + dr_column(how, row, entry), factor, dr_number(how.type, row.values, entry));
    return;
  }
  for (int64_t entry = 0; entry < row.length; entry++) {
    int64_t j = dr_column(how, row, entry);
    double value = dr_number(how.type, row.values, entry) * (scale ? scale[j] * scale[j] : 1);
    for (int k = 0; k < outputs; k++)
      dr_add(how, weights + j * outputs + k, factors[k], value);
  }
}

#endif
