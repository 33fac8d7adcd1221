#include "runtime/job.h"
#include <time.h>

void dr_job_cancel(dr_job *job) {
  __atomic_store_n(&job->cancelled, 1, __ATOMIC_RELAXED);
}

double dr_job_progress(const dr_job *job) {
  int64_t done = __atomic_load_n(&job->work_done, __ATOMIC_RELAXED);
  int64_t total = __atomic_load_n(&job->work_total, __ATOMIC_RELAXED);
  if (total <= 0)
    return 0;
  return done < total ? (double)done / (double)total : 1;
}

double dr_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
