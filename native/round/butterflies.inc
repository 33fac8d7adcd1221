// Round most of a slab with butterflies, keeping every row and column sum exactly.
//
// A band of rows is reduced to one floating entry in each column, its head. Merging two bands makes
// a wedge of each column's two heads; its type is their two rows. Wedges of one type pivot against
// each other until one is left, so all others lose an entry, and the work halves at each level.

typedef struct {
  int first, height; // rows of the slab
  double *heads;
  int64_t *rows; // of each head, from `first`; unset while the height is 1
} band;

typedef struct {
  dr_slab *slab;
  int cols; // padded
  dr_patch patch;
  uint64_t random;
  generators generators;
} slab_work;

// The columns' slack is a band of three rows past the last, one for each slack code.
enum { SLACK_ROWS = 3, MIN_CHAIN_COLS = 4 * DR_LANES, MIN_WEDGES_PER_TYPE = 4 };

static inline int row_of(band rows, int col) {
  return rows.height == 1 ? 0 : (int)rows.rows[col];
}

static inline void emit(dr_slab *slab, int row, int col, double value) {
  bool slack = row >= slab->rows;
  slab->edges[slab->edge_count] = (dr_edge){slack ? slab->rows : row, col, dr_on_grid(value),
                                            slack ? DR_SLACK_DOWN + row - slab->rows : 0};
  slab->edge_count += (value > 0) & (value < 1);
}

static void read_row(slab_work *work, int row, double *heads) {
  dr_slab *slab = work->slab;
  if (row % DR_PATCH_LINES == 0) {
    int lines = (int)dr_min(DR_PATCH_LINES, slab->rows - row);
    dr_window window = {slab->first_row + row, slab->first_col, lines, slab->cols};
    work->patch = fetch(slab->matrix, window, slab->patch_room);
  }
  const double *run = work->patch.first + row % DR_PATCH_LINES * work->patch.pitch;
  fractions(run, slab->cols, slab->scale, heads);
  if (slab->snap_within >= 0 && slab->row_flags[slab->first_row + row] & DR_SUM_SNAPS)
    dr_snap_run(heads, slab->cols, slab->col_flags + slab->first_col, slab->snap_within);
}

static void find_types(const slab_work *work, band upper, band lower) {
  uint16_t *restrict types = work->slab->types;
  for (int col = 0; col < work->cols; col++)
    types[col] = (uint16_t)(row_of(upper, col) * lower.height + row_of(lower, col));
}

// Sort the wedges by type, and deal the sorted list out to the lanes in equal stretches.
static void sort_by_type(const slab_work *work, band upper, band lower) {
  const dr_slab *slab = work->slab;
  const uint16_t *restrict types = slab->types;
  uint16_t *restrict slots = slab->slots;
  double *restrict a = slab->sorted[0], *restrict b = slab->sorted[1];
  unsigned cols = (unsigned)work->cols, steps = cols / DR_LANES;
  int type_count = upper.height * lower.height;
  uint32_t counts[DR_MAX_TYPES], starts[DR_MAX_TYPES], next[DR_MAX_TYPES];
  memset(counts, 0, (size_t)type_count * sizeof *counts);
  for (unsigned col = 0; col < cols; col++)
    counts[types[col]]++;
  for (unsigned type = 0, rank = 0; type < (unsigned)type_count; rank += counts[type++])
    starts[type] = next[type] = rank % steps * DR_LANES + rank / steps;
  for (unsigned col = 0; col < cols; col++) {
    unsigned slot = next[types[col]], following = slot + DR_LANES;
    if (__builtin_expect(following >= cols, 0))
      following -= cols - 1;
    next[types[col]] = following;
    slots[col] = (uint16_t)slot;
    a[slot] = upper.heads[col];
    b[slot] = lower.heads[col];
  }
  for (int type = 0; type < type_count; type++)
    if (counts[type])
      a[starts[type]] -= FLAG;
}

// Returns each wedge's position after the vector chains.
static const double *pivot_in_lanes(slab_work *work, band upper, band lower) {
  const dr_slab *slab = work->slab;
  fill_uniform(&work->generators, slab->positions, work->cols);
  if (upper.height * lower.height == 1) {
    run_chains(upper.heads, lower.heads, work->cols, false, slab->positions);
    return slab->positions;
  }
  sort_by_type(work, upper, lower);
  run_chains(slab->sorted[0], slab->sorted[1], work->cols, true, slab->positions);
  double *by_column = slab->sorted[0];
  const double *by_slot = slab->positions;
  const uint16_t *slots = slab->slots;
  for (int col = 0, cols = work->cols; col < cols; col += WIDTH)
    store(by_column + col, gather(by_slot, slots + col));
  return by_column;
}

// Move the wedges to their `positions`, if any, and list those that have two floating entries.
static int list_survivors(const slab_work *work, double *a, double *b, const double *positions,
                          uint16_t *survivors) {
  int count = 0;
  for (int start = 0, cols = work->cols; start < cols; start += DR_LANES) {
    unsigned alive = 0;
#pragma GCC unroll 8
    for (int col = start; col < start + DR_LANES; col += WIDTH) {
      vec first = load(a + col), second = load(b + col), sum = first + second;
      if (positions) {
        first = load(positions + col) + larger(sum - 1, splat(0));
        second = sum - first;
        store(a + col, first);
        store(b + col, second);
      }
      bits inside = WHERE(smaller(first, second) > 0) & WHERE(larger(first, second) < 1);
      alive |= lanes_of(inside) << (col - start);
    }
    for (; alive; alive &= alive - 1)
      survivors[count++] = (uint16_t)(start + __builtin_ctz(alive));
  }
  return count;
}

ALWAYS_INLINE double lesser(double a, double b) {
  return a < b ? a : b;
}

ALWAYS_INLINE bool is_alive(double a, double b) {
  return lesser(lesser(a, b), lesser(1 - a, 1 - b)) > 0;
}

// One butterfly step on two columns. Returns the one that still floats, if either does.
ALWAYS_INLINE int pivot_columns(double *a, double *b, int old, int next, uint64_t *random) {
  double old_a = a[old], old_b = b[old], next_a = a[next], next_b = b[next];
  double rise = lesser(lesser(1 - old_a, old_b), lesser(next_a, 1 - next_b));
  double fall = lesser(lesser(old_a, 1 - old_b), lesser(1 - next_a, next_b));
  double uniform = (double)(int64_t)(dr_random(random) >> 12) * 0x1p-52;
  double move = choose(WHERE(splat(uniform * (rise + fall)) < fall), splat(rise), splat(-fall))[0];
  a[old] = old_a + move;
  b[old] = old_b - move;
  a[next] = next_a - move;
  b[next] = next_b + move;
  return old ^ ((old ^ next) & -(int)is_alive(next_a - move, next_b + move));
}

// Leave one wedge of each type, and break it up: its lower entry goes to the cycle stage. The
// wedges meet in rounds, as in a tournament, so that no step waits for the one before it.
static void pivot_survivors(slab_work *work, band upper, band lower, uint16_t *survivors,
                            int count) {
  const uint16_t *types = work->slab->types;
  int type_count = upper.height * lower.height;
  int16_t waiting[DR_MAX_TYPES], rivals[DR_MAX_TILE_COLS / 2 + 1];
  memset(waiting, -1, (size_t)type_count * sizeof *waiting);
  uint64_t random = work->random;
  while (count) {
    int pairs = 0;
    for (int i = 0; i < count; i++) {
      int col = survivors[i], type = type_count > 1 ? types[col] : 0, rival = waiting[type];
      rivals[pairs] = (int16_t)rival;
      survivors[pairs] = (uint16_t)col;
      pairs += rival >= 0;
      waiting[type] = (int16_t)(col | ~(rival >> 15));
    }
    for (int i = 0; i < pairs; i++)
      survivors[i] =
          (uint16_t)pivot_columns(upper.heads, lower.heads, rivals[i], survivors[i], &random);
    count = pairs;
  }
  work->random = random;
  for (int type = 0; type < type_count; type++) {
    rivals[count] = waiting[type];
    count += waiting[type] >= 0;
  }
  for (int i = 0; i < count; i++) {
    int col = rivals[i];
    if (is_alive(upper.heads[col], lower.heads[col])) {
      emit(work->slab, lower.first + row_of(lower, col), col, lower.heads[col]);
      lower.heads[col] = 0;
    }
  }
}

// Every wedge has a whole entry now. Record it, and keep the other as the head.
ALWAYS_INLINE void keep_heads(const slab_work *work, band upper, band lower, bool upper_single,
                              bool lower_single) {
  uint64_t *ups = work->slab->ups;
  // Slack rows have no decision bits.
  bits lower_counts = (bits){0} + (lower.first < work->slab->rows);
  int distance = lower.first - upper.first;
  for (int col = 0, cols = work->cols; col < cols; col += WIDTH) {
    vec second = load(lower.heads + col), sum = load(upper.heads + col) + second;
    bits carries = WHERE(sum > 1);
    vec carry = keep(carries, splat(1));
    bits lower_settles = WHERE(second == carry);
    bits upper_row = upper_single ? (bits){0} : load_bits(upper.rows + col);
    bits lower_row = (lower_single ? (bits){0} : load_bits(lower.rows + col)) + distance;
    bits swap = (upper_row ^ lower_row) & lower_settles;
    bits up = carries & (lower_counts | (~lower_settles & 1));
    store_bits(ups + col, load_bits(ups + col) | up << (((upper_row ^ swap) + upper.first) & 63));
    store_bits(upper.rows + col, lower_row ^ swap);
    store(upper.heads + col, sum - carry);
  }
}

static band merge(slab_work *work, band upper, band lower) {
  int type_count = upper.height * lower.height;
  const double *positions = NULL;
  if (type_count > 1)
    find_types(work, upper, lower);
  if (work->cols >= MIN_CHAIN_COLS && work->cols >= MIN_WEDGES_PER_TYPE * type_count)
    positions = pivot_in_lanes(work, upper, lower);
  uint16_t *survivors = work->slab->slots;
  int count = list_survivors(work, upper.heads, lower.heads, positions, survivors);
  pivot_survivors(work, upper, lower, survivors, count);
  if (type_count == 1)
    keep_heads(work, upper, lower, true, true);
  else
    keep_heads(work, upper, lower, upper.height == 1, lower.height == 1);
  upper.height = lower.first + lower.height - upper.first;
  return upper;
}

static band reduce_band(slab_work *work, int first, int height, int depth) {
  if (height == 1) {
    read_row(work, first, work->slab->heads[depth]);
    return (band){first, 1, work->slab->heads[depth], work->slab->head_rows[depth]};
  }
  int half = 1 << (31 - __builtin_clz((unsigned)height - 1));
  band upper = reduce_band(work, first, half, depth);
  return merge(work, upper, reduce_band(work, first + half, height - half, depth + 1));
}

// Give each column's slack its row, from the sums in the band. Returns the columns' total miss.
static int64_t sort_slack_by_code(const slab_work *work, band slack, const uint8_t *flags) {
  int64_t total = 0;
  for (int col = 0, padded = work->cols, cols = work->slab->cols; col < padded; col++) {
    int64_t miss =
        col < cols ? dr_line_miss(flags[col], (uint64_t)dr_on_grid(slack.heads[col])) : 0;
    slack.rows[col] = dr_slack_code(miss) - DR_SLACK_DOWN;
    total += miss < 0 ? -miss : miss;
  }
  return total;
}

// The slack that makes each column whole, given a band of all its rows.
static band slack_band(const slab_work *work, band all) {
  dr_slab *slab = work->slab;
  band slack = {slab->rows, SLACK_ROWS, slab->heads[1], slab->head_rows[1]};
  double *sums = memcpy(slack.heads, all.heads, (size_t)work->cols * sizeof *sums);
  for (int64_t i = 0; i < slab->edge_count; i++) {
    double sum = sums[slab->edges[i].col] + (double)slab->edges[i].value * 0x1p-52;
    sums[slab->edges[i].col] = sum - (sum > 1);
  }
  const uint8_t *flags = slab->col_flags + slab->first_col;
  uint8_t any_flags = 0;
  for (int col = 0, cols = slab->cols; col < cols; col++)
    any_flags |= flags[col];
  if (any_flags)
    slab->miss += sort_slack_by_code(work, slack, flags);
  else
    slack = (band){slab->rows + DR_SLACK_FREE - DR_SLACK_DOWN, 1, slack.heads, slack.rows};
  for (int col = 0, cols = work->cols; col < cols; col += WIDTH)
    store(slack.heads + col, 1 - load(sums + col));
  return slack;
}

static void emit_heads(const slab_work *work, band done) {
  dr_slab *slab = work->slab;
  for (int col = 0, cols = work->cols; col < cols; col += WIDTH) {
    vec heads = load(done.heads + col);
    bits rows = (done.height == 1 ? (bits){0} : load_bits(done.rows + col)) + done.first;
    bits up = WHERE(heads == 1) & (rows - slab->rows) >> 63;
    store_bits(slab->ups + col, load_bits(slab->ups + col) | up << (rows & 63));
    if (lanes_of(WHERE(heads > 0) & WHERE(heads < 1)))
      for (int own = col; own < col + WIDTH; own++)
        emit(slab, done.first + row_of(done, own), own, done.heads[own]);
  }
}

static void butterflies(dr_slab *slab) {
  slab_work work = {.slab = slab, .cols = (int)dr_round_up(slab->cols, DR_LANES)};
  work.random = slab->key;
  if (work.cols >= MIN_CHAIN_COLS)
    seed_generators(&work.generators, &work.random);
  memset(slab->ups, 0, (size_t)work.cols * sizeof *slab->ups);
  for (int first = 0; first < slab->rows; first += slab->band_rows) {
    band done = reduce_band(&work, first, (int)dr_min(slab->band_rows, slab->rows - first), 0);
    if (slab->closes_columns)
      done = merge(&work, done, slack_band(&work, done));
    emit_heads(&work, done);
  }
}
