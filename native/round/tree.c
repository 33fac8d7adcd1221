// The merge tree, which depends only on the input. Each node joins its children's forests and
// cancels cycles until it has one forest. The tiers of a strip are joined first, which completes
// its columns; then the strips, which completes the rows. With all slack added, nothing floats.
//
// Leaves run in any order, and whoever finishes a node's last child goes on to the node.
#include "round/draw.h"
#include <string.h>

typedef struct {
  int64_t parent, first_child; // the root has no parent, and a leaf no children
  int children, unfinished;
  int64_t closes_strip; // the strip whose columns this node completes, or NONE
  dr_part forest;       // owned, until the parent takes it
} node;

enum { NONE = -1 };

typedef struct {
  const dr_draw *draw;
  dr_leaf_maker *make_leaf;
  node *nodes;
  int64_t count, tiers;
} tree;

// Give parents to each of `runs` runs of `length` nodes from `first`, until each run has one.
// Returns the first of those.
static int64_t add_levels(tree *self, int64_t first, int64_t runs, int64_t length) {
  int fan_in = self->draw->problem->plan.fan_in;
  while (length > 1) {
    int64_t parents = dr_round_up(length, fan_in) / fan_in, first_parent = self->count;
    for (int64_t index = 0; index < runs * parents; index++) {
      int64_t run_start = first + index / parents * length, place = index % parents;
      int64_t from = run_start + place * length / parents;
      int children = (int)(run_start + (place + 1) * length / parents - from);
      for (int child = 0; child < children; child++)
        self->nodes[from + child].parent = self->count;
      self->nodes[self->count++] = (node){NONE, from, children, children, NONE, {0}};
    }
    first = first_parent;
    length = parents;
  }
  return first;
}

// Tiers share their columns and strips share their rows; the other side's numbers are shifted.
static bool join_children(tree *self, dr_workspace *space, const node *parent, dr_part *joined) {
  node *children = self->nodes + parent->first_child;
  int64_t count = 0;
  for (int child = 0; child < parent->children; child++)
    count += children[child].forest.count;
  *joined = (dr_part){.edges = DR_SCRATCH(self->draw, space, EDGES, dr_edge, count),
                      .closed = children->forest.closed};
  for (int child = 0; joined->edges && child < parent->children; child++) {
    dr_part *part = &children[child].forest;
    int32_t first_row = part->closed ? 0 : joined->rows,
            first_col = part->closed ? joined->cols : 0;
    for (int64_t i = 0; i < part->count; i++) {
      dr_edge edge = part->edges[i];
      edge.row += first_row;
      edge.col += first_col;
      joined->edges[joined->count++] = edge;
    }
    joined->rows = first_row + part->rows;
    joined->cols = first_col + part->cols;
    free(part->edges);
    part->edges = NULL;
  }
  return joined->edges != NULL;
}

static bool add_slack(const tree *self, dr_workspace *space, const node *at, dr_part *part) {
  const dr_problem *problem = self->draw->problem;
  int64_t lines = (int64_t)part->rows + part->cols + 2;
  part->edges = DR_SCRATCH(self->draw, space, EDGES, dr_edge, part->count + lines);
  uint64_t *sums = DR_SCRATCH(self->draw, space, VERTICES, uint64_t, lines);
  if (!part->edges || !sums)
    return false;
  if (at->closes_strip != NONE && !part->closed) {
    const uint8_t *flags = problem->col_flags + at->closes_strip * problem->plan.tile_cols;
    space->miss += dr_close_columns(part, flags, sums);
  }
  if (at->parent == NONE) {
    space->floating[DR_STAGE_CYCLES] += part->count;
    space->miss += dr_close_rows(part, problem, sums);
  }
  return true;
}

// A whole column has no edges or several, so fewer columns than rows are left. Renumber those.
static bool drop_empty_columns(const dr_draw *draw, dr_workspace *space, dr_part *part) {
  int32_t *numbers = DR_SCRATCH(draw, space, VERTICES, int32_t, part->cols);
  if (!numbers)
    return false;
  memset(numbers, NONE, (size_t)part->cols * sizeof *numbers);
  part->cols = 0;
  for (int64_t i = 0; i < part->count; i++) {
    int32_t *number = &numbers[part->edges[i].col];
    if (*number == NONE)
      *number = part->cols++;
    part->edges[i].col = *number;
  }
  return true;
}

static bool reduce(tree *self, dr_workspace *space, int64_t index, dr_part part) {
  const dr_draw *draw = self->draw;
  node *at = &self->nodes[index];
  uint64_t key = dr_subkey(dr_subkey(draw->key, DR_STAGE_CYCLES), (uint64_t)index);
  if (!add_slack(self, space, at, &part) || !dr_cancel_cycles(draw, space, key, &part))
    return false;
  if (at->parent == NONE) {
    space->floating[DR_STAGE_FOREST] += part.count;
    dr_lap(space, DR_STAGE_FOREST);
    return true;
  }
  if (part.closed && !drop_empty_columns(draw, space, &part))
    return false;
  size_t bytes = (size_t)part.count * sizeof(dr_edge);
  at->forest = part;
  at->forest.edges = dr_needed(draw, malloc(bytes + 1));
  if (at->forest.edges)
    memcpy(at->forest.edges, part.edges, bytes);
  dr_lap(space, DR_STAGE_CYCLES);
  return at->forest.edges != NULL;
}

static void climb_from_leaf(void *context, int64_t index, int worker) {
  tree *self = context;
  dr_workspace *space = &self->draw->spaces[worker];
  dr_part part;
  space->lap_start = dr_now();
  if (dr_draw_stopped(self->draw) ||
      !self->make_leaf(self->draw, space, index / self->tiers, index % self->tiers, &part))
    return;
  while (reduce(self, space, index, part)) {
    index = self->nodes[index].parent;
    if (index == NONE || __atomic_sub_fetch(&self->nodes[index].unfinished, 1, __ATOMIC_ACQ_REL) ||
        !join_children(self, space, &self->nodes[index], &part))
      return;
  }
}

void dr_merge_tree(const dr_draw *draw, int64_t strips, int64_t tiers, dr_leaf_maker *make_leaf) {
  int64_t leaves = strips * tiers;
  tree self = {draw, make_leaf, DR_SCRATCH(draw, draw->spaces, TREE, node, 3 * leaves), leaves,
               tiers};
  if (!self.nodes)
    return;
  for (int64_t leaf = 0; leaf < leaves; leaf++)
    self.nodes[leaf] = (node){NONE, NONE, 0, 0, NONE, {0}};
  int64_t first_strip = add_levels(&self, 0, strips, tiers);
  for (int64_t strip = 0; strip < strips; strip++)
    self.nodes[first_strip + strip].closes_strip = strip;
  add_levels(&self, first_strip, 1, strips);

  dr_team_run(draw->team, leaves, climb_from_leaf, &self);
  for (int64_t index = 0; index < self.count; index++)
    free(self.nodes[index].forest.edges);
}
