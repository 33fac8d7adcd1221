// Gaussian elimination inside a band. A Laplacian plus a positive diagonal needs no pivoting.
#include "runtime/job.h"
#include "scale/api.h"

dr_status dr_band_solve(dr_job *job, double *band, int64_t size, int64_t width, double *values) {
  for (int64_t i = 0; i < size; i++) {
    if (dr_job_cancelled_at(job, i))
      return DR_CANCELLED;
    const double *pivot = band + i * width;
    for (int64_t k = 1; k < width && i + k < size; k++) {
      double *below = band + (i + k) * width, ratio = pivot[k] / pivot[0];
      for (int64_t j = k; j < width; j++)
        below[j - k] -= ratio * pivot[j];
      values[i + k] -= ratio * values[i];
    }
  }
  for (int64_t i = size - 1; i >= 0; i--) {
    const double *row = band + i * width;
    for (int64_t k = 1; k < width && i + k < size; k++)
      values[i] -= row[k] * values[i + k];
    values[i] /= row[0];
  }
  return DR_OK;
}
