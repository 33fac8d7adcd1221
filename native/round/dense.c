// The leaves of a dense matrix: fixed tiles, thinned by butterflies one slab of rows at a time.
#include "round/draw.h"
#include <string.h>

enum { MAX_TILE_ROWS = 256, FAN_IN = 8 };

// The size of equal pieces of at most `most`, as a multiple of 64 so that no two share a word.
static int even_piece(int64_t length, int most) {
  int64_t pieces = dr_round_up(length, most) / most;
  return (int)dr_round_up(dr_round_up(length, pieces) / pieces, 64);
}

void dr_plan_dense(dr_problem *problem) {
  dr_plan *plan = &problem->plan;
  // Wide tiles leave fewer edges, but a single one would leave a second thread idle.
  bool is_one_tile = problem->rows <= MAX_TILE_ROWS && problem->cols <= DR_MAX_TILE_COLS;
  if (!plan->tile_cols)
    plan->tile_cols = even_piece(problem->cols, DR_MAX_TILE_COLS >> is_one_tile);
  if (!plan->tile_rows)
    plan->tile_rows = even_piece(problem->rows, MAX_TILE_ROWS);
  if (!plan->fan_in)
    plan->fan_in = FAN_IN;
  if (!plan->band_rows) {
    // Merging two bands of k rows pays while their k² types do not far outnumber the wedges.
    int64_t wedges = dr_min(plan->tile_cols, problem->cols);
    for (plan->band_rows = 2; plan->band_rows < DR_SLAB_ROWS; plan->band_rows *= 2)
      if (2 * plan->band_rows * plan->band_rows > 3 * wedges)
        break;
  }
}

static void *carve(char **room, size_t bytes) {
  void *piece = *room;
  *room += bytes + 64; // the gap spreads the arrays over the cache's sets
  return piece;
}

static bool give_room(const dr_draw *draw, dr_workspace *space, dr_slab *slab) {
  int64_t cols = dr_round_up(slab->cols, 64);
  size_t bytes = (size_t)cols * 8, patch_bytes = DR_PATCH_ROOM((size_t)cols) * 8;
  size_t arrays = 2 * DR_BAND_DEPTH + 6;
  char *room = DR_SCRATCH(draw, space, SLAB, char, arrays *(bytes + 64) + patch_bytes + 128);
  if (!room)
    return false;
  room += -(uintptr_t)room % 64;
  for (int depth = 0; depth < DR_BAND_DEPTH; depth++) {
    slab->heads[depth] = carve(&room, bytes);
    slab->head_rows[depth] = carve(&room, bytes);
  }
  slab->positions = carve(&room, bytes);
  slab->ups = carve(&room, bytes);
  slab->types = carve(&room, bytes);
  slab->wedges = carve(&room, 2 * bytes);
  slab->patch_room = carve(&room, patch_bytes);
  return true;
}

static void pack_ups(const dr_slab *slab, int shift, uint64_t *words) {
  int per_word = 64 >> shift;
  if (per_word == 1) {
    memcpy(words, slab->ups, (size_t)slab->cols * sizeof *words);
    return;
  }
  for (int first = 0; first < slab->cols; first += per_word) {
    uint64_t word = 0;
    for (int col = (int)dr_min(first + per_word, slab->cols) - 1; col >= first; col--)
      word = word << (1 << shift) | slab->ups[col];
    *words++ = word;
  }
}

// A band leaves a head in each column, and a wedge of each type from each of its merges.
static int64_t most_edges(const dr_slab *slab) {
  int64_t height = slab->band_rows, bands = dr_round_up(slab->rows, height) / height;
  return bands * (slab->cols + height * height / 2 + 3 * height) + 1;
}

// How many columns of slabs come before this one.
static int64_t place_of(int64_t row, int64_t col, int64_t cols) {
  return row / DR_SLAB_ROWS * dr_round_up(cols, 64) + col;
}

static bool add_slab(const dr_draw *draw, dr_workspace *space, dr_slab *slab, dr_part *tile) {
  tile->edges = DR_SCRATCH(draw, space, EDGES, dr_edge, tile->count + most_edges(slab));
  if (!tile->edges || dr_job_cancelled(draw->job))
    return false;
  const dr_problem *problem = draw->problem;
  int shift = dr_bit_shift(problem);
  int64_t first_bit = place_of(slab->first_row, slab->first_col, problem->cols) << shift;
  int64_t in_matrix = place_of(problem->first_row + slab->first_row,
                               problem->first_col + slab->first_col, dr_whole_cols(problem));
  slab->key = dr_subkey(dr_subkey(draw->key, DR_STAGE_BUTTERFLIES), (uint64_t)in_matrix << shift);
  slab->edges = tile->edges + tile->count;
  slab->edge_count = 0;
  slab->earlier_edges = tile->count;
  problem->kernels->butterflies(slab);

  pack_ups(slab, shift, (uint64_t *)draw->ups + first_bit / 64);
  for (dr_edge *edge = slab->edges; edge < slab->edges + slab->edge_count; edge++) {
    if (edge->entry == 0)
      edge->entry = first_bit + ((int64_t)edge->col << shift) + edge->row;
    edge->row += tile->rows;
  }
  tile->count += slab->edge_count;
  tile->rows += slab->rows;
  return true;
}

bool dr_make_tile(const dr_draw *draw, dr_workspace *space, int64_t strip, int64_t tier,
                  dr_part *tile) {
  const dr_problem *problem = draw->problem;
  const dr_plan *plan = &problem->plan;
  int64_t first_col = strip * plan->tile_cols - problem->first_col;
  dr_slab slab = {
      .matrix = &problem->values,
      .scale = &problem->scale,
      .row_flags = problem->row_flags + problem->first_row,
      .col_flags = problem->col_flags,
      .snap_within = problem->snaps ? problem->tolerance : -1,
      .first_row = tier * plan->tile_rows - problem->first_row,
      .first_col = first_col,
      .cols = (int)dr_min(plan->tile_cols, problem->cols - first_col),
      .band_rows = plan->band_rows,
  };
  if (!give_room(draw, space, &slab))
    return false;
  *tile = (dr_part){.cols = slab.cols,
                    .closed = problem->rows <= plan->tile_rows && !dr_has_groups(problem)};
  int64_t end = dr_min(slab.first_row + plan->tile_rows, problem->values.rows);
  for (; slab.first_row < end; slab.first_row += DR_SLAB_ROWS) {
    slab.rows = (int)dr_min(DR_SLAB_ROWS, end - slab.first_row);
    slab.closes_columns = tile->closed && slab.first_row + slab.rows == end;
    if (!add_slab(draw, space, &slab, tile))
      return false;
  }
  dr_job_advance(draw->job, (int64_t)tile->rows * tile->cols);
  tile->rows += tile->closed;
  space->miss += slab.miss;
  space->floating[DR_STAGE_BUTTERFLIES] += tile->count;
  dr_lap(space, DR_STAGE_BUTTERFLIES);
  return true;
}

void dr_draw_dense(const dr_draw *draw) {
  const dr_problem *problem = draw->problem;
  int64_t height = problem->plan.tile_rows, width = problem->plan.tile_cols;
  dr_merge_tree(draw, dr_round_up(problem->cols, width) / width,
                dr_round_up(problem->rows, height) / height, dr_make_tile);
}
