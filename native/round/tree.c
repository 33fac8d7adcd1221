// The merge tree, which depends only on the input. Each node joins its children's forests and
// cancels cycles until it has one forest. The tiers of a strip are joined first, which completes
// its columns; then the strips, which completes the rows. With all slack added, nothing floats.
//
// Leaves run in any order, and whoever finishes a node's last child goes on to the node.
#include "round/tree.h"
#include <string.h>

enum { NONE = -1 };

// Some nodes in a row, and their parent.
typedef struct {
  int64_t first, parent;
  int count;
} family;

static int64_t parents_of_run(const dr_merger *self, int level) {
  return dr_round_up(self->levels[level].length, self->fan_in) / self->fan_in;
}

static void add_levels(dr_merger *self, int64_t runs) {
  for (; self->levels[self->height].length > 1; self->height++) {
    dr_level top = self->levels[self->height];
    self->levels[self->height + 1] =
        (dr_level){top.first + runs * top.length, parents_of_run(self, self->height)};
  }
}

void dr_merger_start(dr_merger *self, int64_t strips, int64_t tiers, int fan_in) {
  *self = (dr_merger){.fan_in = fan_in, .tiers = tiers, .lock = PTHREAD_MUTEX_INITIALIZER};
  self->levels[0].length = tiers;
  add_levels(self, strips);
  self->strip_level = self->height;
  self->levels[self->height].length = strips;
  add_levels(self, 1);
}

static int level_of(const dr_merger *self, int64_t node) {
  int level = self->height;
  while (node < self->levels[level].first)
    level--;
  return level;
}

// A run's nodes are shared out evenly among its parents.
static family children_of(const dr_merger *self, int64_t parent) {
  int level = level_of(self, parent) - 1;
  int64_t length = self->levels[level].length, parents = parents_of_run(self, level);
  int64_t index = parent - self->levels[level + 1].first, place = index % parents;
  int64_t from = place * length / parents, to = (place + 1) * length / parents;
  return (family){self->levels[level].first + index / parents * length + from, parent,
                  (int)(to - from)};
}

static family family_of(const dr_merger *self, int64_t node) {
  int level = level_of(self, node);
  int64_t length = self->levels[level].length, parents = parents_of_run(self, level);
  int64_t index = node - self->levels[level].first;
  int64_t place = ((index % length + 1) * parents - 1) / length;
  return children_of(self, self->levels[level + 1].first + index / length * parents + place);
}

static int64_t first_leaf_of(const dr_merger *self, int64_t node) {
  while (level_of(self, node) > 0)
    node = children_of(self, node).first;
  return node;
}

// Leave a forest to wait, or if it is the last of its family, take them all into `children`.
static bool meet_siblings(dr_merger *self, const dr_draw *draw, dr_forest own, family all,
                          dr_forest *children) {
  pthread_mutex_lock(&self->lock);
  dr_forest *waiting = dr_needed(draw, DR_FIT(&self->waiting, dr_forest, self->waiting_count + 1));
  int present = 0;
  if (waiting)
    waiting[self->waiting_count++] = own;
  else
    free(own.edges);
  for (int64_t i = 0; waiting && i < self->waiting_count; i++)
    present += (uint64_t)(waiting[i].node - all.first) < (uint64_t)all.count;
  for (int64_t i = self->waiting_count - 1; present == all.count && i >= 0; i--) {
    if ((uint64_t)(waiting[i].node - all.first) < (uint64_t)all.count) {
      children[waiting[i].node - all.first] = waiting[i];
      waiting[i] = waiting[--self->waiting_count];
    }
  }
  pthread_mutex_unlock(&self->lock);
  return present == all.count;
}

// Tiers share their columns and strips share their rows; the other side's numbers are shifted.
static bool join(const dr_draw *draw, dr_workspace *space, const dr_forest *children,
                 int child_count, dr_part *joined) {
  int64_t count = 0;
  for (int child = 0; child < child_count; child++)
    count += children[child].count;
  *joined = (dr_part){.edges = DR_SCRATCH(draw, space, EDGES, dr_edge, count),
                      .closed = children->closed};
  for (const dr_forest *part = children; part < children + child_count; part++) {
    int32_t first_row = part->closed ? 0 : joined->rows,
            first_col = part->closed ? joined->cols : 0;
    for (int64_t i = 0; joined->edges && i < part->count; i++) {
      dr_edge edge = part->edges[i];
      edge.row += first_row;
      edge.col += first_col;
      joined->edges[joined->count++] = edge;
    }
    joined->rows = first_row + part->rows;
    joined->cols = first_col + part->cols;
    free(part->edges);
  }
  return joined->edges != NULL;
}

static bool is_root(const dr_merger *self, int64_t node) {
  return node == self->levels[self->height].first;
}

static bool add_slack(const dr_merger *self, const dr_draw *draw, dr_workspace *space, int64_t node,
                      dr_part *part) {
  const dr_problem *problem = draw->problem;
  int64_t lines = (int64_t)part->rows + part->cols + 2;
  part->edges = DR_SCRATCH(draw, space, EDGES, dr_edge, part->count + lines);
  uint64_t *sums = DR_SCRATCH(draw, space, VERTICES, uint64_t, lines);
  if (!part->edges || !sums)
    return false;
  if (is_root(self, node))
    space->floating[DR_STAGE_CYCLES] += part->count;
  if (level_of(self, node) == self->strip_level && !part->closed) {
    int64_t first_col = (node - self->levels[self->strip_level].first) * problem->plan.tile_cols;
    space->miss +=
        dr_close_columns(part, problem->col_flags + (first_col - problem->first_col), sums);
  }
  if (is_root(self, node))
    space->miss += dr_close_rows(part, problem, sums);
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

// Returns whether there is a forest for the node's parent.
static bool reduce(const dr_merger *self, const dr_draw *draw, dr_workspace *space, int64_t node,
                   dr_part *part) {
  uint64_t key = dr_subkey(dr_subkey(draw->key, DR_STAGE_CYCLES), (uint64_t)node);
  if (!add_slack(self, draw, space, node, part) || !dr_cancel_cycles(draw, space, key, part))
    return false;
  if (is_root(self, node)) {
    space->floating[DR_STAGE_FOREST] += part->count;
    dr_lap(space, DR_STAGE_FOREST);
    return false;
  }
  bool done = !part->closed || drop_empty_columns(draw, space, part);
  dr_lap(space, DR_STAGE_CYCLES);
  return done;
}

void dr_merger_add_forest(dr_merger *self, const dr_draw *draw, dr_workspace *space, int64_t node,
                          dr_part part, int64_t first_bit) {
  dr_draw above = *draw;
  above.ups = self->lists_risen ? NULL : draw->ups;
  dr_forest children[DR_MAX_FAN_IN];
  do {
    family all = family_of(self, node);
    dr_edge *edges = dr_needed(draw, malloc((size_t)part.count * sizeof *edges + 1));
    if (!edges)
      return;
    for (int64_t i = 0; i < part.count; i++) {
      edges[i] = part.edges[i];
      edges[i].entry += edges[i].entry >= 0 ? first_bit : 0;
    }
    int64_t home = first_leaf_of(self, all.first);
    dr_forest own = {node, home, edges, part.count, part.rows, part.cols, part.closed};
    if (!meet_siblings(self, draw, own, all, children) ||
        !join(draw, space, children, all.count, &part))
      return;
    node = all.parent;
    first_bit = 0;
  } while (reduce(self, &above, space, node, &part));
}

void dr_merger_add_leaf(dr_merger *self, const dr_draw *draw, dr_workspace *space, int64_t strip,
                        int64_t tier, dr_leaf_maker *make_leaf, int64_t first_bit) {
  int64_t node = strip * self->tiers + tier;
  dr_part part;
  space->lap_start = dr_now();
  if (!dr_draw_stopped(draw) && make_leaf(draw, space, strip, tier, &part) &&
      reduce(self, draw, space, node, &part))
    dr_merger_add_forest(self, draw, space, node, part, first_bit);
}

void dr_merger_prune(dr_merger *self, int64_t first_leaf) {
  dr_forest *waiting = self->waiting.data;
  for (int64_t i = self->waiting_count - 1; i >= 0; i--) {
    if (waiting[i].home < first_leaf) {
      free(waiting[i].edges);
      waiting[i] = waiting[--self->waiting_count];
    }
  }
}

void dr_merger_end(dr_merger *self) {
  dr_merger_prune(self, INT64_MAX);
  free(self->waiting.data);
  pthread_mutex_destroy(&self->lock);
}

typedef struct {
  dr_merger merger;
  const dr_draw *draw;
  dr_leaf_maker *make_leaf;
} whole_tree;

static void add_leaf(void *context, int64_t leaf, int worker) {
  whole_tree *self = context;
  int64_t tiers = self->merger.tiers;
  dr_merger_add_leaf(&self->merger, self->draw, &self->draw->spaces[worker], leaf / tiers,
                     leaf % tiers, self->make_leaf, 0);
}

void dr_merge_tree(const dr_draw *draw, int64_t strips, int64_t tiers, dr_leaf_maker *make_leaf) {
  whole_tree self;
  self.draw = draw;
  self.make_leaf = make_leaf;
  dr_merger_start(&self.merger, strips, tiers, draw->problem->plan.fan_in);
  // Few leaves may be in the caches of the threads that surveyed them. Many go in order, so that
  // few forests wait.
  bool are_few = strips * tiers <= 8 * dr_team_size(draw->team);
  (are_few ? dr_team_share : dr_team_run)(draw->team, strips * tiers, add_leaf, &self);
  dr_merger_end(&self.merger);
}
