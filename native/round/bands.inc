// Reduce a band of rows to one floating entry in each column, its head, and a few leftovers.
//
// Merging two bands makes a wedge of each column's two heads. Wedges of one type pivot against each
// other until one is left, so all others lose an entry, and the work halves at each level.

// The columns' slack is a band of three rows past the last, one for each slack code.
enum { SLACK_ROWS = 3, BAND_DEPTH = 7 };
// With fewer wedges, joining the lanes' tables costs more than they save.
enum { MIN_WEDGES_PER_TYPE = 4 };

typedef struct {
  int first, height; // rows of the tile
  const double *heads;
  const uint8_t *rows; // of each head, from `first`
} band;

// A merge's planes are those of the first row of its lower band.
typedef struct {
  dr_tile *tile;
  int cols; // padded
  generators random;
  int band_first, band_end;
  dr_patch patch;
  bool patch_has_fractions;
  double *patch_room, *heads[BAND_DEPTH];
  uint8_t *head_rows[BAND_DEPTH], *zeros;
  int plane_bytes;
  uint8_t *in_lower; // planes of the heads that went to the lower band
  uint8_t *ups;      // planes of carries, and at the band's end of each row's entries that go up
  char *thinning_room;
} tile_work;

static inline uint8_t *plane_of(const tile_work *work, uint8_t *planes, int row) {
  return planes + (row - work->band_first) * work->plane_bytes;
}

static inline bool take_bit(uint8_t *plane, int col) {
  bool was_set = plane[col / 8] >> col % 8 & 1;
  plane[col / 8] &= (uint8_t)~(1 << col % 8);
  return was_set;
}

// Keeps the edge only if it floats, and returns where the next goes. Entries are numbered later.
static inline dr_edge *emit(dr_edge *edge, int row, int col, double value) {
  *edge = (dr_edge){row, col, dr_on_grid(value), 0};
  return edge + ((uint64_t)edge->value - 1 < DR_ONE - 1);
}

static void find_fractions(const tile_work *work, int row, const double *run, double *out) {
  const dr_tile *tile = work->tile;
  fractions(run, tile->cols, tile->scale, out);
  if (tile->snap_within < 0 || !(tile->row_flags[tile->first_row + row] & DR_SUM_SNAPS))
    return;
  for (int col = 0, cols = tile->cols; col < cols; col += WIDTH) {
    vec distance = smaller(load(out + col), 1 - load(out + col));
    if (lanes_of(less(splat(0), noise_of(distance, tile->snap_within))))
      dr_snap_run(out + col, (int)dr_min(WIDTH, cols - col),
                  tile->col_flags + tile->first_col + col, tile->snap_within);
  }
}

static void fetch_rows(tile_work *work, int first, int end) {
  const dr_tile *tile = work->tile;
  int lines = (int)dr_min(DR_PATCH_LINES, end - first);
  dr_window window = {tile->first_row + first, tile->first_col, lines, tile->cols};
  work->patch = fetch(tile->matrix, window, work->patch_room);
  work->patch_has_fractions = false;
}

// The band's first patch is there already.
static band read_row(tile_work *work, int row, int depth) {
  int line = (row - work->band_first) % DR_PATCH_LINES;
  if (line == 0 && row > work->band_first)
    fetch_rows(work, row, work->band_end);
  const double *run = work->patch.first + line * work->patch.pitch;
  if (work->patch_has_fractions)
    return (band){row, 1, run, work->zeros};
  find_fractions(work, row, run, work->heads[depth]);
  return (band){row, 1, work->heads[depth], work->zeros};
}

// What to bring into the cache while the two rows from `row` merge: the next two, or where rows lie
// across memory, a quarter of the next patch.
static inline prefetches work_ahead(const tile_work *work, int row) {
  const dr_array *matrix = work->tile->matrix;
  int64_t down = matrix->row_stride, across = matrix->col_stride,
          first = work->tile->first_row + row;
  uintptr_t start = (uintptr_t)matrix->data + (uintptr_t)(work->tile->first_col * across);
  if (llabs(across) <= llabs(down))
    return (prefetches){start + (uintptr_t)((first + 2) * down), down, 8 * across};
  int line = (row - work->band_first) % DR_PATCH_LINES, eighth = work->cols / 8;
  int64_t offset = (first - line + 2 * DR_PATCH_LINES - 1) * down + line * eighth * across;
  return (prefetches){start + (uintptr_t)offset, eighth * across, across};
}

static void pivot_all(tile_work *work, band upper, band lower, wedges *all) {
  if (upper.height == 1 && lower.height == 1) {
    pivot_in_lanes(all, NULL, 1, &work->random, work_ahead(work, upper.first));
  } else if (upper.height == 2 && lower.height <= 2) {
    const uint8_t *second_rows[2] = {
        plane_of(work, work->in_lower, upper.first + 1),
        lower.height == 2 ? plane_of(work, work->in_lower, lower.first + 1) : work->zeros};
    pivot_in_lanes(all, second_rows, LANE_TYPES, &work->random, (prefetches){0});
  } else {
    uint16_t types[DR_MAX_TILE_COLS];
    for (int col = 0, cols = work->cols; col < cols; col++)
      types[col] = (uint16_t)(upper.rows[col] * (uint16_t)lower.height + lower.rows[col]);
    int type_count = upper.height * lower.height;
    if (type_count <= TABLE_TYPES &&
        work->cols >= MIN_WEDGES_PER_TYPE * dr_max(type_count, DR_LANES))
      pivot_with_tables(all, types, type_count, &work->random);
    else
      pivot_in_chains(all, types, type_count, &work->random);
  }
}

// The last wedge of a type gives up its lower entry, and is then at its top.
static void break_up(const tile_work *work, const wedges all, band lower) {
  dr_tile *tile = work->tile;
  dr_edge *edge = tile->edges + tile->edge_count;
  for (const leftover *last = all.leftovers; last < all.leftovers + all.leftover_count; last++) {
    int col = last->col;
    int64_t carry = -(int64_t)take_bit(all.carries, col), head = dr_on_grid(all.heads[col]);
    int64_t upper = dr_on_grid(last->position) + (head & carry);
    all.heads[col] = (double)upper * 0x1p-52;
    *edge++ = (dr_edge){lower.first + lower.rows[col], col, head + (DR_ONE & carry) - upper, 0};
  }
  tile->edge_count = edge - tile->edges;
}

static void find_head_rows(const tile_work *work, band upper, band lower,
                           const uint8_t *restrict in_lower, uint8_t *rows) {
  uint64_t offset = (uint64_t)upper.height * 0x0101010101010101;
  for (int col = 0, cols = work->cols; col < cols; col += 8 * WIDTH) {
    uint64_t word;
    memcpy(&word, in_lower + col / 8, sizeof word);
    bits bytes = word >> (bits)BY_LANE(8 * lane) & 0xff; // each bit is then spread over a byte
    bytes = (bytes | bytes << 28) & 0x0000000f0000000f;
    bytes = (bytes | bytes << 14) & 0x0003000300030003;
    bytes = (bytes | bytes << 7) & 0x0101010101010101;
    bits above = load_bits(upper.rows + col), below = load_bits(lower.rows + col) + offset;
    store_bits(rows + col, above ^ ((above ^ below) & ((bytes << 8) - bytes)));
  }
}

// Its arrays would otherwise be on the stack once for each level.
__attribute__((noinline)) static band merge(tile_work *work, band upper, band lower, int depth) {
  leftover leftovers[MAX_TYPES + 1];
  uint8_t *in_lower = plane_of(work, work->in_lower, lower.first);
  wedges all = {.upper = upper.heads,
                .lower = lower.heads,
                .count = work->cols,
                .heads = work->heads[depth],
                .carries = plane_of(work, work->ups, lower.first),
                .tops = in_lower,
                .leftovers = leftovers};
  memset(all.carries + (work->cols - 1) / 64 * 8, 0, 8); // no decision past the last column is set
  pivot_all(work, upper, lower, &all);
  break_up(work, all, lower);
  // At its top, a wedge has as much as it can in its upper entry.
  for (int byte = 0; byte < work->cols / 8; byte += DR_VECTOR_BYTES)
    store_bits(in_lower + byte, ~(load_bits(all.tops + byte) ^ load_bits(all.carries + byte)));
  find_head_rows(work, upper, lower, in_lower, work->head_rows[depth]);
  return (band){upper.first, upper.height + lower.height, all.heads, work->head_rows[depth]};
}

static inline int upper_height(int height) {
  return 1 << (31 - __builtin_clz((unsigned)height - 1));
}

static band reduce_band(tile_work *work, int first, int height, int depth) {
  if (height == 1)
    return read_row(work, first, depth);
  int half = upper_height(height);
  band upper = reduce_band(work, first, half, depth);
  return merge(work, upper, reduce_band(work, first + half, height - half, depth + 1), depth);
}

// Before, `upper` has the heads that go up and `lower` the carries. Each goes to its own band.
static void undo_merge(const tile_work *work, int upper, int lower) {
  uint8_t *above = plane_of(work, work->ups, upper), *below = plane_of(work, work->ups, lower);
  const uint8_t *in_lower = plane_of(work, work->in_lower, lower);
  for (int byte = 0; byte < work->cols / 8; byte += DR_VECTOR_BYTES) {
    bits heads = load_bits(above + byte), carries = load_bits(below + byte);
    bits swapped = (heads ^ carries) & load_bits(in_lower + byte);
    store_bits(above + byte, heads ^ swapped);
    store_bits(below + byte, carries ^ swapped);
  }
}

static void undo_merges(const tile_work *work, int first, int height) {
  for (int half; height > 1; height = half) {
    half = upper_height(height);
    undo_merge(work, first, first + half);
    undo_merges(work, first + half, height - half);
  }
}

// The heads that float become edges, and those that are 1 go up.
static void emit_heads(const tile_work *work, band done) {
  dr_tile *tile = work->tile;
  dr_edge *edge = tile->edges + tile->edge_count;
  uint8_t *ups = plane_of(work, work->ups, done.first);
  memset(ups + (work->cols - 1) / 64 * 8, 0, 8);
  EACH_VECTOR(i, work->cols) {
    vec heads = load(done.heads + i);
    store_mask(ups, i, equal(heads, splat(1)));
    if (lanes_of(less(splat(0), heads) & less(heads, splat(1))))
      for (int col = i; col < i + WIDTH; col++)
        edge = emit(edge, done.first + done.rows[col], col, done.heads[col]);
  }
  tile->edge_count = edge - tile->edges;
}
