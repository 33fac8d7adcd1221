// Round most of a slab with butterflies, keeping every row and column sum exactly.
//
// A band of rows is reduced to one floating entry in each column, its head. Merging two bands makes
// a wedge of each column's two heads; its type is their two rows. Wedges of one type pivot against
// each other until one is left, so all others lose an entry, and the work halves at each level.

typedef struct {
  int first, height; // rows of the slab
  double *heads;
  int64_t *rows; // of each head; unset while the height is 1
} band;

typedef struct {
  dr_slab *slab;
  int cols; // padded
  dr_patch patch;
  generators generators;
} slab_work;

// The columns' slack is a band of three rows past the last, one for each slack code.
enum { SLACK_ROWS = 3 };
// Lanes pay while each has several wedges of each type.
enum { MIN_WEDGES_PER_CHAIN = 3, MAX_LANE_TYPES = 64 };

static inline int row_of(band rows, int col) {
  return rows.height == 1 ? rows.first : (int)rows.rows[col];
}

static inline void emit(dr_slab *slab, int row, int col, double value) {
  int64_t past = row - slab->rows, is_slack = ~(past >> 63);
  slab->edges[slab->edge_count] = (dr_edge){row - (int32_t)(past & is_slack), col,
                                            dr_on_grid(value), (DR_SLACK_DOWN + past) & is_slack};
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
  if (slab->snap_within < 0 || !(slab->row_flags[slab->first_row + row] & DR_SUM_SNAPS))
    return;
  for (int col = 0, cols = slab->cols; col < cols; col += WIDTH) {
    vec distance = smaller(load(heads + col), 1 - load(heads + col));
    if (lanes_of(WHERE(noise_of(distance, slab->snap_within) > 0)))
      dr_snap_run(heads + col, (int)dr_min(WIDTH, cols - col),
                  slab->col_flags + slab->first_col + col, slab->snap_within);
  }
}

// Two bands that are being merged.
typedef struct {
  band upper, lower;
  int type_shift, type_count; // a type is the upper row, shifted, and the lower one
  dr_wedge *waiting;          // the last wedge of each type
} merger;

ALWAYS_INLINE bits rows_at(band rows, int col) {
  return rows.height == 1 ? (bits){0} + rows.first : load_bits(rows.rows + col);
}

static void find_types(const slab_work *work, merger self) {
  int64_t *types = work->slab->types;
  int cols = work->cols, first = (self.upper.first << self.type_shift) + self.lower.first;
  for (int col = 0; col < cols; col += WIDTH)
    store_bits(types + col,
               (rows_at(self.upper, col) << self.type_shift) + rows_at(self.lower, col) - first);
}

ALWAYS_INLINE bool is_alive(dr_wedge wedge) {
  return (wedge.down > 0) & (wedge.up > 0);
}

// A wedge that has no rival left sends its lower entry to the cycle stage, and is then at its top.
static void break_up(dr_slab *slab, merger self, int col, double position) {
  double *a = self.upper.heads + col, *b = self.lower.heads + col, sum = *a + *b;
  *a = position + larger(splat(sum - 1), splat(0))[0];
  *b = 0;
  emit(slab, row_of(self.lower, col), col, sum - *a);
}

// Leaves each wedge's position.
static void pivot_in_chains(slab_work *work, merger self) {
  dr_slab *slab = work->slab;
  dr_wedge *wedges = slab->wedges;
  for (int col = 0, cols = work->cols; col < cols; col += WIDTH) {
    char *pairs[WIDTH];
    for (int lane = 0; lane < WIDTH; lane++)
      pairs[lane] = (char *)&wedges[col + lane];
    rooms own = rooms_of(load(self.upper.heads + col), load(self.lower.heads + col));
    store_pairs(pairs, own.down, own.up);
  }
  int16_t last[DR_MAX_TYPES], alive[DR_MAX_TYPES + 1];
  run_chains(wedges, slab->types, slab->cols, self.type_count, slab->positions, self.waiting, last);
  int count = 0;
  for (int type = 0; type < self.type_count; type++) {
    alive[count] = last[type];
    count += is_alive(self.waiting[type]);
  }
  for (int i = 0; i < count; i++)
    break_up(slab, self, alive[i], slab->positions[alive[i]]);
}

// The column of the wedge of this type that a lane was left with.
static int last_to_stay(const slab_work *work, merger self, int lane, int type) {
  const dr_slab *slab = work->slab;
  int col = work->cols - DR_LANES + lane;
  const int64_t *types = self.type_count > 1 ? slab->types : NULL;
  while (!((signbit(slab->positions[col]) != 0) & (!types || types[col] == type)))
    col -= DR_LANES;
  return col;
}

// Leaves the lanes' steps. `tops` gets for each lane the types whose last wedge ended at its top.
static void pivot_in_lanes(slab_work *work, merger self, uint64_t *tops) {
  dr_slab *slab = work->slab;
  int count = self.type_count * DR_LANES;
  dr_wedge *left = slab->wedges, turned[MAX_LANE_TYPES * DR_LANES];
  if (self.type_count == 1) {
    run_lanes(self.upper.heads, self.lower.heads, work->cols, slab->positions, left);
  } else {
    memset(left, 0, (size_t)count * sizeof *left);
    run_typed_lanes(self.upper.heads, self.lower.heads, slab->types, work->cols, slab->positions,
                    left);
  }
  // What the lanes leave goes on lane by lane, so that a step seldom waits for the one before it.
  int64_t types[MAX_LANE_TYPES * DR_LANES];
  for (int lane = 0, i = 0; lane < DR_LANES; lane++)
    for (int type = 0; type < self.type_count; type++, i++) {
      turned[i] = left[type * DR_LANES + lane];
      types[i] = type;
    }
  double positions[MAX_LANE_TYPES * DR_LANES + 1];
  int16_t last[MAX_LANE_TYPES];
  fill_uniform(&work->generators, positions, count);
  run_chains(turned, types, count, self.type_count, positions, self.waiting, last);
  for (int lane = 0, i = 0; lane < DR_LANES; lane++) {
    tops[lane] = 0;
    for (int type = 0; type < self.type_count; type++, i++)
      tops[lane] |= (uint64_t)(positions[i] > 0) << type;
  }
  for (int type = 0; type < self.type_count; type++)
    if (is_alive(self.waiting[type]))
      break_up(slab, self, last_to_stay(work, self, last[type] / self.type_count, type),
               self.waiting[type].down);
}

// Whether a step's own wedge ended at its bottom. Going backwards, this undoes the lanes' swaps:
// `tops` knows of the wedge that waits after the step, and then of the one that waited before it.
ALWAYS_INLINE bits undo_step(vec step, bits type_bit, bits *tops) {
  bits left_low = WHERE(step == 0);
  bits differs = (WHERE((*tops & type_bit) == 0) ^ left_low) & is_signed(step);
  *tops ^= differs & type_bit;
  return left_low ^ differs;
}

// The merges that do most of the work get loops of their own, without the others' tests.
typedef enum { TWO_ROWS, TWO_BANDS, ANY_MERGE } merge_kind;

// Every wedge has a whole entry now. Record it, and keep the other as the head.
ALWAYS_INLINE void keep_heads(const slab_work *work, merger self, const uint64_t *lane_tops,
                              merge_kind kind) {
  const dr_slab slab = *work->slab;
  band upper = self.upper, lower = self.lower;
  if (kind != ANY_MERGE)
    upper.height = lower.height = kind == TWO_ROWS ? 1 : 2; // all that matters of them here
  bits one = (bits){0} + 1, tops[GROUPS] = {0};
  if (lane_tops)
    memcpy(tops, lane_tops, sizeof tops);
  for (int start = work->cols - DR_LANES; start >= 0; start -= DR_LANES) {
#pragma GCC unroll 8
    for (int group = 0, col = start; group < GROUPS; group++, col += WIDTH) {
      vec step = load(slab.positions + col),
          sum = load(upper.heads + col) + load(lower.heads + col);
      bits at_bottom = WHERE(step == 0), carries = WHERE(sum > 1);
      if (lane_tops) {
        bits type_bit = upper.height * lower.height > 1 ? one << load_bits(slab.types + col) : one;
        at_bottom = undo_step(step, type_bit, &tops[group]);
      }
      bits swap = (rows_at(upper, col) ^ rows_at(lower, col)) & (at_bottom ^ carries);
      bits settled = rows_at(lower, col) ^ swap, up = carries & one;
      if (kind == ANY_MERGE) { // slack rows have no decision bits
        up &= (settled - slab.rows) >> 63;
        settled &= 63;
      }
      store_bits(slab.ups + col, load_bits(slab.ups + col) | up << settled);
      store_bits(upper.rows + col, rows_at(upper, col) ^ swap);
      store(upper.heads + col, sum - keep(carries, splat(1)));
    }
  }
}

static band merge(slab_work *work, band upper, band lower) {
  dr_wedge waiting[DR_MAX_TYPES];
  int shift = lower.height == 1 ? 0 : 32 - __builtin_clz((unsigned)lower.height - 1);
  merger self = {upper, lower, shift, upper.height << shift, waiting};
  bool in_lanes = self.type_count <= MAX_LANE_TYPES &&
                  work->cols >= MIN_WEDGES_PER_CHAIN * DR_LANES * self.type_count;
  if (self.type_count > 1 || !in_lanes)
    find_types(work, self);
  fill_uniform(&work->generators, work->slab->positions, work->cols);
  uint64_t tops[DR_LANES];
  if (in_lanes)
    pivot_in_lanes(work, self, tops);
  else
    pivot_in_chains(work, self);
  bool is_usual = lower.first < work->slab->rows;
  if (is_usual && in_lanes && self.type_count == 1)
    keep_heads(work, self, tops, TWO_ROWS);
  else if (is_usual && in_lanes && lower.height > 1)
    keep_heads(work, self, tops, TWO_BANDS);
  else if (is_usual && lower.height > 1)
    keep_heads(work, self, NULL, TWO_BANDS);
  else
    keep_heads(work, self, in_lanes ? tops : NULL, ANY_MERGE);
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
    slack.rows[col] = slack.first + dr_slack_code(miss) - DR_SLACK_DOWN;
    total += miss < 0 ? -miss : miss;
  }
  return total;
}

// The slack that makes each column whole, given the last band of its tile.
static band slack_band(const slab_work *work, band last) {
  dr_slab *slab = work->slab;
  band slack = {slab->rows, SLACK_ROWS, slab->heads[1], slab->head_rows[1]};
  double *sums = memcpy(slack.heads, last.heads, (size_t)work->cols * sizeof *sums);
  for (int64_t i = -slab->earlier_edges; i < slab->edge_count; i++) {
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
    bits rows = rows_at(done, col);
    bits up = WHERE(heads == 1) & (rows - slab->rows) >> 63;
    store_bits(slab->ups + col, load_bits(slab->ups + col) | up << (rows & 63));
    if (lanes_of(WHERE(heads > 0) & WHERE(heads < 1)))
      for (int own = col; own < col + WIDTH; own++)
        emit(slab, row_of(done, own), own, done.heads[own]);
  }
}

static void butterflies(dr_slab *slab) {
  slab_work work = {.slab = slab, .cols = (int)dr_round_up(slab->cols, DR_LANES)};
  seed_generators(&work.generators, slab->key);
  memset(slab->ups, 0, (size_t)work.cols * sizeof *slab->ups);
  for (int first = 0; first < slab->rows; first += slab->band_rows) {
    band done = reduce_band(&work, first, (int)dr_min(slab->band_rows, slab->rows - first), 0);
    if (slab->closes_columns && first + done.height == slab->rows)
      done = merge(&work, done, slack_band(&work, done));
    emit_heads(&work, done);
  }
}
