// A whole graph, as rounding bit by bit takes it: an array for each field of its edges. They are
// sorted by column, and every line's sum is whole.
#ifndef DR_ROUND_GRAPH_H
#define DR_ROUND_GRAPH_H

#include "round/draw.h"

enum { DR_ROW, DR_COL };

typedef struct {
  int32_t *lines[2]; // each edge's row, and its column
  int64_t *values;
  int8_t *codes; // 0 for an entry, and else the code of a slack edge
  int64_t count;
  int32_t rows, cols;
  bool has_hubs; // every slack edge meets the last row or the last column
} dr_graph;

static inline int dr_pull_at(const dr_graph *graph, int64_t edge) {
  return graph->codes[edge] ? graph->codes[edge] - DR_SLACK_FREE : 0;
}

static inline bool dr_bit_at(const uint64_t *words, int64_t index) {
  return words[index >> 6] >> (index & 63) & 1;
}

// Give the graph room for `count` edges. It stops the draw if the arena fails.
static inline bool dr_graph_fit(dr_graph *graph, const dr_draw *draw, dr_arena *arena,
                                int64_t count) {
  for (int side = 0; side < 2; side++)
    graph->lines[side] = DR_TAKE(arena, int32_t, count);
  graph->values = DR_TAKE(arena, int64_t, count);
  return (graph->codes = dr_needed(draw, DR_TAKE(arena, int8_t, count)));
}

static inline void dr_graph_put(const dr_graph *graph, int64_t index, dr_edge edge) {
  graph->lines[DR_ROW][index] = edge.row;
  graph->lines[DR_COL][index] = edge.col;
  graph->values[index] = edge.value;
  graph->codes[index] = (int8_t)dr_min(edge.entry, 0);
}

// bits.c: returns a bit for each edge, set if it goes up, or NULL if the draw stopped. The values
// are spoiled.
const uint64_t *dr_round_by_bits(const dr_draw *draw, const dr_graph *graph, dr_arena *arena);

// graph.c: round all entries of a sparse problem without groups that way.
void dr_round_stored_by_bits(const dr_draw *draw);

#endif
