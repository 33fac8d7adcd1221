// Splits are medians of a few random points. A search starts in the point's own leaf and climbs.
#include "sample/kd_tree.h"
#include <math.h>

enum { SPLIT_SAMPLE = 9 };
// In many dimensions an exact search would visit most of the tree. In two it seldom needs five.
enum { MOST_LEAVES = 16 };

// Called with a constant width, these give two dimensions a copy of their own.
#define SPECIALISED static inline __attribute__((always_inline))

typedef struct {
  const dr_kd_tree *tree;
  const dr_point *from;
  dr_neighbour best;
  int leaves;
} search;

// The median of a few points, on the axis along which they lie furthest apart.
static void choose_split(dr_points points, dr_kd_node *at, uint64_t *random) {
  int64_t gap = (at->end - at->first) / SPLIT_SAMPLE;
  const double *picks[SPLIT_SAMPLE];
  for (int i = 0; i < SPLIT_SAMPLE; i++) {
    int64_t offset = (int64_t)dr_random_below(random, (uint64_t)gap);
    picks[i] = dr_point_at(points, at->first + i * gap + offset)->at;
  }
  double widest = -1;
  for (int32_t axis = 0; axis < points.width; axis++) {
    double least = INFINITY, most = -INFINITY;
    for (int i = 0; i < SPLIT_SAMPLE; i++) {
      least = picks[i][axis] < least ? picks[i][axis] : least;
      most = picks[i][axis] > most ? picks[i][axis] : most;
    }
    at->axis = most - least > widest ? axis : at->axis;
    widest = most - least > widest ? most - least : widest;
  }
  for (int i = 0; i < SPLIT_SAMPLE; i++) {
    int rank = 0;
    for (int j = 0; j < SPLIT_SAMPLE; j++)
      rank += j < i ? picks[j][at->axis] <= picks[i][at->axis]
                    : picks[j][at->axis] < picks[i][at->axis];
    at->split = rank == SPLIT_SAMPLE / 2 ? picks[i][at->axis] : at->split;
  }
}

// Points on the split go to each side in turn, so each side gets at least two of the sample.
SPECIALISED int32_t partition(dr_points points, dr_kd_node at) {
  int32_t middle = at.first, ties = 0;
  for (int32_t i = at.first; i < at.end; i++) {
    double key = dr_point_at(points, i)->at[at.axis];
    int lower = key < at.split;
    if (__builtin_expect(key == at.split, 0))
      lower = ties++ % 2;
    dr_swap_points(dr_point_at(points, i), dr_point_at(points, middle), points.width);
    middle += lower;
  }
  return middle;
}

static void build(dr_kd_tree *tree, dr_kd_node node, int32_t leaf_size, uint64_t *random) {
  int32_t own = tree->node_count++;
  if (node.end - node.first > leaf_size) {
    dr_points points = tree->points;
    choose_split(points, &node, random);
    int32_t middle =
        points.width == 2 ? partition((dr_points){points.data, 2}, node) : partition(points, node);
    build(tree, (dr_kd_node){.parent = own, .first = node.first, .end = middle}, leaf_size, random);
    node.upper = tree->node_count;
    build(tree, (dr_kd_node){.parent = own, .first = middle, .end = node.end}, leaf_size, random);
  }
  tree->nodes[own] = node;
}

void dr_kd_build(dr_kd_tree *tree, int32_t count, int32_t leaf_size, uint64_t *random) {
  tree->node_count = 0;
  build(tree, (dr_kd_node){.end = count}, leaf_size, random);
}

SPECIALISED void scan_points(search *self, int32_t leaf, dr_points points) {
  const double *from = self->from->at;
  double least = self->best.distance;
  int32_t found = -1;
  for (int32_t i = self->tree->nodes[leaf].first, end = self->tree->nodes[leaf].end; i < end; i++) {
    const dr_point *other = dr_point_at(points, i);
    double distance = other->at[0] - from[0];
    distance *= distance;
    for (int64_t axis = 1; axis < points.width; axis++)
      distance += (other->at[axis] - from[axis]) * (other->at[axis] - from[axis]);
    distance += (const double[]){0, INFINITY}[other == self->from];
    found += (i - found) & -(int32_t)(distance < least);
    least = distance < least ? distance : least;
  }
  if (found >= 0)
    self->best = (dr_neighbour){dr_point_at(points, found), leaf, least};
  self->leaves += least < INFINITY;
}

static inline void scan_leaf(search *self, int32_t leaf) {
  dr_points points = self->tree->points;
  if (points.width == 2)
    scan_points(self, leaf, (dr_points){points.data, 2});
  else
    scan_points(self, leaf, points);
}

static inline bool may_be_across(const search *self, const dr_kd_node *node) {
  double gap = self->from->at[node->axis] - node->split;
  return gap * gap < self->best.distance && self->leaves < MOST_LEAVES;
}

static void descend(search *self, int32_t at) {
  for (const dr_kd_node *node; (node = &self->tree->nodes[at])->upper;) {
    int32_t both = at + 1 + node->upper;
    int32_t near = self->from->at[node->axis] < node->split ? at + 1 : node->upper;
    descend(self, near);
    if (!may_be_across(self, node))
      return;
    at = both - near;
  }
  scan_leaf(self, at);
}

dr_neighbour dr_kd_nearest(const dr_kd_tree *tree, dr_neighbour from) {
  search self = {tree, from.point, {NULL, 0, from.distance}, 0};
  scan_leaf(&self, from.leaf);
  for (int32_t at = from.leaf; at; at = tree->nodes[at].parent) {
    int32_t parent = tree->nodes[at].parent;
    if (may_be_across(&self, &tree->nodes[parent]))
      descend(&self, parent + 1 + tree->nodes[parent].upper - at);
  }
  return self.best;
}
