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
  const int64_t *samples;
  double *curvature; // if set, receives each sample's second derivative, summed over the outputs
} dr_scores;

enum { DR_LOSS_BLOCK = 32 };

// A loss that is nearly straight keeps this much curvature for each unit of slope, so that Newton
// steps stay finite. A sample with no slope gets none: it must not hold back a weight.
#define DR_CURVATURE_FLOOR 1e-6
#define DR_HINGE_CURVATURE_FLOOR 1e-3

// Smaller exponentials change no sum, and would lead to slow subnormal numbers.
#define DR_LEAST_EXPONENT (-50.0)
#define DR_MOST_EXPONENT 300.0

// exp(x) within 1e-12, as 2^k exp(r) with a Taylor series for r, or 0 below the least exponent.
DR_SPECIALISED double dr_exp(double x) {
  uint64_t kept = x > DR_LEAST_EXPONENT ? UINT64_MAX : 0;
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
  bits = bits << 52 & kept;
  double power;
  memcpy(&power, &bits, sizeof power);
  return power * (low + r4 * (middle + r4 * high));
}

// +1 where the sample belongs to the class that the output stands for, else -1.
DR_SPECIALISED double dr_side(const dr_sgd_problem *problem, int output, double target) {
  return 2.0 * (target == (problem->outputs == 1 ? 1 : output)) - 1;
}

// The losses of up to DR_LOSS_BLOCK samples. Each is its `plain` part + log(its `logged` part).
typedef struct {
  int count;
  double targets[DR_LOSS_BLOCK];
  double plain[DR_LOSS_BLOCK];
  double logged[DR_LOSS_BLOCK];
} dr_losses;

DR_SPECIALISED void dr_squared_loss(dr_losses *block, double *restrict values) {
  for (int i = 0; i < block->count; i++) {
    values[i] -= block->targets[i];
    block->plain[i] = values[i] * values[i] / 2;
  }
}

// Half the deviance, which unlike the likelihood is never negative.
DR_SPECIALISED void dr_poisson_loss(dr_losses *block, double *restrict values) {
  for (int i = 0; i < block->count; i++) {
    double count = block->targets[i];
    double score = values[i] > DR_MOST_EXPONENT ? DR_MOST_EXPONENT : values[i];
    double excess = score - (count > 0 ? log(count) : 0);
    double mean = exp(score);
    block->plain[i] = count > 0 ? count * (expm1(excess) - excess) : mean;
    values[i] = score < DR_LEAST_EXPONENT ? -count : mean - count;
  }
}

DR_SPECIALISED void dr_logistic_loss(const dr_sgd_problem *problem, int output, dr_losses *block,
                                     double *restrict values) {
  double odds[DR_LOSS_BLOCK];
  for (int i = 0; i < block->count; i++)
    odds[i] = -fabs(values[i]) < DR_LEAST_EXPONENT ? DR_LEAST_EXPONENT : -fabs(values[i]);
  for (int i = 0; i < block->count; i++)
    odds[i] = dr_exp(odds[i]);
  for (int i = 0; i < block->count; i++) {
    double side = dr_side(problem, output, block->targets[i]);
    double margin = side * values[i];
    block->plain[i] += (fabs(margin) - margin) / 2;
    block->logged[i] *= 1 + odds[i];
    values[i] = -side * (margin > 0 ? odds[i] : 1) / (1 + odds[i]);
    if (output % 30 == 29) { // so that the product stays finite
      block->plain[i] += log(block->logged[i]);
      block->logged[i] = 1;
    }
  }
}

DR_SPECIALISED void dr_softmax_loss(int classes, dr_losses *block, double *restrict values,
                                    int64_t stride) {
  int count = block->count;
  double top[DR_LOSS_BLOCK];
  double total[DR_LOSS_BLOCK];
  for (int i = 0; i < count; i++) {
    top[i] = values[i];
    total[i] = 0;
  }
  for (double *row = values; row < values + classes * stride; row += stride)
    for (int i = 0; i < count; i++)
      top[i] = row[i] > top[i] ? row[i] : top[i];
  for (int i = 0; i < count; i++)
    block->plain[i] = top[i] - values[(int64_t)block->targets[i] * stride + i];
  for (int k = 0; k < classes; k++) {
    double *row = values + k * stride;
    for (int i = 0; i < count; i++)
      row[i] = row[i] - top[i] < DR_LEAST_EXPONENT ? DR_LEAST_EXPONENT : row[i] - top[i];
    for (int i = 0; i < count; i++) {
      row[i] = dr_exp(row[i]);
      total[i] += row[i];
    }
  }
  for (int i = 0; i < count; i++) {
    block->logged[i] = total[i];
    total[i] = 1 / total[i];
  }
  for (int k = 0; k < classes; k++)
    for (int i = 0; i < count; i++)
      values[k * stride + i] *= total[i];
  for (int i = 0; i < count; i++)
    values[(int64_t)block->targets[i] * stride + i] -= 1;
}

DR_SPECIALISED double dr_weight_of(const dr_sgd_problem *problem, int64_t sample) {
  return dr_factor(problem->sample_weights, dr_row_number(&problem->samples, sample));
}

DR_SPECIALISED void dr_add_hinge_loss(const dr_sgd_problem *problem, int output, dr_scores scores,
                                      const double *targets, dr_loss_sum *sum) {
  double width = problem->smoothing;
  double *values = scores.values + output * scores.stride;
  for (int i = 0; i < scores.count; i++) {
    double side = dr_side(problem, output, targets[i]);
    double weight = dr_weight_of(problem, scores.samples[i]);
    double shortfall = 1 - side * values[i];
    double loss = (shortfall + fabs(shortfall)) / 2;
    const double *multipliers = problem->multipliers;
    double anchor = multipliers ? multipliers[scores.samples[i] * problem->outputs + output] : 0;
    double slope = width ? anchor + shortfall / width : shortfall > 0;
    slope = slope > 0 ? slope : 0;
    slope = slope < 1 ? slope : 1;
    sum->exact += weight * loss;
    sum->smoothed += weight * (slope * shortfall - width / 2 * (slope - anchor) * (slope - anchor));
    sum->corner_gap += weight * (loss - slope * shortfall);
    values[i] = -side * slope;
  }
}

// One logarithm serves all the samples that have a weight of 1.
DR_SPECIALISED double dr_weighted_sum(const dr_sgd_problem *problem, const dr_losses *block,
                                      const int64_t *samples) {
  double sum = 0;
  double product = 1;
  for (int i = 0; i < block->count; i++) {
    double weight = dr_weight_of(problem, samples[i]);
    if (weight == 1) {
      sum += block->plain[i];
      product *= block->logged[i];
    } else if (weight != 0) {
      sum += weight * (block->plain[i] + log(block->logged[i]));
    }
  }
  return product == 1 ? sum : sum + log(product);
}

// The second derivatives of the losses, which their slopes determine.
DR_SPECIALISED void dr_find_curvature(const dr_sgd_problem *problem, dr_scores slopes,
                                      const double *targets) {
  double *restrict curvature = slopes.curvature;
  for (int i = 0; i < slopes.count; i++)
    curvature[i] = problem->loss == DR_LOSS_SQUARED;
  for (int k = 0; problem->loss != DR_LOSS_SQUARED && k < problem->outputs; k++)
    for (int i = 0; i < slopes.count; i++) {
      double slope = slopes.values[k * slopes.stride + i], size = fabs(slope);
      if (problem->loss == DR_LOSS_POISSON)
        curvature[i] += slope + targets[i] + DR_CURVATURE_FLOOR * size;
      else if (problem->loss != DR_LOSS_HINGE)
        curvature[i] += size * (1 - size + DR_CURVATURE_FLOOR);
      else if (size > 0)
        curvature[i] += size < 1 ? 1 / problem->smoothing : DR_HINGE_CURVATURE_FLOOR;
    }
}

DR_SPECIALISED void dr_block_to_slopes(const dr_sgd_problem *problem, dr_scores scores,
                                       dr_loss_sum *sum) {
  dr_losses block;
  block.count = scores.count;
  for (int i = 0; i < scores.count; i++) {
    block.targets[i] = dr_target_of(problem, scores.samples[i]);
    block.plain[i] = 0;
    block.logged[i] = 1;
  }
  for (int i = 0; problem->offsets && i < scores.count; i++)
    for (int k = 0; k < problem->outputs; k++)
      scores.values[k * scores.stride + i] +=
          problem->offsets[dr_row_number(&problem->samples, scores.samples[i])];
  if (problem->loss == DR_LOSS_SQUARED)
    dr_squared_loss(&block, scores.values);
  else if (problem->loss == DR_LOSS_POISSON)
    dr_poisson_loss(&block, scores.values);
  else if (problem->loss == DR_LOSS_SOFTMAX)
    dr_softmax_loss(problem->outputs, &block, scores.values, scores.stride);
  for (int k = 0; problem->loss == DR_LOSS_LOGISTIC && k < problem->outputs; k++)
    dr_logistic_loss(problem, k, &block, scores.values + k * scores.stride);
  for (int k = 0; problem->loss == DR_LOSS_HINGE && k < problem->outputs; k++)
    dr_add_hinge_loss(problem, k, scores, block.targets, sum);
  double loss = dr_weighted_sum(problem, &block, scores.samples);
  sum->exact += loss;
  sum->smoothed += loss;
  if (scores.curvature)
    dr_find_curvature(problem, scores, block.targets);
  for (int i = 0; problem->sample_weights && i < scores.count; i++) {
    double weight = dr_weight_of(problem, scores.samples[i]);
    for (int k = 0; k < problem->outputs; k++)
      scores.values[k * scores.stride + i] *= weight;
    if (scores.curvature)
      scores.curvature[i] *= weight;
  }
}

// Add the samples' weighted losses to `sum`, and replace each score by their slope in it.
DR_SPECIALISED void dr_scores_to_slopes(const dr_sgd_problem *problem, dr_scores scores,
                                        dr_loss_sum *sum) {
  for (int first = 0; first < scores.count; first += DR_LOSS_BLOCK) {
    int count = scores.count - first < DR_LOSS_BLOCK ? scores.count - first : DR_LOSS_BLOCK;
    dr_scores block = {scores.values + first, scores.stride, count, scores.samples + first,
                       scores.curvature ? scores.curvature + first : NULL};
    dr_block_to_slopes(problem, block, sum);
  }
}

// How much more than usual a sample's loss curves, given its weighted slope. A count's curvature
// has no bound, but on the way to its target it stays below the larger of the count and its mean.
DR_SPECIALISED double dr_stiffness(const dr_sgd_problem *problem, int64_t sample, double slope) {
  double weight = dr_weight_of(problem, sample);
  if (problem->loss != DR_LOSS_POISSON)
    return weight;
  return weight * dr_target_of(problem, sample) + (slope > 0 ? slope : 0);
}

static inline double dr_penalty_slope(const dr_sgd_problem *problem, int64_t feature,
                                      double weight) {
  return problem->l2 * dr_factor(problem->l2_factors, feature) * weight +
         problem->l1 * dr_factor(problem->l1_factors, feature) * ((weight > 0) - (weight < 0));
}

static inline void dr_add_loss(dr_loss_sum *sum, dr_loss_sum part) {
  sum->exact += part.exact;
  sum->smoothed += part.smoothed;
  sum->corner_gap += part.corner_gap;
}

#endif
