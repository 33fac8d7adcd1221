// The losses, for a batch of samples at once so that the loops vectorise across samples.
#ifndef DR_SGD_LOSS_H
#define DR_SGD_LOSS_H

#include "sgd/rows.h"
#include <math.h>
#include <string.h>

// Output k of sample i is values[k * stride + i]: first its score, then the loss's slope in it.
typedef struct {
  double *values;
  int64_t stride;
  int count;
  const double *targets;
  const double *multipliers; // the problem's, from the first of these samples on
} dr_scores;

enum { DR_LOSS_BLOCK = 32 };

// Smaller exponentials change no sum, and would lead to slow subnormal numbers.
#define DR_LEAST_EXPONENT (-50.0)

// exp(x) for DR_LEAST_EXPONENT <= x <= 0, within 1e-12, as 2^k exp(r) with a Taylor series for r.
DR_SPECIALISED double dr_exp(double x) {
  const double rounder = 0x1.8p52 + 1023; // leaves k's biased exponent in the low bits
  double shifted = x * M_LOG2E + rounder;
  double r = x - (shifted - rounder) * M_LN2;
  double r2 = r * r;
  double r4 = r2 * r2;
  double low = (1 + r) + r2 * (1. / 2 + r * (1. / 6));
  double middle = (1. / 24 + r * (1. / 120)) + r2 * (1. / 720 + r * (1. / 5040));
  double high = (1. / 40320 + r * (1. / 362880)) + r2 * (1. / 3628800);
  uint64_t bits;
  memcpy(&bits, &shifted, sizeof bits);
  bits <<= 52;
  double power;
  memcpy(&power, &bits, sizeof power);
  return power * (low + r4 * (middle + r4 * high));
}

static inline const double *dr_multipliers_from(const dr_sgd_problem *problem, int64_t sample) {
  return problem->multipliers ? problem->multipliers + sample * problem->outputs : NULL;
}

// +1 where the sample belongs to the class that the output stands for, else -1.
DR_SPECIALISED double dr_side(const dr_sgd_problem *problem, int output, double target) {
  return 2.0 * (target == (problem->outputs == 1 ? 1 : output)) - 1;
}

DR_SPECIALISED double dr_squared_loss(double *values, const double *targets, int count) {
  double sum = 0;
  for (int i = 0; i < count; i++) {
    values[i] -= targets[i];
    sum += values[i] * values[i];
  }
  return sum / 2;
}

DR_SPECIALISED double dr_logistic_loss(const dr_sgd_problem *problem, int output, double *values,
                                       const double *targets, int count) {
  double odds[DR_LOSS_BLOCK];
  for (int i = 0; i < count; i++)
    odds[i] = -fabs(values[i]) < DR_LEAST_EXPONENT ? DR_LEAST_EXPONENT : -fabs(values[i]);
  for (int i = 0; i < count; i++)
    odds[i] = dr_exp(odds[i]);
  double sum = 0;
  double product = 1; // one logarithm serves the whole block
  for (int i = 0; i < count; i++) {
    double side = dr_side(problem, output, targets[i]);
    sum += (fabs(values[i]) - side * values[i]) / 2;
    product *= 1 + odds[i];
    values[i] = (copysign((1 - odds[i]) / (1 + odds[i]), values[i]) - side) / 2;
  }
  return sum + log(product);
}

DR_SPECIALISED void dr_add_hinge_loss(const dr_sgd_problem *problem, int output, dr_scores scores,
                                      dr_loss_sum *sum) {
  double width = problem->smoothing;
  double *values = scores.values + output * scores.stride;
  for (int64_t i = 0; i < scores.count; i++) {
    double side = dr_side(problem, output, scores.targets[i]);
    double shortfall = 1 - side * values[i];
    double loss = (shortfall + fabs(shortfall)) / 2;
    double anchor = scores.multipliers ? scores.multipliers[i * problem->outputs + output] : 0;
    double slope = width ? anchor + shortfall / width : shortfall > 0;
    slope = slope > 0 ? slope : 0;
    slope = slope < 1 ? slope : 1;
    sum->exact += loss;
    sum->smoothed += slope * shortfall - width / 2 * (slope - anchor) * (slope - anchor);
    sum->corner_gap += loss - slope * shortfall;
    values[i] = -side * slope;
  }
}

DR_SPECIALISED double dr_softmax_loss(int classes, double *values, int64_t stride,
                                      const double *targets, int count) {
  double top[DR_LOSS_BLOCK];
  double total[DR_LOSS_BLOCK];
  double sum = 0;
  for (int i = 0; i < count; i++) {
    top[i] = values[i];
    total[i] = 0;
  }
  for (double *row = values; row < values + classes * stride; row += stride)
    for (int i = 0; i < count; i++)
      top[i] = row[i] > top[i] ? row[i] : top[i];
  for (int i = 0; i < count; i++)
    sum += top[i] - values[(int64_t)targets[i] * stride + i];
  for (int k = 0; k < classes; k++) {
    double *row = values + k * stride;
    for (int i = 0; i < count; i++)
      row[i] = row[i] - top[i] < DR_LEAST_EXPONENT ? DR_LEAST_EXPONENT : row[i] - top[i];
    for (int i = 0; i < count; i++) {
      row[i] = dr_exp(row[i]);
      total[i] += row[i];
    }
  }
  double product = 1;
  for (int i = 0; i < count; i++) {
    product *= total[i];
    total[i] = 1 / total[i];
  }
  for (int k = 0; k < classes; k++)
    for (int i = 0; i < count; i++)
      values[k * stride + i] *= total[i];
  for (int i = 0; i < count; i++)
    values[(int64_t)targets[i] * stride + i] -= 1;
  return sum + log(product);
}

// Add the samples' losses to `sum`, and replace each score by the slope of the loss in it.
DR_SPECIALISED void dr_scores_to_slopes(const dr_sgd_problem *problem, dr_scores scores,
                                        dr_loss_sum *sum) {
  if (problem->loss == DR_LOSS_HINGE) {
    for (int k = 0; k < problem->outputs; k++)
      dr_add_hinge_loss(problem, k, scores, sum);
    return;
  }
  for (int first = 0; first < scores.count; first += DR_LOSS_BLOCK) {
    int count = scores.count - first < DR_LOSS_BLOCK ? scores.count - first : DR_LOSS_BLOCK;
    double *values = scores.values + first;
    const double *targets = scores.targets + first;
    double loss = 0;
    if (problem->loss == DR_LOSS_SQUARED)
      loss = dr_squared_loss(values, targets, count);
    else if (problem->loss == DR_LOSS_SOFTMAX)
      loss = dr_softmax_loss(problem->outputs, values, scores.stride, targets, count);
    else
      for (int k = 0; k < problem->outputs; k++)
        loss += dr_logistic_loss(problem, k, values + k * scores.stride, targets, count);
    sum->exact += loss;
    sum->smoothed += loss;
  }
}

static inline void dr_add_loss(dr_loss_sum *sum, dr_loss_sum part) {
  sum->exact += part.exact;
  sum->smoothed += part.smoothed;
  sum->corner_gap += part.corner_gap;
}

// The second derivative of a sample's loss, summed over the outputs, which its slopes determine.
static inline double dr_curvature(const dr_sgd_problem *problem, const double *slopes,
                                  int64_t stride) {
  if (problem->loss == DR_LOSS_SQUARED)
    return 1;
  double sum = 0;
  for (int k = 0; k < problem->outputs; k++) {
    double size = fabs(slopes[k * stride]);
    if (problem->loss != DR_LOSS_HINGE)
      sum += size * (1 - size);
    else if (size > 0 && size < 1)
      sum += 1 / problem->smoothing;
  }
  return sum;
}

#endif
