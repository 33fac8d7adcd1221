// Dense input with groups. A cycle inside one smallest block changes no kept sum, so each tile of
// each block is reduced to a forest as in a plain matrix. The forests then join the groups'
// network. Tiny blocks join it as they are.
#include "round/draw.h"
#include <string.h>

typedef struct {
  int64_t block, strip, tier;
  int64_t first_edge, edge_count;
} tile;

typedef struct {
  const dr_draw *draw;
  const dr_request *request;
  char *output;
  dr_team *inner_team;
  int64_t *first_bytes; // of each block's decision bits
  tile *tiles;
  dr_edge *edges;
} blocks;

int64_t dr_block_up_bytes(const dr_problem *problem) {
  if (dr_is_sparse(problem))
    return dr_up_bytes(problem);
  int64_t bytes = 0;
  for (int64_t index = 0; index < dr_block_count(problem); index++) {
    dr_problem block = dr_block_of(problem, index);
    bytes += dr_up_bytes(&block);
  }
  return bytes;
}

// Returns the number of tiles and the room for their forests. If `tiles` is set, it is filled.
static int64_t list_tiles(blocks *self, int64_t *edge_room) {
  int64_t count = 0, bytes = 0;
  *edge_room = 0;
  for (int64_t index = 0; index < dr_block_count(self->draw->problem); index++) {
    dr_problem block = dr_block_of(self->draw->problem, index);
    dr_plan_dense(&block);
    int64_t height = block.plan.tile_rows, width = block.plan.tile_cols;
    for (int64_t col = 0; col < block.cols; col += width)
      for (int64_t row = 0; row < block.rows; row += height, count++) {
        if (self->tiles)
          self->tiles[count] = (tile){index, col / width, row / height, *edge_room, 0};
        *edge_room += dr_min(height, block.rows - row) + dr_min(width, block.cols - col);
      }
    if (self->tiles)
      self->first_bytes[index] = bytes;
    bytes += dr_up_bytes(&block);
  }
  return count;
}

static dr_draw draw_of_block(const blocks *self, const dr_problem *block, int64_t index,
                             int worker) {
  dr_draw draw = *self->draw;
  draw.problem = block;
  draw.team = self->inner_team;
  draw.spaces += worker;
  draw.ups += self->first_bytes[index];
  draw.key = dr_subkey(dr_subkey(draw.key, DR_STAGE_BUTTERFLIES), (uint64_t)index);
  return draw;
}

static void reduce_tile(void *context, int64_t index, int worker) {
  const blocks *self = context;
  const dr_problem *whole = self->draw->problem;
  tile *at = &self->tiles[index];
  dr_problem block = dr_block_of(whole, at->block);
  dr_plan_dense(&block);
  dr_draw draw = draw_of_block(self, &block, at->block, worker);
  uint64_t key = dr_subkey(dr_subkey(draw.key, DR_STAGE_CYCLES), (uint64_t)index);
  dr_part forest;
  draw.spaces->lap_start = dr_now();
  if (dr_draw_stopped(&draw) || !dr_make_tile(&draw, draw.spaces, at->strip, at->tier, &forest) ||
      !dr_cancel_cycles(&draw, draw.spaces, key, &forest))
    return;
  int64_t across = whole->groups.block_counts[1];
  int64_t row = whole->groups.block_starts[0][at->block / across] + at->tier * block.plan.tile_rows;
  int64_t col =
      whole->groups.block_starts[1][at->block % across] + at->strip * block.plan.tile_cols;
  for (int64_t i = 0; i < forest.count; i++) {
    dr_edge edge = forest.edges[i];
    self->edges[at->first_edge + i] =
        (dr_edge){(int32_t)row + edge.row, (int32_t)col + edge.col, edge.value,
                  edge.entry + 8 * self->first_bytes[at->block]};
  }
  at->edge_count = forest.count;
  dr_lap(draw.spaces, DR_STAGE_CYCLES);
}

static void write_block(void *context, int64_t index, int worker) {
  const blocks *self = context;
  const dr_groups *groups = &self->draw->problem->groups;
  dr_problem block = dr_block_of(self->draw->problem, index);
  dr_draw draw = draw_of_block(self, &block, index, worker);
  dr_request request = *self->request;
  request.output.rows = block.rows;
  request.output.cols = block.cols;
  int64_t row = groups->block_starts[0][index / groups->block_counts[1]];
  int64_t col = groups->block_starts[1][index % groups->block_counts[1]];
  dr_write_output(&draw, &request,
                  self->output + row * request.output.row_stride + col * request.output.col_stride);
}

static void round_forests(const blocks *self, int64_t tile_count, dr_arena *arena) {
  const dr_draw *draw = self->draw;
  int64_t *starts = dr_needed(draw, DR_TAKE(arena, int64_t, dr_block_count(draw->problem) + 1));
  if (!starts)
    return;
  int64_t count = starts[0] = 0;
  for (const tile *at = self->tiles; at < self->tiles + tile_count; at++) {
    memmove(self->edges + count, self->edges + at->first_edge,
            (size_t)at->edge_count * sizeof *self->edges);
    starts[at->block + 1] = count += at->edge_count;
  }
  dr_round_regions(draw, &(dr_block_forests){self->edges, starts});
}

void dr_draw_blocks(const dr_draw *draw, const dr_request *request, char *data) {
  if (dr_is_sparse(draw->problem)) {
    dr_round_regions(draw, NULL);
    dr_write_output(draw, request, data);
    return;
  }
  dr_arena arena = {0};
  int64_t block_count = dr_block_count(draw->problem), edge_room;
  blocks self = {.draw = draw, .request = request, .output = data};
  int64_t tile_count = list_tiles(&self, &edge_room);
  self.first_bytes = DR_TAKE(&arena, int64_t, block_count);
  self.tiles = DR_TAKE(&arena, tile, tile_count);
  self.edges = dr_needed(draw, DR_TAKE(&arena, dr_edge, edge_room));
  if (self.edges) {
    list_tiles(&self, &edge_room);
    dr_team_run(draw->team, tile_count, reduce_tile, &self);
    if (!dr_draw_stopped(draw))
      round_forests(&self, tile_count, &arena);
    self.inner_team = dr_team_inside(draw->team, block_count);
    dr_team_run(self.inner_team ? NULL : draw->team, block_count, write_block, &self);
  }
  dr_arena_release(&arena);
}
