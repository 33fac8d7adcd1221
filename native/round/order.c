// Put a sparse problem's floating entries in one order, whatever their format: by column, then row.
#include "round/draw.h"
#include <string.h>

enum { TASK_ENTRIES = 32768 };

typedef struct {
  int64_t first; // of its floating entries in the order
  bool in_order;
} stretch;

typedef struct {
  const dr_problem *problem;
  stretch *stretches;
  uint32_t *order;
} lister;

bool dr_are_in_order(const int32_t *major, const int32_t *minor, int64_t count, bool strictly) {
  int32_t faults = 0;
  for (int64_t i = 1; i < count; i++)
    faults |= (major[i] < major[i - 1]) |
              ((major[i] == major[i - 1]) &
               ((minor[i] < minor[i - 1]) | (strictly & (minor[i] == minor[i - 1]))));
  return !faults;
}

// Adding 1 shifts a fraction into the mantissa.
static inline uint64_t floats(double fraction) {
  uint64_t bits;
  fraction += 1;
  memcpy(&bits, &fraction, sizeof bits);
  return (uint64_t)(dr_fraction_of(bits) + DR_ONE - 1) >> DR_GRID_BITS;
}

static void look_at_stretch(void *context, int64_t index, int worker) {
  (void)worker;
  const lister *self = context;
  const dr_problem *problem = self->problem;
  int64_t first = index * TASK_ENTRIES, end = dr_min(first + TASK_ENTRIES, problem->values.cols);
  uint64_t count = 0;
  for (int64_t entry = first; entry < end; entry++)
    count += floats(problem->fractions[entry]);
  first -= first > 0;
  self->stretches[index + 1] =
      (stretch){(int64_t)count, dr_are_in_order(problem->entry_cols + first,
                                                problem->entry_rows + first, end - first, false)};
}

static void list_stretch(void *context, int64_t index, int worker) {
  (void)worker;
  const lister self = *(lister *)context;
  const double *fractions = self.problem->fractions;
  uint32_t entry = (uint32_t)(index * TASK_ENTRIES);
  int64_t at = self.stretches[index].first, end = self.stretches[index + 1].first;
  if (end - at == TASK_ENTRIES)
    while (at < end)
      self.order[at++] = entry++;
  for (; at < end; at += (int64_t)floats(fractions[entry++]))
    self.order[at] = entry;
}

// A stable counting sort of `from` by line, unless it is sorted already. Returns the sorted list.
static uint32_t *sort_by_line(const dr_job *job, const int32_t *lines, int64_t line_count,
                              uint32_t *from, int64_t count, uint32_t *to, uint32_t *starts) {
  int64_t sorted = 1;
  while (sorted < count && lines[from[sorted - 1]] <= lines[from[sorted]])
    sorted++;
  if (sorted >= count)
    return from;
  memset(starts, 0, ((size_t)line_count + 1) * sizeof *starts);
  for (int64_t i = 0; i < count; i++) {
    if (dr_job_cancelled_at(job, i))
      return from;
    starts[lines[from[i]] + 1]++;
  }
  for (int64_t line = 0; line < line_count; line++)
    starts[line + 1] += starts[line];
  for (int64_t i = 0; i < count; i++) {
    if (dr_job_cancelled_at(job, i))
      return from;
    to[starts[lines[from[i]]]++] = from[i];
  }
  return to;
}

static void sort(const dr_job *job, const dr_problem *problem, uint32_t *order, int64_t count,
                 dr_arena *scratch) {
  uint32_t *spare = DR_TAKE(scratch, uint32_t, count);
  uint32_t *starts = DR_TAKE(scratch, uint32_t, dr_max(problem->rows, problem->cols) + 1);
  if (!starts)
    return;
  uint32_t *list =
      sort_by_line(job, problem->entry_rows, problem->rows, order, count, spare, starts);
  list = sort_by_line(job, problem->entry_cols, problem->cols, list, count,
                      list == order ? spare : order, starts);
  memmove(order, list, (size_t)count * sizeof *order);
}

dr_status dr_order_entries(const dr_job *job, dr_team *team, dr_problem *problem) {
  if (problem->order || dr_block_count(problem))
    return DR_OK;
  dr_arena scratch = {0};
  int64_t tasks = dr_round_up(problem->values.cols, TASK_ENTRIES) / TASK_ENTRIES, count = 0;
  lister self = {problem, DR_TAKE_ZEROED(&scratch, stretch, tasks + 1),
                 DR_TAKE(&problem->arena, uint32_t, problem->floating)};
  if (self.stretches && self.order) {
    dr_team_share(team, tasks, look_at_stretch, &self);
    bool in_order = true;
    for (stretch *own = self.stretches + 1; own <= self.stretches + tasks; own++) {
      own->first = count += own->first;
      in_order &= own->in_order;
    }
    dr_team_share(team, tasks, list_stretch, &self);
    if (!in_order)
      sort(job, problem, self.order, count, &scratch);
  }
  bool failed = scratch.failed || !self.order;
  dr_arena_release(&scratch);
  if (failed || dr_job_cancelled(job))
    return failed ? DR_NO_MEMORY : DR_CANCELLED;
  problem->order = self.order;
  problem->order_count = count;
  return DR_OK;
}

// The leap doubles until it leaves the column, and then halves.
int64_t dr_column_start(const dr_problem *problem, int64_t place) {
  const uint32_t *order = problem->order;
  if (place <= 0 || place >= problem->order_count)
    return dr_min(place, problem->order_count);
  int32_t col = problem->entry_cols[order[--place]];
  int64_t leap = 1;
  for (bool grows = true; leap; leap = grows ? 2 * leap : leap / 2) {
    bool inside =
        place + leap < problem->order_count && problem->entry_cols[order[place + leap]] == col;
    place += inside ? leap : 0;
    grows &= inside;
  }
  return place + 1;
}
