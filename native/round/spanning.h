// A spanning forest that prefers edges with a wide margin from 0 and 1, and has no pulled edge.
#ifndef DR_ROUND_SPANNING_H
#define DR_ROUND_SPANNING_H

#include "round/graph.h"

// A vertex, with its edge to its parent. The rows are numbered first.
typedef struct {
  int32_t vertex, parent, edge;
  uint32_t load; // at most this many edges leave its subtree
} dr_branch;

// The slack row and the slack column, as vertices. The forest never joins their two trees.
typedef struct {
  int32_t row, col;
} dr_hubs;

enum { DR_NO_HUB = -1 };

static inline dr_hubs dr_hubs_of(const dr_graph *graph) {
  if (!graph->has_hubs)
    return (dr_hubs){DR_NO_HUB, DR_NO_HUB};
  return (dr_hubs){graph->rows - 1, graph->rows + graph->cols - 1};
}

static inline int64_t dr_margin(int64_t value) {
  return dr_min(value, DR_ONE - value);
}

// Fill `branches`, children before their parents, and return how many there are.
int32_t dr_span(const dr_draw *draw, const dr_graph *graph, dr_branch *branches);

#endif
