// Sums that carry their rounding errors along (Knuth's two-sum), since a million entries must meet
// their total to a small fraction of one step.
#ifndef DR_SCALE_TWO_SUM_H
#define DR_SCALE_TWO_SUM_H

#include <math.h>

static inline void dr_two_sum(double *sum, double *carry, double term) {
  double before = *sum, after = before + term, taken = after - before;
  *carry += (before - (after - taken)) + (term - taken);
  *sum = after;
}

static inline double dr_with_carry(double sum, double carry) {
  return isfinite(sum) ? sum + carry : sum;
}

#endif
