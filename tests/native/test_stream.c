// A matrix in panels, grown by two threads on each of two trees, rounds as it does whole.
// It runs under the sanitizers, and with failing allocations.
#include "faults.h"
#include "runtime/random.h"
#include "runtime/team.h"
#include "stream/api.h"
#include <math.h>
#include <string.h>

enum { ROWS = 150, COLS = 700, TILE = 64, TIERS = 3, STRIPS = 11, LEAVES = TIERS * STRIPS };
enum { SECOND_TREE = 16, TILE_BYTES = TILE * TILE / 8 }; // its first leaf is inside a strip

static double values[ROWS][COLS];
static int32_t whole[ROWS][COLS], streamed[ROWS][COLS];
static const dr_input INPUT = {
    .values = {(char *)values, DR_ENTRY_F64, false, ROWS, COLS, sizeof *values, sizeof **values},
    .rows = ROWS,
    .cols = COLS,
    .step = {1, 0, 1, 0, 1},
    .tolerance = 1e-3,
    .plan = {.tile_rows = TILE, .tile_cols = TILE, .fan_in = 3},
};

typedef struct {
  dr_problem *problem;
  dr_tree *trees[2];
  dr_growth growths[4 * LEAVES];
  int growth_count;
  uint8_t flags[COLS];
  _Alignas(8) uint8_t ups[LEAVES][TILE_BYTES];
  int failures;
} stream;

static dr_array part_of(dr_array array, int row, int col) {
  array.data += row * array.row_stride + col * array.col_stride;
  array.rows = ROWS - row < TILE ? ROWS - row : TILE;
  array.cols = COLS - col < TILE ? COLS - col : TILE;
  return array;
}

static dr_panel panel_of(stream *self, int64_t leaf) {
  int row = (int)leaf % TIERS * TILE, col = (int)leaf / TIERS * TILE;
  dr_array part = part_of(INPUT.values, row, col);
  return (dr_panel){part, NULL, NULL, row, col, part.cols, self->flags + col, self->ups[leaf]};
}

static dr_request request_for(int32_t (*output)[COLS]) {
  dr_array array = {(char *)output, DR_ENTRY_I32, false, ROWS, COLS, sizeof *output, 4};
  return (dr_request){.seed = 7, .draws = 1, .output = array, .least = -INFINITY, .most = INFINITY};
}

static bool went_well(stream *self, dr_status status) {
  REQUIRE(status == DR_OK || (status == DR_NO_MEMORY && fault_fired()));
  return __atomic_add_fetch(&self->failures, status != DR_OK, __ATOMIC_RELAXED) == 0;
}

static void take_census(stream *self, dr_survey *survey) {
  dr_tally rows[ROWS] = {0}, cols[COLS] = {0};
  dr_census census = {.snapping = survey->needs_snapping};
  for (int leaf = 0; leaf < LEAVES; leaf++) {
    dr_panel panel = panel_of(self, leaf);
    census.rows = rows + panel.first_row;
    census.cols = cols + panel.first_col;
    if (!went_well(self, dr_panel_census(&(dr_job){.threads = 1}, self->problem, &panel, &census)))
      return;
  }
  dr_census_close(self->problem, &census, cols, self->flags, COLS);
  census.rows = rows;
  went_well(self, dr_problem_conclude(self->problem, &census, survey));
}

static void grow_leaf(void *context, int64_t leaf, int worker) {
  (void)worker;
  stream *self = context;
  dr_panel panel = panel_of(self, leaf);
  dr_growth *growth = &self->growths[leaf];
  growth->first_bit = 8 * TILE_BYTES * leaf;
  went_well(self, dr_tree_grow(&(dr_job){.threads = 1}, self->trees[leaf >= SECOND_TREE], &panel,
                               growth));
}

static void grow(stream *self) {
  dr_team *team = dr_team_start(2);
  dr_team_run(team, LEAVES, grow_leaf, self);
  dr_team_stop(team);
  self->growth_count = LEAVES;
  int64_t count;
  const dr_forest *waiting = dr_tree_waiting(self->trees[1], &count);
  for (int64_t i = 0; i < count && !self->failures; i++) {
    dr_panel strip = panel_of(self, waiting[i].home);
    went_well(self, dr_tree_graft(&(dr_job){.threads = 1}, self->trees[0], &strip, &waiting[i],
                                  &self->growths[self->growth_count++]));
  }
  for (dr_growth *growth = self->growths; growth < self->growths + self->growth_count; growth++) {
    for (int64_t *bit = growth->risen, i = 0; i < growth->risen_count; i++)
      ((uint8_t *)self->ups)[bit[i] / 8] |= (uint8_t)(1 << bit[i] % 8);
    dr_growth_release(growth);
  }
}

static void write_all(stream *self) {
  for (int leaf = 0; leaf < LEAVES && !self->failures; leaf++) {
    dr_panel panel = panel_of(self, leaf);
    dr_request request = request_for(streamed);
    request.output = part_of(request.output, (int)panel.first_row, (int)panel.first_col);
    dr_job job = {.threads = 1};
    dr_comparison found = {0};
    if (went_well(self, dr_panel_write(&job, self->problem, &panel, &request, &(dr_outcome){0})))
      went_well(self, dr_panel_compare(&job, self->problem, &panel, &request.output, &found));
    REQUIRE(found.bad_entries == 0);
  }
}

static bool run(void) {
  static stream self;
  memset(&self, 0, sizeof self);
  memset(streamed, 0, sizeof streamed);
  dr_survey survey = {0};
  dr_request request = request_for(streamed);
  if (!went_well(&self, dr_problem_open(&(dr_job){.threads = 1}, &INPUT, false, &self.problem)))
    return false;
  dr_problem_plan(self.problem);
  do
    take_census(&self, &survey);
  while (survey.needs_snapping && !self.failures);
  for (int tree = 0; tree < 2; tree++)
    went_well(&self, dr_tree_open(self.problem, &request, STRIPS, TIERS, &self.trees[tree]));
  if (!self.failures)
    grow(&self);
  write_all(&self);
  for (int tree = 0; tree < 2; tree++)
    dr_tree_release(self.trees[tree]);
  dr_problem_release(self.problem);
  return !self.failures;
}

int main(void) {
  uint64_t random = 1;
  for (int i = 0; i < ROWS * COLS; i++)
    values[i / COLS][i % COLS] = (double)(int64_t)(dr_random(&random) >> 11) * 0x1p-50 - 3;
  dr_job job = {.threads = 1};
  dr_problem *problem;
  dr_request request = request_for(whole);
  REQUIRE(dr_problem_survey(&job, &INPUT, &problem, &(dr_survey){0}) == DR_OK);
  REQUIRE(dr_problem_round(&job, problem, &request, &(dr_outcome){0}) == DR_OK);
  dr_problem_release(problem);
  REQUIRE(run() && !memcmp(whole, streamed, sizeof whole));
  for (int nth = 1; !EMULATED && (nth == 1 || fault_fired()); nth += 1 + nth / 30) {
    fail_nth_allocation(nth);
    REQUIRE(!run() || !memcmp(whole, streamed, sizeof whole));
  }
  return 0;
}
