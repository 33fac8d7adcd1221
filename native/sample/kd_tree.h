// A k-d tree over units with coordinates, for finding each one's nearest neighbour.
#ifndef DR_SAMPLE_KD_TREE_H
#define DR_SAMPLE_KD_TREE_H

#include "sample/sample.h"

// A point whose first coordinate is infinite is never found.
typedef struct {
  dr_unit unit;
  double at[];
} dr_point;

typedef struct {
  char *data;
  int64_t width; // coordinates for each
} dr_points;

// A node's lower child follows it. A leaf has no upper child.
typedef struct {
  double split;
  int32_t axis, parent, upper, first, end;
} dr_kd_node;

typedef struct {
  dr_points points;
  dr_kd_node *nodes; // room for as many as there are points is enough
  int32_t node_count;
} dr_kd_tree;

typedef struct {
  dr_point *point;
  int32_t leaf;
  double distance; // squared
} dr_neighbour;

static inline size_t dr_point_bytes(int64_t width) {
  return sizeof(dr_point) + (size_t)width * sizeof(double);
}

static inline dr_point *dr_point_at(dr_points points, int64_t index) {
  return (dr_point *)(points.data + (size_t)index * dr_point_bytes(points.width));
}

static inline void dr_swap_points(dr_point *a, dr_point *b, int64_t width) {
  dr_unit unit = a->unit;
  a->unit = b->unit;
  b->unit = unit;
  for (int64_t axis = 0; axis < width; axis++) {
    double at = a->at[axis];
    a->at[axis] = b->at[axis];
    b->at[axis] = at;
  }
}

// Reorders the points, so that each leaf has at most `leaf_size` of them, which is 16 or more.
void dr_kd_build(dr_kd_tree *tree, int32_t count, int32_t leaf_size, uint64_t *random);

// The nearest other point that is nearer to `from` than its distance. `point` is NULL if none is.
dr_neighbour dr_kd_nearest(const dr_kd_tree *tree, dr_neighbour from);

#endif
