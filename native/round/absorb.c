// Skip most of the bits: round the edges independently to a coarse grid, and let a spanning forest
// take up the differences. Each such move is an unbiased step round one cycle.
//
// The forest prefers edges with a wide margin from 0 and 1. By Hoeffding's inequality, one that n
// moves of range g pass through drifts by more than g √(24 n) with a chance below 10^-20.
#include "round/bits.h"
#include "round/spanning.h"

enum { LOOK_AHEAD = 16 };
// The grid may be too coarse for forest edges that carry this share of the edges. They are cut.
enum { CUT_SHARE = 32 };

typedef struct {
  const dr_draw *draw;
  const dr_part *graph;
  int64_t *values;
  int32_t vertices;
  dr_branch *branches; // children before their parents
  int32_t branch_count;
  int32_t *trees;  // of each vertex
  int64_t *excess; // of each vertex's sum
} absorber;

static inline void move_edge(absorber *self, int64_t index, int64_t value) {
  const dr_edge *edge = &self->graph->edges[index];
  int64_t change = value - self->values[index];
  self->excess[edge->row] += change;
  self->excess[self->graph->rows + edge->col] += change;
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
  for (int64_t i = 0; !valid && i < self->graph->count; i++)
    self->values[i] = self->graph->edges[i].value;
  return valid;
}

// Send every pulled edge to its end, which is all downhill. Returns whether that worked.
static bool settle_pulls(absorber *self) {
  const dr_part *graph = self->graph;
  if (self->draw->spaces->miss == 0)
    return true;
  dr_wide distance = 0;
  for (int64_t i = 0; i < graph->count; i++)
    if (dr_pull_of(&graph->edges[i]))
      distance += llabs(self->values[i] - (dr_pull_of(&graph->edges[i]) > 0 ? DR_ONE : 0));
  if (distance >= 512 * DR_ONE) // the excesses could overflow
    return false;
  for (int64_t i = 0; i < graph->count; i++)
    if (dr_pull_of(&graph->edges[i]))
      move_edge(self, i, dr_pull_of(&graph->edges[i]) > 0 ? DR_ONE : 0);
  return rebalance(self);
}

// The coarsest grid that a forest edge can bear, as a bit. The edge itself is not part of its load.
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
  while (grid < DR_GRID_BITS - 1 && (cut_load += loads[grid]) <= self->graph->count / CUT_SHARE)
    grid++;

  int32_t kept = 0;
  for (int32_t i = 0; i < self->branch_count; i++)
    if (bearable[i] >= grid)
      self->branches[kept++] = self->branches[i];
  self->branch_count = kept;
  for (int32_t vertex = 0; vertex < self->vertices; vertex++)
    self->trees[vertex] = vertex;
  for (int32_t i = kept - 1; i >= 0; i--)
    self->trees[self->branches[i].vertex] = self->trees[self->branches[i].parent];
  return grid;
}

static void round_within_trees(absorber *shared, int grid, bool pulls_remain) {
  absorber self = *shared;
  const dr_part graph = *self.graph;
  uint64_t random = dr_subkey(self.draw->key, DR_STAGE_ABSORB);
  int64_t low = ((int64_t)1 << grid) - 1;
  for (int64_t i = 0; i < graph.count && !dr_job_cancelled_at(self.draw->job, i); i++) {
    const dr_edge *edge = &graph.edges[i];
    if (self.trees[edge->row] == self.trees[graph.rows + edge->col] &&
        !(pulls_remain && dr_pull_of(edge)))
      move_edge(&self, i, (self.values[i] + ((int64_t)dr_random(&random) & low)) & ~low);
  }
}

int dr_absorb_low_bits(const dr_draw *draw, const dr_part *graph, int64_t *values) {
  dr_arena arena = {0};
  int32_t vertices = graph->rows + graph->cols;
  absorber self = {.draw = draw, .graph = graph, .values = values, .vertices = vertices};
  self.branches = DR_TAKE(&arena, dr_branch, vertices);
  self.trees = DR_TAKE(&arena, int32_t, vertices);
  self.excess = DR_TAKE_ZEROED(&arena, int64_t, vertices);
  uint8_t *bearable = dr_needed(draw, DR_TAKE(&arena, uint8_t, vertices));
  int grid = 0;
  if (bearable)
    self.branch_count = dr_span(draw, graph, self.branches);
  if (!dr_draw_stopped(draw)) {
    bool pulls_remain = !settle_pulls(&self);
    grid = choose_grid(&self, bearable);
    round_within_trees(&self, grid, pulls_remain);
    rebalance(&self);
  }
  dr_arena_release(&arena);
  return grid;
}
