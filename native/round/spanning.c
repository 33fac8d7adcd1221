// Kruskal's algorithm on classes of margins. The widest edges mostly connect the graph, so they go
// first, and only the few others that still join two trees are sorted. Before them all go the
// slack edges that are wide enough, since those keep the trees shallow.
#include "round/spanning.h"
#include <string.h>

// Four classes to an octave, the widest first.
enum { CLASSES = 4 * DR_GRID_BITS, LOOK_AHEAD = 16, BATCH = 65536 };
#define WIDE_MARGIN (DR_ONE / 8 * 3)
#define WIDE_SLACK_MARGIN (DR_ONE / 4)

// XORs over a vertex's forest edges, so that a leaf knows its own.
typedef struct {
  uint32_t degree;
  int32_t edges, neighbours;
} incidence;

typedef struct {
  const dr_job *job;
  dr_graph graph;
  dr_hubs hubs;  // each is the root of its set
  int32_t *sets; // of each vertex: another in its tree, or at the root minus the tree's size
  incidence *at;
  uint32_t *loads;
} spanner;

static inline int class_of(int64_t value) {
  uint64_t margin = (uint64_t)dr_margin(value) << 2;
  int top = 63 - __builtin_clzll(margin);
  return CLASSES - 1 - 4 * (top - 2) - (int)(margin >> (top - 2) & 3);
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

static inline bool is_hub(spanner self, int32_t vertex) {
  return (vertex == self.hubs.row) | (vertex == self.hubs.col);
}

static void join_all(spanner self, const int32_t *order, int64_t count) {
  const int32_t *rows = self.graph.lines[DR_ROW], *cols = self.graph.lines[DR_COL];
  for (int64_t i = 0; i < count && !dr_job_cancelled_at(self.job, i); i++) {
    __builtin_prefetch(&rows[order[dr_min(i + 2 * LOOK_AHEAD, count - 1)]]);
    int32_t coming = rows[order[dr_min(i + LOOK_AHEAD, count - 1)]];
    __builtin_prefetch(&self.sets[coming]);
    __builtin_prefetch(&self.at[coming]);
    int32_t ends[2] = {rows[order[i]], self.graph.rows + cols[order[i]]};
    int32_t a = find(self.sets, ends[0]), b = find(self.sets, ends[1]);
    bool a_is_hub = is_hub(self, a), b_is_hub = is_hub(self, b);
    if ((a == b) | (a_is_hub & b_is_hub) | (dr_pull_at(&self.graph, order[i]) != 0))
      continue;
    bool a_leads = a_is_hub | (!b_is_hub & (self.sets[a] < self.sets[b]));
    int32_t larger = a_leads ? a : b, smaller = a ^ b ^ larger;
    self.sets[larger] += self.sets[smaller];
    self.sets[smaller] = larger;
    for (int side = 0; side < 2; side++) {
      self.at[ends[side]].degree++;
      self.at[ends[side]].edges ^= order[i];
      self.at[ends[side]].neighbours ^= ends[!side];
    }
  }
}

static inline bool has_margin(int64_t value, int64_t least) {
  return (uint64_t)(value - least) <= (uint64_t)(DR_ONE - 2 * least);
}

// List the wide slack edges, and the other wide ones. It also counts each vertex's edges as its
// load.
static void list_wide(spanner self, int32_t *lists[2], int64_t counts[2]) {
  int32_t *restrict slack = lists[0], *restrict others = lists[1];
  uint32_t *restrict row_loads = self.loads, *restrict col_loads = self.loads + self.graph.rows;
  int64_t slack_count = 0, count = 0;
  int64_t early = self.hubs.row == DR_NO_HUB ? INT64_MIN : DR_SLACK_FREE;
  for (int64_t first = 0; first < self.graph.count && !dr_job_cancelled(self.job); first += BATCH) {
    for (int64_t i = first, end = dr_min(first + BATCH, self.graph.count); i < end; i++) {
      int64_t value = self.graph.values[i], code = self.graph.codes[i];
      row_loads[self.graph.lines[DR_ROW][i]]++;
      col_loads[self.graph.lines[DR_COL][i]]++;
      slack[slack_count] = others[count] = (int32_t)i;
      slack_count += (code == early) & has_margin(value, WIDE_SLACK_MARGIN);
      count += (code != early) & has_margin(value, WIDE_MARGIN);
    }
  }
  counts[0] = slack_count;
  counts[1] = count;
}

// The hubs' trees count as one.
static int64_t list_joining(spanner self, int32_t *restrict trees, int32_t *restrict list) {
  for (int32_t vertex = 0; vertex < self.graph.rows + self.graph.cols; vertex++) {
    int32_t root = find(self.sets, vertex);
    trees[vertex] = is_hub(self, root) ? self.hubs.row : root;
  }
  const int32_t *of_cols = trees + self.graph.rows;
  int64_t count = 0;
  for (int64_t first = 0; first < self.graph.count && !dr_job_cancelled(self.job); first += BATCH) {
    for (int64_t i = first, end = dr_min(first + BATCH, self.graph.count); i < end; i++) {
      list[count] = (int32_t)i;
      count += (trees[self.graph.lines[DR_ROW][i]] != of_cols[self.graph.lines[DR_COL][i]]) &
               (self.graph.values[i] != 0);
    }
  }
  return count;
}

static void sort_by_margin(const int64_t *values, const int32_t *list, int64_t count,
                           int32_t *order) {
  int64_t starts[CLASSES + 1] = {0};
  for (int64_t i = 0; i < count; i++)
    starts[class_of(values[list[i]]) + 1]++;
  for (int rank = 0; rank < CLASSES; rank++)
    starts[rank + 1] += starts[rank];
  for (int64_t i = 0; i < count; i++)
    order[starts[class_of(values[list[i]])]++] = list[i];
}

// Root the forest by taking off leaves, which works inward to the middle of each tree.
static int32_t peel(spanner self, int32_t *leaves, dr_branch *branches) {
  int32_t leaf_count = 0, count = 0;
  for (int32_t vertex = 0; vertex < self.graph.rows + self.graph.cols; vertex++) {
    leaves[leaf_count] = vertex;
    leaf_count += self.at[vertex].degree == 1;
  }
  for (int32_t i = 0; i < leaf_count; i++) {
    int32_t vertex = leaves[i];
    incidence leaf = self.at[vertex];
    if (leaf.degree == 0)
      continue;
    branches[count++] = (dr_branch){vertex, leaf.neighbours, leaf.edges, self.loads[vertex]};
    self.loads[leaf.neighbours] += self.loads[vertex];
    incidence *parent = &self.at[leaf.neighbours];
    parent->edges ^= leaf.edges;
    parent->neighbours ^= vertex;
    leaves[leaf_count] = leaf.neighbours;
    leaf_count += --parent->degree == 1;
  }
  // A move that crosses a branch has an end on either side of it, so the lighter side bounds them.
  for (int32_t i = count - 1; i >= 0; i--) {
    uint32_t whole_tree = self.loads[branches[i].vertex] = self.loads[branches[i].parent];
    branches[i].load = (uint32_t)dr_min(branches[i].load, whole_tree - branches[i].load);
  }
  return count;
}

int32_t dr_span(const dr_draw *draw, const dr_graph *graph, dr_branch *branches) {
  dr_arena arena = {0};
  int32_t vertices = graph->rows + graph->cols, branch_count = 0;
  spanner self = {draw->job,
                  *graph,
                  dr_hubs_of(graph),
                  DR_TAKE(&arena, int32_t, vertices),
                  DR_TAKE_ZEROED(&arena, incidence, vertices),
                  DR_TAKE_ZEROED(&arena, uint32_t, vertices)};
  int32_t *per_vertex = DR_TAKE(&arena, int32_t, vertices + 1);
  int32_t *list = DR_TAKE(&arena, int32_t, graph->count + 1);
  int32_t *order = dr_needed(draw, DR_TAKE(&arena, int32_t, graph->count + 1));
  if (order) {
    memset(self.sets, -1, (size_t)vertices * sizeof *self.sets);
    int64_t counts[2];
    list_wide(self, (int32_t *[]){order, list}, counts);
    join_all(self, order, counts[0]);
    join_all(self, list, counts[1]);
    int64_t count = list_joining(self, per_vertex, list);
    sort_by_margin(graph->values, list, count, order);
    join_all(self, order, count);
    branch_count = peel(self, per_vertex, branches);
  }
  dr_arena_release(&arena);
  return branch_count;
}
