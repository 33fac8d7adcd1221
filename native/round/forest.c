// Cancel cycles (Gandhi, Khuller, Parthasarathy and Srinivasan, 2006) in a parent-pointer forest.
//
// The lines of one side join the forest one at a time, each with all its edges. That line, the hub,
// is the root of its tree, so an edge closes a cycle exactly when its other end leads up to the
// hub. A step round the cycle makes at least one edge whole. The hub gathers many children, which
// keeps the trees shallow and the cycles short.
#include "round/draw.h"
#include <string.h>

enum { ROOT = -1 };
enum { FELL, ROSE, IN_FOREST, UNTOUCHED }; // what became of an edge

// A vertex and its edge to its parent. The flow is the edge's value if the vertex is a row, and one
// minus it otherwise, so that a step adds the same amount all the way up.
typedef struct {
  int32_t parent, edge;
  int64_t flow;
} node;

typedef struct {
  node *nodes; // the rows, then the columns
  uint8_t *fates;
  const dr_edge *edges;
  int32_t rows;
  bool has_pulls;
  uint64_t random;
} forest;

static inline bool is_whole(int64_t flow) {
  return (flow & (DR_ONE - 1)) == 0;
}

static inline void settle(forest *self, int32_t vertex, node link) {
  self->fates[link.edge] = (link.flow != 0) == (vertex < self->rows) ? ROSE : FELL;
}

static inline node reversed(int32_t vertex, node link) {
  return (node){vertex, link.edge, DR_ONE - link.flow};
}

// Make `vertex` the root of its tree, and hang the tree by `link`.
static void hang(node *nodes, int32_t vertex, node link) {
  while (vertex != ROOT) {
    node old = nodes[vertex];
    nodes[vertex] = link;
    link = reversed(vertex, old);
    vertex = old.parent;
  }
}

// Positive if more flow round the cycle brings the sums nearer their allowed ranges.
static int64_t slope_of(const forest *self, int32_t hub, node link) {
  int64_t slope = 0;
  int32_t vertex = hub;
  do {
    int pull = dr_pull_of(&self->edges[link.edge]);
    slope += vertex < self->rows ? pull : -pull;
    vertex = link.parent;
    link = self->nodes[vertex];
  } while (vertex != hub);
  return slope;
}

// Move the flow round the cycle that `link` closes. Up to the first edge that becomes whole, the
// path turns round and hangs from the hub by the new edge.
static inline void step(forest *self, int32_t hub, node link, int64_t move) {
  node *nodes = self->nodes;
  int32_t below = hub, vertex = link.parent;
  for (link.flow += move; !is_whole(link.flow); link.flow += move) {
    node old = nodes[vertex];
    nodes[vertex] = reversed(below, link);
    link = old;
    below = vertex;
    vertex = old.parent;
  }
  settle(self, below, link);
  while (vertex != hub) {
    node *current = &nodes[vertex];
    int32_t parent = current->parent;
    current->flow += move;
    if (__builtin_expect(is_whole(current->flow), 0)) {
      settle(self, vertex, *current);
      current->parent = ROOT;
    }
    vertex = parent;
  }
}

// `link` leads from the hub to the edge's other end.
static inline void insert(forest *self, int32_t hub, node link) {
  const node *nodes = self->nodes;
  int64_t least = link.flow, most = link.flow;
  int32_t top = link.parent;
  for (; nodes[top].parent != ROOT; top = nodes[top].parent) {
    least = dr_min(least, nodes[top].flow);
    most = dr_max(most, nodes[top].flow);
  }
  if (top != hub) {
    hang(self->nodes, link.parent, reversed(hub, link));
    return;
  }
  int64_t rise = DR_ONE - most, fall = least;
  bool rises = (int64_t)dr_random_below(&self->random, (uint64_t)(rise + fall)) < fall;
  if (self->has_pulls) {
    int64_t slope = slope_of(self, hub, link);
    rises = slope ? slope > 0 : rises;
  }
  step(self, hub, link, ((rise + fall) & -(int64_t)rises) - fall);
}

// Group the edges by hub. Hub h has those in `order` from ends[h - 1] up to ends[h].
static void group_by_hub(const dr_part *part, bool by_column, int32_t *ends, int32_t *order) {
  int32_t hubs = by_column ? part->cols : part->rows;
  const dr_edge *edges = part->edges;
  memset(ends, 0, ((size_t)hubs + 1) * sizeof *ends);
  for (int64_t i = 0; i < part->count; i++)
    ends[(by_column ? edges[i].col : edges[i].row) + 1]++;
  for (int32_t hub = 0; hub < hubs; hub++)
    ends[hub + 1] += ends[hub];
  for (int64_t i = 0; i < part->count; i++)
    order[ends[by_column ? edges[i].col : edges[i].row]++] = (int32_t)i;
}

static bool insert_all(const dr_draw *draw, forest *shared, const dr_part *part, int32_t *ends,
                       int32_t *order) {
  forest self = *shared;
  // Cycles are shorter where the hubs have more edges. Past a few dozen, memory order matters more.
  bool by_column = part->cols < part->rows || part->count >= 32 * (int64_t)part->cols;
  group_by_hub(part, by_column, ends, order);
  for (int32_t hub = 0, first = 0; first < part->count; first = ends[hub++]) {
    if (ends[hub] - first == 1) {
      self.fates[order[first]] = UNTOUCHED; // it is on no cycle
      continue;
    }
    if (dr_job_cancelled(draw->job))
      return false;
    for (int32_t i = first; i < ends[hub]; i++) {
      const dr_edge *edge = &self.edges[order[i]];
      node link = {self.rows + edge->col, order[i], edge->value};
      insert(&self, by_column ? link.parent : hub, by_column ? reversed(edge->row, link) : link);
    }
  }
  return true;
}

static bool list_risen(const dr_draw *draw, dr_workspace *space, const dr_part *part,
                       const uint8_t *fates) {
  int64_t *risen = DR_SCRATCH(draw, space, RISEN, int64_t, space->risen_count + part->count);
  for (int64_t i = 0; risen && i < part->count; i++) {
    risen[space->risen_count] = part->edges[i].entry;
    space->risen_count += (fates[i] == ROSE) & (part->edges[i].entry >= 0);
  }
  return risen != NULL;
}

bool dr_cancel_cycles(const dr_draw *draw, dr_workspace *space, uint64_t key, dr_part *part) {
  int64_t vertices = (int64_t)part->rows + part->cols, count = part->count;
  node *nodes = DR_SCRATCH(draw, space, VERTICES, node, vertices + vertices / 4 + 2);
  int32_t *order = DR_SCRATCH(draw, space, PER_EDGE, int32_t, count + count / 4 + 1);
  if (!nodes || !order)
    return false;
  dr_edge *edges = part->edges;
  forest self = {nodes, (uint8_t *)(order + count), edges, part->rows, false, key};
  memset(nodes, ROOT, (size_t)vertices * sizeof *nodes);
  memset(self.fates, IN_FOREST, (size_t)count);
  for (int64_t i = 0; i < count; i++)
    self.has_pulls |= dr_is_pulled(&edges[i]);
  if (!insert_all(draw, &self, part, (int32_t *)(nodes + vertices), order))
    return false;

  for (int32_t vertex = 0; vertex < vertices; vertex++)
    if (nodes[vertex].parent != ROOT)
      edges[nodes[vertex].edge].value =
          vertex < part->rows ? nodes[vertex].flow : DR_ONE - nodes[vertex].flow;
  uint8_t *ups = draw->ups;
  if (!ups && !list_risen(draw, space, part, self.fates))
    return false;
  int64_t kept = 0;
  for (int64_t i = 0; i < count; i++) {
    uint8_t fate = self.fates[i];
    if (ups)
      dr_decide(ups, &edges[i], fate == ROSE);
    edges[kept] = edges[i];
    kept += fate >= IN_FOREST;
  }
  part->count = kept;
  return true;
}
