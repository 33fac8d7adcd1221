// The leaves of a dense matrix: fixed tiles, of which butterflies round all but a few entries.
#include "round/draw.h"

enum { USUAL_TILE_ROWS = 256, MAX_TILE_ROWS = 512, MAX_TILE_ENTRIES = 1 << 20, FAN_IN = 8 };

// The size of equal pieces of at most `most`, as a multiple of 64 so that no two share a word.
static int even_piece(int64_t length, int most) {
  int64_t pieces = dr_round_up(length, most) / most;
  return (int)dr_round_up(dr_round_up(length, pieces) / pieces, 64);
}

// High tiles leave fewer edges. An even number of them keeps two threads busy to the end.
static int tile_height(int64_t rows, int width) {
  int most = (int)dr_min(MAX_TILE_ROWS, MAX_TILE_ENTRIES / width / 64 * 64);
  return even_piece(rows <= USUAL_TILE_ROWS ? rows : (rows + 1) / 2, most);
}

// Thinning costs less than the merges that have about as many types as wedges.
static int thinned_band_rows(const dr_plan *plan, int64_t cols) {
  int height = plan->band_rows;
  while (height > DR_PATCH_LINES && 4 * height * height > 5 * dr_min(plan->tile_cols, cols))
    height /= 2;
  return height;
}

void dr_plan_dense(dr_problem *problem) {
  dr_plan *plan = &problem->plan;
  // Wide tiles leave fewer edges, but a single one would leave a second thread idle.
  bool is_one_tile = problem->rows <= USUAL_TILE_ROWS && problem->cols <= DR_MAX_TILE_COLS;
  if (!plan->tile_cols)
    plan->tile_cols = even_piece(problem->cols, DR_MAX_TILE_COLS >> is_one_tile);
  if (!plan->tile_rows)
    plan->tile_rows = tile_height(problem->rows, plan->tile_cols);
  if (!plan->fan_in)
    plan->fan_in = FAN_IN;
  if (!plan->band_rows) {
    // Merging two bands of k rows pays while their k² types do not far outnumber the wedges.
    int64_t wedges = dr_min(plan->tile_cols, problem->cols);
    for (plan->band_rows = 2; plan->band_rows < DR_MAX_BAND_ROWS; plan->band_rows *= 2)
      if (2 * plan->band_rows * plan->band_rows > 3 * wedges)
        break;
  }
}

static dr_tile tile_at(const dr_draw *draw, int64_t strip, int64_t tier) {
  const dr_problem *problem = draw->problem;
  const dr_plan *plan = &problem->plan;
  int64_t first_row = tier * plan->tile_rows - problem->first_row;
  int64_t first_col = strip * plan->tile_cols - problem->first_col;
  uint64_t key = dr_subkey(draw->key, DR_STAGE_BUTTERFLIES);
  return (dr_tile){
      .matrix = &problem->values,
      .scale = &problem->scale,
      .row_flags = problem->row_flags + problem->first_row,
      .col_flags = problem->col_flags,
      .snap_within = problem->snaps ? problem->tolerance : -1,
      .first_row = first_row,
      .first_col = first_col,
      .rows = (int)dr_min(plan->tile_rows, problem->values.rows - first_row),
      .cols = (int)dr_min(plan->tile_cols, problem->cols - first_col),
      .band_rows = plan->band_rows,
      .thinned_band_rows = thinned_band_rows(plan, dr_whole_cols(problem)),
      .closes_columns = problem->rows <= plan->tile_rows && !dr_has_groups(problem),
      .key = dr_subkey(dr_subkey(key, (uint64_t)strip), (uint64_t)tier),
      .layout = dr_layout_of(problem),
      .ups = (uint64_t *)draw->ups,
  };
}

bool dr_make_tile(const dr_draw *draw, dr_workspace *space, int64_t strip, int64_t tier,
                  dr_part *leaf) {
  const dr_round_kernels *kernels = draw->problem->kernels;
  dr_tile tile = tile_at(draw, strip, tier);
  tile.room = DR_SCRATCH(draw, space, LEAF, char, kernels->tile_bytes(&tile));
  tile.edges = DR_SCRATCH(draw, space, EDGES, dr_edge, dr_most_edges(&tile));
  if (!tile.room || !tile.edges)
    return false;
  kernels->butterflies(&tile);
  *leaf = (dr_part){tile.edges, tile.edge_count, tile.rows + tile.closes_columns, tile.cols,
                    tile.closes_columns};
  dr_job_advance(draw->job, (int64_t)tile.rows * tile.cols);
  space->miss += tile.miss;
  space->floating[DR_STAGE_BUTTERFLIES] += tile.edge_count;
  dr_lap(space, DR_STAGE_BUTTERFLIES);
  return true;
}

void dr_draw_dense(const dr_draw *draw) {
  const dr_problem *problem = draw->problem;
  int64_t height = problem->plan.tile_rows, width = problem->plan.tile_cols;
  dr_merge_tree(draw, dr_round_up(problem->cols, width) / width,
                dr_round_up(problem->rows, height) / height, dr_make_tile);
}
