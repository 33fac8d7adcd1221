// Round most of a tile with butterflies, band by band, keeping every row and column sum exactly.

// Thinning needs this many rows to pay for the short band that it ends with.
enum { MIN_THINNED_ROWS = 33, SAMPLED_COLS = 128 };

// With `room` at 0 this only counts. The gap spreads the arrays over the cache's sets.
static void *carve(uintptr_t *room, size_t bytes) {
  uintptr_t piece = *room;
  *room += (bytes + 127) / 64 * 64;
  return (void *)piece;
}

static uintptr_t give_room(tile_work *work, const dr_tile *tile, uintptr_t room) {
  size_t cols = (size_t)dr_round_up(tile->cols, 64);
  int band_rows = (int)dr_round_up(dr_min(tile->band_rows, tile->rows), THINNING_LANES);
  work->plane_bytes = (int)dr_round_up(tile->cols / 8 + 3, 64);
  work->in_lower = carve(&room, (size_t)((band_rows + 1) * work->plane_bytes));
  work->ups = carve(&room, (size_t)((band_rows + 1) * work->plane_bytes));
  work->zeros = carve(&room, cols);
  for (int depth = 0; depth < BAND_DEPTH; depth++) {
    work->heads[depth] = carve(&room, cols * sizeof(double));
    work->head_rows[depth] = carve(&room, cols);
  }
  work->patch_room = carve(&room, DR_PATCH_ROOM(cols) * sizeof(double));
  work->thinning_room = carve(&room, thinning_bytes(band_rows, (int)cols));
  return room;
}

static size_t tile_bytes(const dr_tile *tile) {
  return give_room(&(tile_work){0}, tile, 0) + 64;
}

// An old edge seldom ends against a fresh entry that is nearly whole, so many must be far from it.
static bool pays_to_thin(const tile_work *work) {
  const dr_tile *tile = work->tile;
  if (tile->rows < MIN_THINNED_ROWS || tile->band_rows < THINNING_LANES)
    return false;
  int cols = (int)dr_min(tile->cols, SAMPLED_COLS);
  dr_window window = {tile->first_row + tile->rows / 2, tile->first_col + (tile->cols - cols) / 2,
                      DR_PATCH_LINES, cols};
  dr_patch patch = fetch(tile->matrix, window, work->patch_room);
  vec far = {0};
  for (int line = 0; line < DR_PATCH_LINES; line++) {
    double *sample = work->heads[0];
    fractions(patch.first + line * patch.pitch, cols, tile->scale, sample);
    EACH_VECTOR(i, cols) far += one_where(less(magnitude(load(sample + i) - 0.5), splat(0.4375)));
  }
  return 3 * sum_of(far) >= DR_PATCH_LINES * cols;
}

// Give each column's slack its row, from its sum. Returns the columns' total miss.
static int64_t sort_slack_by_code(const dr_tile *tile, const double *sums, uint8_t *rows) {
  const uint8_t *flags = tile->col_flags + tile->first_col;
  int64_t total = 0;
  for (int col = 0, cols = tile->cols; col < cols; col++) {
    int64_t miss = dr_line_miss(flags[col], (uint64_t)dr_on_grid(sums[col]));
    rows[col] = (uint8_t)(dr_slack_code(miss) - DR_SLACK_DOWN);
    total += miss < 0 ? -miss : miss;
  }
  return total;
}

// Merge the tile's last band with the slack that makes each column whole. Returns the row of the
// slack that is free to end either way.
static int close_columns(tile_work *work, band *last) {
  dr_tile *tile = work->tile;
  double *sums = memcpy(work->heads[1], last->heads, (size_t)work->cols * sizeof *sums);
  for (const dr_edge *edge = tile->edges; edge < tile->edges + tile->edge_count; edge++) {
    int64_t sum = dr_on_grid(sums[edge->col]) + edge->value;
    sums[edge->col] = (double)dr_fraction_of((uint64_t)sum) * 0x1p-52;
  }
  uint8_t any_flags = 0;
  for (int col = 0, cols = tile->cols; col < cols; col++)
    any_flags |= tile->col_flags[tile->first_col + col];
  band slack = {tile->rows, 1, sums, work->zeros};
  if (any_flags) {
    uint8_t *rows = memset(work->head_rows[1], 0, (size_t)work->cols);
    tile->miss = sort_slack_by_code(tile, sums, rows);
    slack = (band){tile->rows, SLACK_ROWS, sums, rows};
  }
  EACH_VECTOR(i, work->cols) {
    store(sums + i, keep(less(splat(0), load(sums + i)), 1 - load(sums + i)));
  }
  *last = merge(work, *last, slack, 0);
  return any_flags ? tile->rows + DR_SLACK_FREE - DR_SLACK_DOWN : tile->rows;
}

static void store_decisions(const tile_work *work) {
  const dr_tile *tile = work->tile;
  int64_t blocks = (tile->cols + 63) / 64, block_words = tile->layout.block_words;
  for (int row = work->band_first; row < work->band_end; row++) {
    const uint8_t *plane = plane_of(work, work->ups, row);
    uint64_t *words =
        tile->ups + dr_decision_bit(tile->layout, tile->first_row + row, tile->first_col) / 64;
    for (int64_t block = 0; block < blocks; block++)
      memcpy(words + block * block_words, plane + 8 * block, sizeof *words);
  }
}

static void number_edges(const dr_tile tile, int free_slack_row) {
  for (dr_edge *edge = tile.edges; edge < tile.edges + tile.edge_count; edge++) {
    if (edge->row < tile.rows)
      edge->entry =
          dr_decision_bit(tile.layout, tile.first_row + edge->row, tile.first_col + edge->col);
    else
      *edge =
          (dr_edge){tile.rows, edge->col, edge->value, DR_SLACK_FREE + edge->row - free_slack_row};
  }
}

// Nothing is left to thin the last band, so it is short. Every band but the first starts with a
// whole patch.
static int end_of_band(const dr_tile *tile, int first, bool thins) {
  int usual_end = tile->rows - (thins ? THINNING_LANES : 0);
  int height = thins ? tile->thinned_band_rows : tile->band_rows;
  return first == usual_end ? tile->rows : first + (usual_end - first - 1) % height + 1;
}

static void butterflies(dr_tile *tile) {
  tile_work work = {.tile = tile, .cols = (int)dr_round_up(tile->cols, DR_LANES)};
  give_room(&work, tile, ((uintptr_t)tile->room + 63) / 64 * 64);
  memset(work.zeros, 0, (size_t)dr_round_up(tile->cols, 64));
  seed_generators(&work.random, tile->key);
  bool thins = pays_to_thin(&work);
  int free_slack_row = 0;
  int64_t first_edge = 0;
  for (int first = 0, end; first < tile->rows; first = end) {
    end = end_of_band(tile, first, thins);
    fetch_rows(&work, first, end);
    if (thins && first > 0)
      thin_band(&work, first_edge);
    store_decisions(&work);
    work.band_first = first;
    work.band_end = end;
    first_edge = tile->edge_count;
    band done = reduce_band(&work, first, end - first, 0);
    bool closes = tile->closes_columns && end == tile->rows;
    if (closes)
      free_slack_row = close_columns(&work, &done);
    emit_heads(&work, done);
    if (closes)
      undo_merge(&work, first, end);
    undo_merges(&work, first, end - first);
  }
  store_decisions(&work);
  number_edges(*tile, free_slack_row);
}
