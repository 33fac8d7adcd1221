// The census of stored entries. Their values are one row, which is split into fractions as it goes.
#include "round/census.h"
#include <string.h>

enum { TASK_ENTRIES = 64 * DR_RUN, LONG_LINE = 16 };
// A piece needs tallies of its own, which must be few beside the entries.
enum { ENTRIES_PER_TALLY = 2 };

// For one thread: an equal share of the entries, or if tallies are many, one side of them all.
typedef struct {
  _Alignas(64) dr_extremes extremes;
  dr_tally *tallies[2];
} piece;

typedef struct {
  const dr_job *job;
  const dr_problem *problem;
  const dr_census *census;
  piece *pieces;
  int64_t piece_count;
  bool by_sides;
} pass;

// Returns the values, which are in `room` unless they can be read where they are.
static const double *fetch_run(const dr_problem *problem, int64_t first, double *room) {
  dr_window window = {0, first, 1, (int)dr_min(DR_RUN, problem->values.cols - first)};
  return problem->kernels->fetch(&problem->values, window, room).first;
}

static const double *split_run(const dr_problem *problem, int64_t first, double *room) {
  const double *run = fetch_run(problem, first, room);
  int count = (int)dr_min(DR_RUN, problem->values.cols - first);
  problem->kernels->fractions(run, count, &problem->scale, problem->fractions + first);
  return run;
}

void dr_split_stored(const dr_problem *problem) {
  _Alignas(64) double room[DR_PATCH_ROOM(DR_RUN)];
  for (int64_t first = 0; first < problem->values.cols; first += DR_RUN)
    split_run(problem, first, room);
}

static void snap(const dr_problem *shared, int64_t first, int64_t end, double *fractions) {
  const dr_problem problem = *shared;
  for (int64_t entry = first; entry < end; entry++, fractions++)
    if (dr_distance_from_whole(*fractions) <= problem.tolerance &&
        problem.row_flags[problem.entry_rows[entry]] &
            problem.col_flags[problem.entry_cols[entry]] & DR_SUM_SNAPS)
      *fractions = dr_snapped(*fractions, problem.tolerance);
}

static void snap_task(void *context, int64_t index, int worker) {
  (void)worker;
  const dr_problem *problem = context;
  int64_t first = index * TASK_ENTRIES;
  snap(problem, first, dr_min(first + TASK_ENTRIES, problem->values.cols),
       problem->fractions + first);
}

void dr_snap_stored(dr_team *team, dr_problem *problem) {
  dr_team_share(team, dr_round_up(problem->values.cols, TASK_ENTRIES) / TASK_ENTRIES, snap_task,
                problem);
}

// Adding a long line's entries one by one would wait on memory each time.
static void add_to_lines(const int32_t *lines, const uint64_t *sums, const double *distances,
                         int count, dr_tally *tallies) {
  int i = 0;
  while (i < count && lines[i] == lines[dr_min(i + LONG_LINE, count - 1)]) {
    dr_tally all = {0};
    int32_t line = lines[i];
    for (; i < count && lines[i] == line; i++)
      dr_tally_add(&all, (dr_tally){sums[i], distances[i], 0});
    dr_tally_add(&tallies[line], all);
  }
  for (; i < count; i++) {
    tallies[lines[i]].sum += sums[i];
    tallies[lines[i]].distance += distances[i];
  }
}

static void tally_run(const pass *self, piece *own, int64_t first) {
  const dr_problem *problem = self->problem;
  int count = (int)dr_min(DR_RUN, problem->values.cols - first);
  const int32_t *lines[2] = {problem->entry_rows + first, problem->entry_cols + first};
  _Alignas(64) double room[DR_PATCH_ROOM(DR_RUN)];
  const double *run =
      own->tallies[0] ? split_run(problem, first, room) : fetch_run(problem, first, room);
  dr_scale scale = problem->scale;
  if (self->census->snapping) {
    run = memcpy(room, problem->fractions + first, (size_t)count * sizeof *room);
    snap(problem, first, first + count, room);
    scale = (dr_scale){.step.whole = 1};
  }
  // With a tally for each position, the kernel gives each entry's own.
  _Alignas(64) double distances[DR_RUN] = {0}, noises[DR_RUN] = {0};
  _Alignas(64) uint64_t sums[DR_RUN] = {0};
  dr_tally all = problem->kernels->tally(run, DR_RUN, count, &scale, problem->tolerance,
                                         (dr_tallies){sums, distances, noises}, &own->extremes);
  for (int side = !own->tallies[0]; side < 1 + (own->tallies[1] != NULL); side++) {
    add_to_lines(lines[side], sums, distances, count, own->tallies[side]);
    for (int i = 0; all.noise > 0 && i < count; i++)
      own->tallies[side][lines[side][i]].noise += noises[i];
  }
}

static void tally_piece(void *context, int64_t index, int worker) {
  (void)worker;
  const pass *self = context;
  piece *own = &self->pieces[index];
  int64_t share = self->by_sides ? 0 : index;
  if (share) {
    memset(own->tallies[0], 0, (size_t)self->problem->rows * sizeof(dr_tally));
    memset(own->tallies[1], 0, (size_t)self->problem->cols * sizeof(dr_tally));
  }
  int64_t runs = dr_round_up(self->problem->values.cols, DR_RUN) / DR_RUN;
  for (int64_t run = runs * share / self->piece_count;
       run < runs * (share + 1) / self->piece_count && !dr_job_cancelled(self->job); run++)
    tally_run(self, own, run * DR_RUN);
}

static void add_up_side(void *context, int64_t side, int worker) {
  (void)worker;
  const pass *self = context;
  int64_t lines = side ? self->problem->cols : self->problem->rows;
  for (const piece *own = self->pieces + 1; own < self->pieces + self->piece_count; own++)
    for (int64_t line = 0; line < lines; line++)
      dr_tally_add(&self->pieces->tallies[side][line], own->tallies[side][line]);
}

dr_status dr_tally_stored(const dr_job *job, dr_team *team, const dr_problem *problem,
                          dr_census *census) {
  dr_arena arena = {0};
  int64_t spare = problem->values.cols / (ENTRIES_PER_TALLY * (problem->rows + problem->cols) + 1);
  pass self = {job,
               problem,
               census,
               NULL,
               dr_min(dr_team_size(team), 1 + spare),
               team && !spare && !census->snapping};
  self.pieces = DR_TAKE_ZEROED(&arena, piece, self.piece_count + 1);
  for (int64_t index = 0; self.pieces && index < self.piece_count; index++) {
    self.pieces[index].tallies[0] = index ? DR_TAKE(&arena, dr_tally, problem->rows) : census->rows;
    self.pieces[index].tallies[1] = index ? DR_TAKE(&arena, dr_tally, problem->cols) : census->cols;
  }
  bool failed = arena.failed;
  if (!failed && self.by_sides) {
    self.pieces[0].tallies[1] = NULL;
    self.pieces[1].tallies[1] = census->cols;
  }
  if (!failed)
    dr_team_share(team, self.piece_count + self.by_sides, tally_piece, &self);
  if (!failed && !dr_job_cancelled(job))
    dr_team_run(team, 2, add_up_side, &self);
  for (int64_t index = 0; !failed && index < self.piece_count; index++) {
    census->least = fmin(census->least, self.pieces[index].extremes.least);
    census->most = fmax(census->most, self.pieces[index].extremes.most);
    census->floating += self.pieces[index].extremes.floating;
  }
  dr_arena_release(&arena);
  return failed ? DR_NO_MEMORY : dr_job_cancelled(job) ? DR_CANCELLED : DR_OK;
}
