// The first move, onto a coarse grid. What each entry has below the grid is a fraction of one grid
// unit, so this is a dependent rounding of the firm network, and the exact method does it.
//
// Cycles are first cancelled within blocks of entries, which is quick and leaves few edges. What is
// left becomes a bipartite graph: each vertex is a row for its flow out and a column for its flow
// in, and an edge between those two makes both sums whole.
#include "crossing/crossing.h"
#include <string.h>

enum { BLOCK_EDGES = 16384 };

typedef struct {
  const dr_crossing *crossing;
  dr_draw draw;
  dr_buffer left; // the edges that still float, between sums
  int64_t left_count;
  int32_t *numbers;    // of each sum within the block, from 1; 0 if it is not there
  int32_t *sums_in[2]; // the block's rows and columns
} mover;

static int64_t below_grid(int64_t fraction) {
  return dr_fraction_of((uint64_t)fraction << DR_HALVINGS);
}

static int32_t number_in_block(mover *self, int32_t entry, int chain, int32_t *count) {
  int32_t sum = dr_leaf_of(self->crossing, entry, chain);
  if (!self->numbers[sum]) {
    self->sums_in[chain][*count] = sum;
    self->numbers[sum] = ++*count;
  }
  return self->numbers[sum] - 1;
}

// Returns the entry after the block.
static int32_t reduce_block(mover *self, int32_t first, int64_t room) {
  const dr_crossing *crossing = self->crossing;
  dr_edge *edges = dr_needed(&self->draw, DR_FIT(&self->left, dr_edge, self->left_count + room));
  if (!edges)
    return first;
  dr_part block = {.edges = edges + self->left_count};
  int32_t entry = first;
  for (; entry < crossing->entries && block.count < room; entry++) {
    int64_t value = below_grid(crossing->fractions[entry]);
    if (!value)
      continue;
    int32_t row = number_in_block(self, entry, 0, &block.rows);
    int32_t col = number_in_block(self, entry, 1, &block.cols);
    block.edges[block.count++] = (dr_edge){row, col, value, 8 * (int64_t)entry};
  }
  uint64_t key = dr_subkey(self->draw.key, DR_STAGE_COUNT + (uint64_t)first);
  dr_cancel_cycles(&self->draw, self->draw.spaces, key, &block);
  for (dr_edge *edge = block.edges; edge < block.edges + block.count; edge++) {
    edge->row = self->sums_in[0][edge->row];
    edge->col = self->sums_in[1][edge->col];
  }
  for (int32_t row = 0; row < block.rows; row++)
    self->numbers[self->sums_in[0][row]] = 0;
  for (int32_t col = 0; col < block.cols; col++)
    self->numbers[self->sums_in[1][col]] = 0;
  self->left_count += block.count;
  return entry;
}

// Returns the number of vertices, to which `numbers` then takes the sums.
static int32_t add_slack(mover *self, uint64_t *flows) {
  const dr_crossing *crossing = self->crossing;
  dr_edge *edges = self->left.data;
  for (int64_t i = 0; i < self->left_count; i++) {
    for (int32_t sum = edges[i].row; sum; sum = crossing->vertices[sum].parent)
      flows[sum] += (uint64_t)edges[i].value;
    for (int32_t sum = edges[i].col; sum; sum = crossing->vertices[sum].parent)
      flows[sum] += (uint64_t)edges[i].value;
    flows[0] += (uint64_t)edges[i].value;
  }
  int32_t count = 0;
  for (int32_t sum = 0; sum < crossing->sum_count; sum++) {
    dr_vertex vertex = crossing->vertices[sum];
    if (sum && !vertex.side)
      continue;
    self->numbers[sum] = count++;
    int64_t flow = dr_fraction_of(flows[sum]);
    if (!flow)
      continue;
    edges[self->left_count++] = (dr_edge){sum, sum, DR_ONE - flow, DR_SLACK_FREE};
    if (vertex.side > 0)
      edges[self->left_count++] = (dr_edge){vertex.parent, sum, flow, DR_SLACK_FREE};
    if (vertex.side < 0)
      edges[self->left_count++] = (dr_edge){sum, vertex.parent, flow, DR_SLACK_FREE};
  }
  return count;
}

static void round_rest(mover *self, dr_arena *arena) {
  const dr_crossing *crossing = self->crossing;
  int64_t room = self->left_count + 1;
  for (int32_t sum = 0; sum < crossing->sum_count; sum++)
    room += crossing->vertices[sum].side ? 2 : 0;
  uint64_t *flows = dr_needed(&self->draw, DR_TAKE_ZEROED(arena, uint64_t, crossing->sum_count));
  const dr_edge *edges = dr_needed(&self->draw, DR_FIT(&self->left, dr_edge, room));
  if (!flows || !edges)
    return;
  int32_t vertices = add_slack(self, flows);
  int64_t *starts = DR_TAKE_ZEROED(arena, int64_t, vertices + 1);
  dr_part graph = {DR_TAKE(arena, dr_edge, self->left_count), self->left_count, vertices, vertices,
                   true};
  if (!dr_needed(&self->draw, graph.edges))
    return;
  for (int64_t i = 0; i < graph.count; i++)
    starts[self->numbers[edges[i].col] + 1]++;
  for (int32_t col = 0; col < vertices; col++)
    starts[col + 1] += starts[col];
  for (int64_t i = 0; i < graph.count; i++) {
    int32_t row = self->numbers[edges[i].row], col = self->numbers[edges[i].col];
    graph.edges[starts[col]++] = (dr_edge){row, col, edges[i].value, edges[i].entry};
  }
  dr_round_network(&self->draw, &graph);
}

dr_status dr_move_onto_grid(dr_job *job, const dr_crossing *crossing, uint64_t key,
                            uint8_t *rises) {
  // All that the exact method asks of its problem is whether it has stored entries and groups.
  const dr_problem network = {.sparse = true, .groups.depth = 1};
  dr_workspace space = {0};
  dr_arena arena = {0};
  int out_of_memory = 0;
  int64_t room = dr_min(BLOCK_EDGES, crossing->entries);
  mover self = {
      .crossing = crossing,
      .draw = {job, &network, NULL, &space, key, rises, &out_of_memory},
      .numbers = DR_TAKE_ZEROED(&arena, int32_t, crossing->sum_count),
      .sums_in = {DR_TAKE(&arena, int32_t, room), DR_TAKE(&arena, int32_t, room)},
  };
  out_of_memory = arena.failed;
  memset(rises, 0, (size_t)crossing->entries);
  for (int32_t entry = 0; entry < crossing->entries && !dr_draw_stopped(&self.draw);)
    entry = reduce_block(&self, entry, room);
  if (self.left_count && !dr_draw_stopped(&self.draw))
    round_rest(&self, &arena);
  dr_collect(&space, 1, 1, 0);
  free(self.left.data);
  dr_arena_release(&arena);
  return dr_draw_status(&self.draw);
}
