// A quadratic with an L1 penalty, by cyclic coordinate descent with covariance updates (Friedman,
// Hastie and Tibshirani, 2010). A weight that stays at zero costs one comparison in a sweep.
#include "runtime/job.h"
#include "sgd/api.h"
#include <math.h>

// Move one weight to its best value, and return a lower bound on what that gained.
static double move_weight(dr_lasso *lasso, int64_t j) {
  const double *restrict row = lasso->matrix + j * lasso->side;
  double *restrict slope = lasso->slope;
  double pull = lasso->weights[j] * row[j] - slope[j];
  double excess = fabs(pull) - lasso->l1[j];
  double best = excess > 0 ? copysign(excess, pull) / row[j] : 0;
  double change = best - lasso->weights[j];
  lasso->weights[j] = best;
  for (int64_t other = 0; change != 0 && other < lasso->side; other++)
    slope[other] += change * row[other];
  return change * change * row[j] / 2;
}

dr_status dr_solve_lasso(dr_job *job, dr_lasso *lasso) {
  lasso->settled = false;
  for (int sweep = 0; sweep < lasso->most_sweeps && !lasso->settled; sweep++) {
    if (dr_job_cancelled(job))
      return DR_CANCELLED;
    double gain = 0;
    for (int64_t j = 0; j < lasso->side; j++)
      gain += move_weight(lasso, j);
    lasso->settled = gain <= lasso->least_gain;
  }
  return DR_OK;
}
