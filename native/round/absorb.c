// Absorbing by a forest: round the edges independently to a coarse grid, and let a spanning forest
// take up the differences. Each such move is an unbiased step round one cycle.
//
// The forest prefers edges with a wide margin from 0 and 1. By Hoeffding's inequality, one that n
// moves of range g pass through drifts by more than g √(24 n) with a chance below 10^-20.
//
// Where lines have slack, most hang straight from the slack row or the slack column, and few moves
// pass through any forest edge. The edges between those two trees would all load the one edge that
// joined them, so none does: they are rounded against each other, in a chain of pivotal steps.
#include "round/bits.h"
#include <string.h>

enum { LOOK_AHEAD = 16, BATCH = 1024, TASK_EDGES = 16 * BATCH };
// The grid may be too coarse for forest edges that carry this share of the edges. They are cut.
enum { CUT_SHARE = 32 };

typedef struct {
  const dr_draw *draw;
  const dr_graph *graph;
  int64_t *values, *originals;
  int32_t vertices;
  dr_hubs hubs;
  dr_branch *branches; // children before their parents
  int32_t branch_count;
  int32_t *trees;  // of each vertex
  int64_t *excess; // of each vertex's sum
  int64_t unit;    // of the grid
  bool pulls_remain;
  int64_t *last_crossings; // that each task leaves
} absorber;

static inline void move_edge(absorber *self, int64_t index, int64_t value) {
  int64_t change = value - self->values[index];
  self->excess[self->graph->lines[DR_ROW][index]] += change;
  self->excess[self->graph->rows + self->graph->lines[DR_COL][index]] += change;
  self->values[index] = value;
}

// Pass every excess up the forest. If the sums cannot be restored so, undo all moves.
static bool rebalance(absorber *self) {
  bool valid = true;
  for (int32_t i = 0; valid && i < self->branch_count; i++) {
    dr_branch at = self->branches[i];
    dr_branch coming = self->branches[dr_min(i + LOOK_AHEAD, self->branch_count - 1)];
    __builtin_prefetch(&self->values[coming.edge]);
    __builtin_prefetch(&self->excess[coming.parent]);
    int64_t value = self->values[at.edge] -= self->excess[at.vertex];
    self->excess[at.parent] -= self->excess[at.vertex];
    self->excess[at.vertex] = 0;
    valid = value >= 0 && value <= DR_ONE && llabs(self->excess[at.parent]) < 512 * DR_ONE;
  }
  for (int32_t vertex = 0; vertex < self->vertices; vertex++) {
    valid &= self->excess[vertex] == 0;
    self->excess[vertex] = 0;
  }
  if (!valid)
    memcpy(self->values, self->originals, (size_t)self->graph->count * sizeof *self->values);
  return valid;
}

static void label_trees(absorber *self) {
  for (int32_t vertex = 0; vertex < self->vertices; vertex++)
    self->trees[vertex] = vertex;
  for (int32_t i = self->branch_count - 1; i >= 0; i--)
    self->trees[self->branches[i].vertex] = self->trees[self->branches[i].parent];
}

static dr_hubs trees_of_hubs(const absorber *self) {
  if (self->hubs.row == DR_NO_HUB)
    return self->hubs;
  return (dr_hubs){self->trees[self->hubs.row], self->trees[self->hubs.col]};
}

// 0 unless the edge joins the hubs' trees. Then 1 if its row is in the slack row's, and else -1.
static inline int crossing(dr_hubs trees, int32_t of_row, int32_t of_col) {
  return ((of_row == trees.row) & (of_col == trees.col)) -
         ((of_row == trees.col) & (of_col == trees.row));
}

// Pass what one hub's tree has too much to the other's, over a wide edge between them.
static void bridge_hubs(absorber *self) {
  const dr_graph *graph = self->graph;
  label_trees(self);
  dr_hubs trees = trees_of_hubs(self);
  dr_wide surplus = 0;
  for (int32_t vertex = 0; vertex < self->vertices; vertex++)
    if (self->trees[vertex] == trees.row)
      surplus += vertex < graph->rows ? self->excess[vertex] : -self->excess[vertex];
  for (int64_t i = 0; surplus && i < graph->count; i++) {
    int32_t row = graph->lines[DR_ROW][i], col = graph->lines[DR_COL][i];
    int sign = crossing(trees, self->trees[row], self->trees[graph->rows + col]);
    if (sign && dr_margin(self->values[i]) > dr_magnitude(surplus)) {
      move_edge(self, i, self->values[i] - sign * (int64_t)surplus);
      return;
    }
  }
}

// Send every pulled edge to the end that it should have. Returns whether that worked.
static bool settle_pulls(absorber *self) {
  const dr_graph *graph = self->graph;
  if (self->draw->spaces->miss == 0)
    return true;
  dr_wide distance = 0;
  for (int64_t i = 0; i < graph->count; i++)
    if (dr_pull_at(graph, i))
      distance += llabs(self->values[i] - (dr_pull_at(graph, i) > 0 ? DR_ONE : 0));
  if (distance >= 512 * DR_ONE) // the excesses could overflow
    return false;
  for (int64_t i = 0; i < graph->count; i++)
    if (dr_pull_at(graph, i))
      move_edge(self, i, dr_pull_at(graph, i) > 0 ? DR_ONE : 0);
  bridge_hubs(self);
  return rebalance(self);
}

// The coarsest grid that a forest edge can bear, as a bit.
static int bearable_grid(const absorber *self, dr_branch at) {
  double moves = (double)at.load, spread = moves < 24 ? moves : sqrt(24 * moves);
  uint64_t grid = (uint64_t)((double)dr_margin(self->values[at.edge]) / spread);
  return 63 - __builtin_clzll(grid | 1);
}

// Choose the grid, cut the forest edges that cannot bear it, and label the trees that are left.
static int choose_grid(absorber *self, uint8_t *bearable) {
  int64_t loads[DR_GRID_BITS] = {0}, cut_load = 0;
  for (int32_t i = 0; i < self->branch_count; i++) {
    bearable[i] = (uint8_t)bearable_grid(self, self->branches[i]);
    loads[bearable[i]] += self->branches[i].load;
  }
  int grid = 0;
  int coarsest = DR_GRID_BITS - (int)dr_max(self->draw->problem->plan.fewest_bits, 1);
  while (grid < coarsest && (cut_load += loads[grid]) <= self->graph->count / CUT_SHARE)
    grid++;

  int32_t kept = 0;
  for (int32_t i = 0; i < self->branch_count; i++)
    if (bearable[i] >= grid)
      self->branches[kept++] = self->branches[i];
  self->branch_count = kept;
  label_trees(self);
  return grid;
}

// An edge between the hubs' trees is known by twice its index, plus 1 if it crosses backwards. Its
// part is the low bits of what it carries forwards.
typedef struct {
  int64_t crossing, part;
} crossing_part;

enum { NO_CROSSING = -1 };

static inline int64_t forwards(int64_t crossing, int64_t amount) {
  return (amount ^ -(crossing & 1)) + (crossing & 1);
}

static inline void set_part(int64_t *values, int64_t crossing, int64_t part, int64_t unit) {
  int64_t *value = &values[crossing >> 1];
  *value = forwards(crossing, (forwards(crossing, *value) & -unit) + part);
}

// Bring all onto the grid but one, which it returns.
static int64_t pivot_crossings(int64_t *values, const int64_t *crossings, int64_t count,
                               int64_t unit, uint64_t random) {
  if (!count)
    return NO_CROSSING;
  crossing_part old = {*crossings, forwards(*crossings, values[*crossings >> 1]) & (unit - 1)};
  for (int64_t i = 1; i < count; i++) {
    crossing_part next = {crossings[i],
                          forwards(crossings[i], values[crossings[i] >> 1]) & (unit - 1)};
    int64_t sum = old.part + next.part;
    bool old_stays = dr_old_part_stays(old.part, next.part, unit, &random);
    int64_t swap = (old.crossing ^ next.crossing) & -(int64_t)old_stays;
    set_part(values, old.crossing ^ swap, sum & unit, unit);
    old = (crossing_part){next.crossing ^ swap, sum & (unit - 1)};
  }
  set_part(values, old.crossing, old.part, unit);
  return old.crossing;
}

static void round_edges(void *context, int64_t task, int worker) {
  (void)worker;
  const absorber self = *(absorber *)context;
  const int32_t *rows = self.graph->lines[DR_ROW], *cols = self.graph->lines[DR_COL];
  const int32_t *of_rows = self.trees, *of_cols = self.trees + self.graph->rows;
  dr_hubs trees = trees_of_hubs(&self);
  uint64_t random = dr_subkey(dr_subkey(self.draw->key, DR_STAGE_ABSORB), (uint64_t)task + 1);
  int64_t end = dr_min((task + 1) * TASK_EDGES, self.graph->count), crossings[BATCH + 2];
  int64_t *restrict values = self.values, count = 0;
  for (int64_t first = task * TASK_EDGES; first < end && !dr_job_cancelled(self.draw->job);
       first += BATCH) {
    for (int64_t i = first; i < dr_min(first + BATCH, end); i++) {
      if (self.pulls_remain && dr_pull_at(self.graph, i))
        continue;
      int32_t of_row = of_rows[rows[i]], of_col = of_cols[cols[i]];
      int64_t low = (self.unit - 1) & -(int64_t)(of_row == of_col);
      values[i] = (values[i] + ((int64_t)dr_random(&random) & low)) & ~low;
      int sign = crossing(trees, of_row, of_col);
      crossings[count] = 2 * i + (sign < 0);
      count += sign & 1;
    }
    *crossings = pivot_crossings(values, crossings, count, self.unit, dr_random(&random));
    count = count > 0;
  }
  self.last_crossings[task] = count ? *crossings : NO_CROSSING;
}

static void find_excess(void *context, int64_t side, int worker) {
  (void)worker;
  const absorber self = *(absorber *)context;
  const int32_t *lines = self.graph->lines[side];
  int64_t *restrict excess = self.excess + (side ? self.graph->rows : 0);
  for (int64_t i = 0, count = self.graph->count; i < count; i++)
    excess[lines[i]] += self.values[i] - self.originals[i];
}

static void round_to_grid(absorber *self, int64_t tasks) {
  dr_team_share(self->draw->team, tasks, round_edges, self);
  int64_t count = 0;
  for (int64_t task = 0; task < tasks; task++) {
    self->last_crossings[count] = self->last_crossings[task];
    count += self->last_crossings[task] != NO_CROSSING;
  }
  uint64_t random = dr_subkey(dr_subkey(self->draw->key, DR_STAGE_ABSORB), 0);
  pivot_crossings(self->values, self->last_crossings, count, self->unit, random);
  dr_team_run(self->draw->team, 2, find_excess, self);
}

int dr_absorb_by_forest(const dr_draw *draw, const dr_graph *graph, dr_branch *branches,
                        int32_t branch_count) {
  dr_arena arena = {0};
  int32_t vertices = graph->rows + graph->cols;
  int64_t tasks = dr_round_up(graph->count, TASK_EDGES) / TASK_EDGES;
  absorber self = {
      .draw = draw,
      .graph = graph,
      .values = graph->values,
      .originals = DR_TAKE(&arena, int64_t, graph->count),
      .vertices = vertices,
      .hubs = dr_hubs_of(graph),
      .branches = branches,
      .branch_count = branch_count,
      .trees = DR_TAKE(&arena, int32_t, vertices),
      .excess = DR_TAKE_ZEROED(&arena, int64_t, vertices),
      .last_crossings = DR_TAKE(&arena, int64_t, tasks),
  };
  uint8_t *bearable = DR_TAKE(&arena, uint8_t, vertices);
  int grid = 0;
  if (dr_needed(draw, arena.failed ? NULL : bearable)) {
    size_t bytes = (size_t)graph->count * sizeof *graph->values;
    memcpy(self.originals, graph->values, bytes);
    self.pulls_remain = !settle_pulls(&self);
    grid = choose_grid(&self, bearable);
    self.unit = (int64_t)1 << grid;
    round_to_grid(&self, tasks);
    rebalance(&self);
  }
  dr_arena_release(&arena);
  return grid;
}
