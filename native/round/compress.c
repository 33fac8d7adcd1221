// Drop the zeros from a sparse result. Half of them may be, so no loop here branches on them.
#include "round/problem.h"
#include <string.h>

enum { BATCH = 512, TASK_ITEMS = 1 << 19, MOST_TASKS = 16 };

typedef struct {
  const bool *kept;
  const dr_compression *arrays;
  int array_count;
  int64_t count, tasks, *firsts; // where each task's items go
} compressor;

static inline void gather(dr_compression array, size_t size, const int64_t *places, int count,
                          int64_t first) {
  for (int i = 0; i < count; i++)
    memcpy(array.to + (size_t)(first + i) * size, array.from + (size_t)places[i] * size, size);
}

static void compress_stretch(void *context, int64_t task, int worker) {
  (void)worker;
  const compressor self = *(compressor *)context;
  int64_t done = self.firsts[task], end = self.count * (task + 1) / self.tasks, places[BATCH];
  for (int64_t first = self.count * task / self.tasks; first < end; first += BATCH) {
    int64_t count = 0;
#pragma GCC unroll 4
    for (int64_t i = first, last = dr_min(first + BATCH, end); i < last; i++) {
      places[count] = i;
      count += self.kept[i];
    }
    for (const dr_compression *own = self.arrays; own < self.arrays + self.array_count; own++) {
      if (own->item_size == 8)
        gather(*own, 8, places, (int)count, done);
      else if (own->item_size == 4)
        gather(*own, 4, places, (int)count, done);
      else
        gather(*own, (size_t)own->item_size, places, (int)count, done);
    }
    done += count;
  }
}

dr_status dr_compress(dr_job *job, const bool *kept, int64_t count, const dr_compression *arrays,
                      int array_count) {
  int64_t firsts[MOST_TASKS];
  compressor self = {kept, arrays, array_count, count, 1 + count / TASK_ITEMS, firsts};
  self.tasks = dr_min(self.tasks, dr_min(job->threads, MOST_TASKS));
  for (int64_t task = 0; task < self.tasks; task++)
    firsts[task] = count * task / self.tasks;
  dr_count_kept(kept, firsts, self.tasks);
  dr_team *team = dr_team_start((int)self.tasks);
  dr_team_run(team, self.tasks, compress_stretch, &self);
  dr_team_stop(team);
  return DR_OK;
}

void dr_count_kept(const bool *kept, int64_t *places, int64_t count) {
  // Eight flags at a time: the product adds them up in its top byte.
  int64_t done = 0, before = 0;
  for (int64_t *place = places; place < places + count; place++) {
    for (uint64_t eight; done + 8 <= *place; done += 8) {
      memcpy(&eight, kept + done, sizeof eight);
      before += (int64_t)(eight * 0x0101010101010101 >> 56);
    }
    for (; done < *place; done++)
      before += kept[done];
    *place = before;
  }
}
