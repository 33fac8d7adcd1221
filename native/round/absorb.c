// Skip most of the bits: round the edges independently to a coarse grid, and let a spanning forest
// take up the differences. Each such move is an unbiased step round one cycle.
//
// The forest prefers edges with a wide margin from 0 and 1. By Hoeffding's inequality, one that n
// moves of range g pass through drifts by more than g √(24 n) with a chance below 10^-20.
#include "round/bits.h"
#include <string.h>

// Margins fall into classes, four to an octave and the widest first.
enum { CLASSES = 4 * DR_GRID_BITS, PULLED = CLASSES, LOOK_AHEAD = 16 };
// The grid may be too coarse for forest edges that carry this share of the edges. They are cut.
enum { CUT_SHARE = 32 };

// A vertex, with its edge to its parent. Rows come first.
typedef struct {
  int32_t vertex, parent, edge;
  uint32_t load; // at most this many edges leave its subtree
} branch;

typedef struct {
  const dr_draw *draw;
  const dr_part *graph;
  int64_t *values;
  int32_t vertices;
  branch *branches; // children before their parents
  int32_t branch_count;
  int32_t *trees;  // of each vertex
  int64_t *excess; // of each vertex's sum
} absorber;

typedef struct {
  uint32_t degree, load;
  int32_t edges, neighbours; // XORs over the forest, so that a leaf knows its own
} incidence;

static inline int64_t margin_of(int64_t value) {
  return dr_min(value, DR_ONE - value);
}

static inline int class_of(const dr_edge *edge) {
  uint64_t margin = (uint64_t)margin_of(edge->value) << 2;
  int top = 63 - __builtin_clzll(margin);
  return dr_pull_of(edge) ? PULLED : CLASSES - 1 - 4 * (top - 2) - (int)(margin >> (top - 2) & 3);
}

static inline int32_t find(int32_t *sets, int32_t vertex) {
  while (sets[vertex] >= 0) {
    int32_t parent = sets[vertex], grandparent = sets[parent];
    if (grandparent < 0)
      return parent;
    vertex = sets[vertex] = grandparent;
  }
  return vertex;
}

// Returns how many edges may join the forest. It also counts each vertex's edges as its load.
static int64_t sort_by_margin(const absorber *self, incidence *at, uint8_t *classes,
                              int32_t *order) {
  const dr_part graph = *self->graph;
  int64_t starts[CLASSES + 2] = {0};
  for (int64_t i = 0; i < graph.count; i++) {
    if (dr_job_cancelled_at(self->draw->job, i))
      return 0;
    int rank = class_of(&graph.edges[i]);
    classes[i] = (uint8_t)rank;
    starts[rank + 1]++;
    at[graph.edges[i].row].load++;
    at[graph.rows + graph.edges[i].col].load++;
  }
  for (int rank = 0; rank <= CLASSES; rank++)
    starts[rank + 1] += starts[rank];
  int64_t free_edges = starts[PULLED];
  for (int64_t i = 0; i < graph.count; i++)
    order[starts[classes[i]]++] = (int32_t)i;
  return free_edges;
}

// Kruskal's algorithm.
static void span(absorber *self, incidence *at, const int32_t *order, int64_t count) {
  const dr_edge *edges = self->graph->edges;
  int32_t *sets = memset(self->trees, -1, (size_t)self->vertices * sizeof *sets);
  for (int64_t i = 0; i < count && !dr_job_cancelled_at(self->draw->job, i); i++) {
    __builtin_prefetch(&edges[order[dr_min(i + LOOK_AHEAD, count - 1)]]);
    int32_t ends[2] = {edges[order[i]].row, self->graph->rows + edges[order[i]].col};
    int32_t a = find(sets, ends[0]), b = find(sets, ends[1]);
    if (a == b)
      continue;
    int32_t larger = sets[a] < sets[b] ? a : b, smaller = a ^ b ^ larger;
    sets[larger] += sets[smaller];
    sets[smaller] = larger;
    for (int side = 0; side < 2; side++) {
      at[ends[side]].degree++;
      at[ends[side]].edges ^= order[i];
      at[ends[side]].neighbours ^= ends[!side];
    }
  }
}

// Root the forest by taking off leaves, which works inward to the middle of each tree.
static void peel(absorber *self, incidence *at) {
  int32_t *leaves = self->trees, leaf_count = 0;
  for (int32_t vertex = 0; vertex < self->vertices; vertex++)
    if (at[vertex].degree == 1)
      leaves[leaf_count++] = vertex;
  for (int32_t i = 0; i < leaf_count; i++) {
    incidence leaf = at[leaves[i]];
    if (leaf.degree == 0)
      continue;
    uint32_t load = (uint32_t)dr_min(leaf.load, 2 * self->graph->count - leaf.load);
    self->branches[self->branch_count++] = (branch){leaves[i], leaf.neighbours, leaf.edges, load};
    incidence *parent = &at[leaf.neighbours];
    parent->load += leaf.load;
    parent->edges ^= leaf.edges;
    parent->neighbours ^= leaves[i];
    if (--parent->degree == 1)
      leaves[leaf_count++] = leaf.neighbours;
  }
}

static bool grow_forest(absorber *self) {
  dr_arena arena = {0};
  incidence *at = DR_TAKE_ZEROED(&arena, incidence, self->vertices);
  uint8_t *classes = DR_TAKE(&arena, uint8_t, self->graph->count);
  int32_t *order = dr_needed(self->draw, DR_TAKE(&arena, int32_t, self->graph->count));
  if (order) {
    span(self, at, order, sort_by_margin(self, at, classes, order));
    peel(self, at);
  }
  dr_arena_release(&arena);
  return !dr_draw_stopped(self->draw);
}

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
    branch at = self->branches[i];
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
static int bearable_grid(const absorber *self, branch at) {
  double moves = (double)at.load, spread = moves < 24 ? moves : sqrt(24 * moves);
  uint64_t grid = (uint64_t)((double)margin_of(self->values[at.edge]) / spread);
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
  self.branches = DR_TAKE(&arena, branch, vertices);
  self.trees = DR_TAKE(&arena, int32_t, vertices);
  self.excess = DR_TAKE_ZEROED(&arena, int64_t, vertices);
  uint8_t *bearable = dr_needed(draw, DR_TAKE(&arena, uint8_t, vertices));
  int grid = 0;
  if (bearable && grow_forest(&self)) {
    bool pulls_remain = !settle_pulls(&self);
    grid = choose_grid(&self, bearable);
    round_within_trees(&self, grid, pulls_remain);
    rebalance(&self);
  }
  dr_arena_release(&arena);
  return grid;
}
