// One pass that both validates columns of numbers and finds their scales.
#include "sample/sample.h"

enum { BLOCK_NUMBERS = 2048, TASK_BLOCKS = 64 };

// Without their signs, doubles are in the order of their bits, and NaN is the largest.
typedef uint64_t bits __attribute__((may_alias));

typedef struct {
  const dr_job *job;
  dr_unit_columns columns;
  int64_t units, block;
  bits *largest;
} pass;

static void raise_to(bits *largest, uint64_t found) {
  uint64_t known = __atomic_load_n(largest, __ATOMIC_RELAXED);
  while (found > known && !__atomic_compare_exchange_n(largest, &known, found, true,
                                                       __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

static void scan(void *context, int64_t task, int worker) {
  (void)worker;
  const pass self = *(pass *)context;
  const dr_unit_columns columns = self.columns;
  for (int64_t block = task * TASK_BLOCKS; block < (task + 1) * TASK_BLOCKS; block++) {
    int64_t first = block * self.block, end = first + self.block;
    if (first >= self.units || dr_job_cancelled(self.job))
      return;
    for (int64_t column = 0; column < columns.width; column++) {
      const bits *values = (const bits *)columns.values + column * columns.column_stride;
      uint64_t most = 0;
      for (int64_t i = first; i < end && i < self.units; i++) {
        uint64_t magnitude = values[i * columns.unit_stride] & INT64_MAX;
        most = magnitude > most ? magnitude : most;
      }
      raise_to(&self.largest[column], most);
      // Where a unit's numbers lie together, the processor would not guess the next block.
      for (int64_t at = 0; columns.column_stride == 1 && end < self.units && at < self.block;
           at += 8)
        __builtin_prefetch(columns.values + end * columns.unit_stride + column * self.block + at);
    }
  }
}

dr_status dr_largest_in_columns(dr_job *job, const dr_unit_columns *columns, int64_t units,
                                double *largest) {
  pass self = {job, *columns, units, 32 + BLOCK_NUMBERS / columns->width, (bits *)largest};
  int64_t tasks = 1 + units / (self.block * TASK_BLOCKS);
  for (int64_t column = 0; column < columns->width; column++)
    largest[column] = 0;
  dr_team *team = tasks > 1 ? dr_team_start(tasks < job->threads ? tasks : job->threads) : NULL;
  dr_team_run(team, tasks, scan, &self);
  dr_team_stop(team);
  return dr_job_cancelled(job) ? DR_CANCELLED : DR_OK;
}
