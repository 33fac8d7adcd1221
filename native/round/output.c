// The last pass: each entry's floor, plus its decision. It follows the output's memory order, and
// can add up each line's errors on the way.
#include "round/draw.h"
#include "round/sweep.h"
#include <string.h>

// About a huge page of output, so that two threads seldom fault on the same one.
enum { TASK_ENTRIES = 1 << 19 };

typedef struct {
  const dr_draw *draw;
  const dr_request *request;
  bool down_columns;
  dr_array values, output; // both transposed if need be, so that runs go along their rows
  int64_t task_lines, task_positions, tasks_across;
  dr_decision_layout layout;
} writer;

static void find_decisions(const writer *self, int64_t line, dr_window window, uint8_t *ups) {
  const uint64_t *words = (const uint64_t *)self->draw->ups;
  const dr_problem *problem = self->draw->problem;
  if (dr_is_sparse(problem)) {
    for (int i = 0; i < window.count; i += 8)
      ups[i / 8] = dr_pack_bytes(self->draw->ups + window.position + i);
  } else if (self->down_columns) {
    words += dr_decision_bit(self->layout, window.position, line) / 64;
    for (int i = 0; i < window.count; i += DR_SLAB_ROWS, words += self->layout.slab_words)
      problem->kernels->pick_bits(words, (int)dr_min(DR_SLAB_ROWS, window.count - i),
                                  (int)(line % 64), ups + i / 8);
  } else {
    words += dr_decision_bit(self->layout, line, window.position) / 64;
    for (int i = 0; i < window.count; i += 64, words += self->layout.block_words)
      memcpy(ups + i / 8, words, sizeof *words);
  }
}

// Each entry's random number is keyed by its place in the matrix, not in memory.
static void toss_independently(const writer *self, const double *run, int64_t line,
                               dr_window window, uint8_t *ups) {
  const dr_problem *problem = self->draw->problem;
  _Alignas(64) double fractions[DR_RUN];
  uint8_t bytes[DR_RUN] = {0};
  problem->kernels->fractions(run, window.count, &problem->scale, fractions);
  int64_t width = dr_whole_cols(problem), first = problem->first_row * width + problem->first_col;
  for (int i = 0; i < window.count; i++) {
    int64_t position = window.position + i;
    int64_t row = self->down_columns ? position : line, col = self->down_columns ? line : position;
    uint64_t random = self->draw->key + (uint64_t)(first + row * width + col) * DR_GOLDEN_GAMMA;
    bytes[i] = (int64_t)(dr_random(&random) >> 12) < dr_on_grid(fractions[i]);
  }
  for (int i = 0; i < window.count; i += 8)
    ups[i / 8] = dr_pack_bytes(bytes + i);
}

// The errors go to `piece`, unless that is NULL.
static bool write_window(const writer *self, dr_window window, const dr_piece *piece) {
  const dr_problem *problem = self->draw->problem;
  const dr_array *output = &self->output;
  _Alignas(64) double room[DR_PATCH_ROOM(DR_RUN)];
  _Alignas(64) uint8_t ups[DR_RUN / 8] = {0};
  dr_patch patch = problem->kernels->fetch(&self->values, window, room);
  bool fits = true;
  for (int64_t line = window.line; line < window.line + window.lines; line++) {
    const double *run = patch.first + (line - window.line) * patch.pitch;
    if (self->request->method == DR_METHOD_NEAREST)
      problem->kernels->nearest(run, window.count, &problem->scale, ups);
    else if (self->request->method == DR_METHOD_STOCHASTIC)
      toss_independently(self, run, line, window, ups);
    else
      find_decisions(self, line, window, ups);
    char *out = output->data + line * output->row_stride + window.position * output->col_stride;
    dr_run_errors errors = {piece ? piece->of_positions.distance : NULL,
                            patch.pitch * (int64_t)sizeof *run, output->row_stride, 0};
    fits &= problem->kernels->finish(run, window.count, &problem->scale, ups, self->request, out,
                                     output->col_stride, piece ? &errors : NULL);
    if (piece)
      piece->of_lines[line - window.line] = (dr_tally){.distance = errors.sum};
  }
  return fits;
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
      space->overflowed |= !write_window(self, window, NULL);
    }
  dr_lap(space, DR_STAGE_OUTPUT);
}

static void write_in_tasks(writer *self) {
  dr_team *team = self->draw->team;
  int64_t share = dr_entry_count(self->draw->problem) / dr_team_size(team) + 1;
  int64_t entries = dr_min(TASK_ENTRIES, share), lines = self->values.rows;
  self->task_lines = dr_round_up(entries / self->values.cols + 1, DR_PATCH_LINES);
  self->task_positions = dr_round_up(entries / dr_min(lines, DR_PATCH_LINES) + 1, DR_RUN);
  self->tasks_across = dr_round_up(self->values.cols, self->task_positions) / self->task_positions;
  int64_t tasks_down = dr_round_up(lines, self->task_lines) / self->task_lines;
  dr_team_share(team, tasks_down * self->tasks_across, write_task, self);
}

static void write_piece(void *context, const dr_piece *piece, int worker) {
  const writer *self = context;
  self->draw->spaces[worker].overflowed |= !write_window(self, piece->window, piece);
}

static void close_columns(void *context, int64_t first, int count, dr_tallies errors, int worker) {
  const writer *self = context;
  dr_workspace *space = &self->draw->spaces[worker];
  space->worst.col = dr_largest_magnitude(errors.distance, count, space->worst.col);
  if (self->request->col_errors)
    memcpy(self->request->col_errors + first, errors.distance, (size_t)count * sizeof(double));
  dr_lap(space, DR_STAGE_OUTPUT);
}

// The errors ride in the `distance` of a sweep's tallies.
static void write_and_measure(writer *self, const dr_array *output) {
  const dr_draw *draw = self->draw;
  dr_tally *rows = dr_needed(draw, calloc((size_t)output->rows, sizeof *rows));
  dr_sweeper sweeper = {write_piece, close_columns, self, rows};
  double now = dr_now(), total = 0;
  for (int worker = 0; worker < dr_team_size(draw->team); worker++)
    draw->spaces[worker].lap_start = now;
  if (!rows || dr_draw_stopped(draw)) {
    free(rows);
    return;
  }
  if (dr_sweep(draw->job, draw->team, output, &sweeper) == DR_NO_MEMORY)
    dr_needed(draw, NULL);
  dr_errors *worst = &draw->spaces->worst;
  for (int64_t row = 0; row < output->rows; row++) {
    worst->row = dr_largest_magnitude(&rows[row].distance, 1, worst->row);
    total += rows[row].distance;
    if (self->request->row_errors)
      self->request->row_errors[row] = rows[row].distance;
  }
  worst->total = dr_largest_magnitude(&total, 1, worst->total);
  free(rows);
}

void dr_write_output(const dr_draw *draw, const dr_request *request, char *data) {
  const dr_problem *problem = draw->problem;
  dr_array output = dr_orient(problem, request->output);
  output.data = data;
  writer self = {.draw = draw, .request = request, .layout = dr_layout_of(problem)};
  self.down_columns = dr_runs_down_columns(&output);
  self.values = self.down_columns ? dr_transpose(problem->values) : problem->values;
  self.output = self.down_columns ? dr_transpose(output) : output;
  if (dr_measures(problem, request))
    write_and_measure(&self, &output);
  else
    write_in_tasks(&self);
}
