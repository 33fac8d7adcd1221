// The library's side of a dr_job: notice cancellation, publish progress, read the clock.
#ifndef DR_RUNTIME_JOB_H
#define DR_RUNTIME_JOB_H

#include "dr.h"
#include <stdbool.h>

static inline bool dr_job_cancelled(const dr_job *job) {
  return __atomic_load_n(&job->cancelled, __ATOMIC_RELAXED);
}

// For tight loops: looks only now and then.
static inline bool dr_job_cancelled_at(const dr_job *job, int64_t index) {
  return index % 65536 == 0 && dr_job_cancelled(job);
}

static inline void dr_job_expect(dr_job *job, int64_t work) {
  __atomic_store_n(&job->work_total, work, __ATOMIC_RELAXED);
}

static inline void dr_job_advance(dr_job *job, int64_t work) {
  __atomic_fetch_add(&job->work_done, work, __ATOMIC_RELAXED);
}

// Seconds on a monotonic clock.
double dr_now(void);

#endif
