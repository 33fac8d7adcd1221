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

DR_SPECIALISED void dr_add(dr_access how, double *place, double change) {
  if (how.shared)
    dr_shared_write(place, dr_shared_read(place) + change);
  else
    *place += change;
}

DR_SPECIALISED double dr_product(dr_access how, dr_row row, int64_t entry, const double *weights) {
  return dr_number(how.type, row.values, entry) *
         dr_read(how, weights + dr_column(how, row, entry));
}

DR_SPECIALISED void dr_score_row(dr_access how, const dr_problem *problem, dr_row row,
                                 const double *weights, double *restrict scores) {
  int64_t outputs = problem->outputs;
  for (int k = 0; k < outputs; k++)
    scores[k] = dr_read(how, weights + problem->samples.features * outputs + k);
  int64_t entry = 0;
  if (outputs == 1) {
    double sum = 0;
    for (; entry + 4 <= row.length; entry += 4)
      sum += (dr_product(how, row, entry, weights) + dr_product(how, row, entry + 1, weights)) +
             (dr_product(how, row, entry + 2, weights) + dr_product(how, row, entry + 3, weights));
    for (; entry < row.length; entry++)
      sum += dr_product(how, row, entry, weights);
    scores[0] += sum;
  }
  for (; entry < row.length; entry++) {
    double value = dr_number(how.type, row.values, entry);
    const double *feature = weights + dr_column(how, row, entry) * outputs;
    for (int k = 0; k < outputs; k++)
      scores[k] += value * dr_read(how, feature + k);
  }
}

// weights[j][k] += factors[k] * row[j] * scale[j]^2, and likewise for the intercept.
DR_SPECIALISED void dr_add_row(dr_access how, const dr_problem *problem, dr_row row,
                               const double *restrict factors, const double *scale,
                               double intercept_scale, double *weights) {
  int64_t outputs = problem->outputs;
  double *intercept = weights + problem->samples.features * outputs;
  for (int k = 0; intercept_scale && k < outputs; k++)
    dr_add(how, intercept + k, factors[k] * intercept_scale * intercept_scale);
  if (outputs == 1 && !scale) {
    double factor = factors[0];
    _Pragma("GCC unroll 4") for (int64_t entry = 0; entry < row.length; entry++) dr_add(
        how, weights + dr_column(how, row, entry), factor * dr_number(how.type, row.values, entry));
    return;
  }
  for (int64_t entry = 0; entry < row.length; entry++) {
    int64_t j = dr_column(how, row, entry);
    double value = dr_number(how.type, row.values, entry) * (scale ? scale[j] * scale[j] : 1);
    for (int k = 0; k < outputs; k++)
      dr_add(how, weights + j * outputs + k, factors[k] * value);
  }
}

#endif
