// The last pass: each entry's floor, plus its decision. It follows the output's memory order.
#include "round/draw.h"

// About a huge page of output, so that two threads seldom fault on the same one.
enum { TASK_ENTRIES = 1 << 19 };

typedef struct {
  const dr_draw *draw;
  const dr_request *request;
  bool down_columns;
  dr_array values, output; // both turned, so that runs go along their rows
  int64_t task_lines, task_positions, tasks_across;
  int shift;
  int64_t slab_bits;
} writer;

// Find a run's decision bits. Returns words that have them at bit `*shift`.
static const uint64_t *find_decisions(const writer *self, int64_t line, dr_window window,
                                      uint64_t *restrict room, int *shift) {
  const uint64_t *ups = (const uint64_t *)self->draw->ups;
  *shift = 0;
  if (self->down_columns) {
    uint64_t words[DR_RUN / DR_SLAB_ROWS];
    int64_t bit = window.position / DR_SLAB_ROWS * self->slab_bits + (line << self->shift);
    for (int slab = 0; slab * DR_SLAB_ROWS < window.count; slab++, bit += self->slab_bits)
      words[slab] = ups[bit / 64] >> bit % 64;
    self->draw->problem->kernels->spread(words, 1, window.count, room);
    return room;
  }
  ups += (line / DR_SLAB_ROWS * self->slab_bits + (window.position << self->shift)) / 64;
  *shift = (int)(line % DR_SLAB_ROWS);
  if (self->shift == 6)
    return ups;
  self->draw->problem->kernels->spread(ups, 1 << self->shift, window.count, room);
  return room;
}

// Each entry's random number is keyed by its place in the matrix, not in memory.
static void toss_independently(const writer *self, const double *run, int64_t line,
                               dr_window window, uint64_t *words) {
  const dr_problem *problem = self->draw->problem;
  _Alignas(64) double fractions[DR_RUN];
  problem->kernels->fractions(run, window.count, &problem->scale, fractions);
  int64_t width = dr_whole_cols(problem), first = problem->first_row * width + problem->first_col;
  for (int i = 0; i < window.count; i++) {
    int64_t position = window.position + i;
    int64_t row = self->down_columns ? position : line, col = self->down_columns ? line : position;
    uint64_t random = self->draw->key + (uint64_t)(first + row * width + col) * DR_GOLDEN_GAMMA;
    words[i] = (int64_t)(dr_random(&random) >> 12) < dr_on_grid(fractions[i]);
  }
}

static bool write_window(const writer *self, dr_window window) {
  const dr_problem *problem = self->draw->problem;
  _Alignas(64) double room[DR_PATCH_ROOM(DR_RUN)];
  _Alignas(64) uint64_t word_room[DR_RUN];
  for (int i = window.count; i % DR_LANES; i++)
    word_room[i] = 0;
  dr_patch patch = problem->kernels->fetch(&self->values, window, room);
  for (int64_t line = window.line; line < window.line + window.lines; line++) {
    const double *run = patch.first + (line - window.line) * patch.pitch;
    const uint64_t *words = word_room;
    int shift = 0;
    if (self->request->method == DR_METHOD_NEAREST) {
      problem->kernels->nearest(run, window.count, &problem->scale, word_room);
    } else if (self->request->method == DR_METHOD_STOCHASTIC) {
      toss_independently(self, run, line, window, word_room);
    } else {
      words = find_decisions(self, line, window, word_room, &shift);
    }
    const dr_array *output = &self->output;
    char *out = output->data + line * output->row_stride + window.position * output->col_stride;
    if (!problem->kernels->finish(run, window.count, &problem->scale, words, shift, self->request,
                                  out, output->col_stride))
      return false;
  }
  return true;
}

static bool is_row_major(const dr_array *array) {
  return llabs(array->col_stride) <= llabs(array->row_stride);
}

static void write_task(void *context, int64_t index, int worker) {
  const writer *self = context;
  dr_workspace *space = &self->draw->spaces[worker];
  int64_t first_line = index / self->tasks_across * self->task_lines;
  int64_t first = index % self->tasks_across * self->task_positions;
  int64_t end_line = dr_min(first_line + self->task_lines, self->values.rows);
  int64_t end = dr_min(first + self->task_positions, self->values.cols);
  if (dr_draw_stopped(self->draw))
    return;
  space->lap_start = dr_now();
  // Several lines at once keep strided reads and writes in the cache, but upset the prefetcher.
  int64_t lines = is_row_major(&self->values) && is_row_major(&self->output) && end - first > DR_RUN
                      ? 1
                      : DR_PATCH_LINES;
  for (int64_t line = first_line; line < end_line; line += lines)
    for (int64_t position = first; position < end; position += DR_RUN) {
      dr_window window = {line, position, (int)dr_min(lines, end_line - line),
                          (int)dr_min(DR_RUN, end - position)};
      space->overflowed |= !write_window(self, window);
    }
  dr_lap(space, DR_STAGE_OUTPUT);
}

void dr_write_output(const dr_draw *draw, const dr_request *request, char *data) {
  const dr_problem *problem = draw->problem;
  writer self = {.draw = draw, .request = request, .values = problem->values};
  self.shift = dr_bit_shift(problem);
  self.slab_bits = dr_slab_bits(problem);
  self.output = dr_orient(problem, request->output);
  self.output.data = data;
  self.down_columns = dr_runs_down_columns(&self.output);
  if (self.down_columns) {
    self.values = dr_transpose(self.values);
    self.output = dr_transpose(self.output);
  }
  int64_t share = dr_entry_count(problem) / dr_team_size(draw->team) + 1;
  int64_t entries = dr_min(TASK_ENTRIES, share), lines = self.values.rows;
  self.task_lines = dr_round_up(entries / self.values.cols + 1, DR_PATCH_LINES);
  self.task_positions = dr_round_up(entries / dr_min(lines, DR_PATCH_LINES) + 1, DR_RUN);
  self.tasks_across = dr_round_up(self.values.cols, self.task_positions) / self.task_positions;
  int64_t tasks_down = dr_round_up(lines, self.task_lines) / self.task_lines;
  dr_team_share(draw->team, tasks_down * self.tasks_across, write_task, &self);
}
