// Round most of what a band left, with the help of the next band's first rows.
//
// Those are fresh: nearly all their entries float. So any two edges of an old row form a butterfly
// with a fresh row, and one chain along the old row rounds about half of its edges. A few chains
// leave it one or two, which spares the cycle stage nine edges in ten.
//
// Each lane has an old row, and in each pass another fresh one, so no two lanes share an entry.

enum { THINNING_LANES = DR_PATCH_LINES, MAX_DEPTH = 160 };
_Static_assert((int)THINNING_LANES == (int)GENERATOR_LANES, "a step takes one number from each");

// One edge of each lane's row. Where a row has run out, it is a 0 in the column after the last.
typedef struct {
  double value[THINNING_LANES];
  int64_t col[THINNING_LANES];
} layer;

typedef struct {
  layer *layers;
  int *counts;     // for each lane
  int first_row;   // the first lane's
  int depth, size; // the largest count, and their sum
} old_rows;

// The wedges that left the chains, in order.
typedef struct {
  layer old;
  double fresh[THINNING_LANES];
  int64_t floats[THINNING_LANES], is_one[THINNING_LANES]; // of the old entry
} departures;

static size_t thinning_bytes(int band_rows, int cols) {
  return (size_t)(band_rows / THINNING_LANES * (dr_min(cols, MAX_DEPTH) + 1)) * sizeof(layer);
}

typedef struct {
  rooms rooms;
  vec sum, col;
} lane_wedges;

// The upper entry of a wedge that is at its bottom.
ALWAYS_INLINE vec least_upper(vec sum) {
  return larger(sum - 1, splat(0));
}

ALWAYS_INLINE void depart(departures *out, int lane, vec old, vec sum, vec col) {
  store(out->old.value + lane, old);
  store(out->old.col + lane, col);
  store(out->fresh + lane, sum - old);
  vec one = (vec)((bits){0} + 1);
  store(out->floats + lane, keep(less(splat(0), old) & less(old, splat(1)), one));
  store(out->is_one + lane, keep(equal(old, splat(1)), one));
}

// Each lane's wedges come out as `depth` departures, of which only the last may float in both rows.
static void run_thinning_chains(const old_rows *old, double *const *fresh, generators *shared,
                                departures *out) {
  generators random = *shared;
  lane_wedges waiting[GENERATOR_GROUPS] = {0};
  for (int at = 0, depth = old->depth; at < depth; at++) {
    const layer *edges = &old->layers[at];
    EACH_GROUP(group, GENERATOR_GROUPS) {
      int first = group * WIDTH;
      vec a = load(edges->value + first);
      vec b = BY_LANE(fresh[first + lane][edges->col[first + lane]]);
      lane_wedges next = {rooms_of(a, b), a + b, load(edges->col + first)}, *own = &waiting[group];
      if (at == 0) {
        *own = next;
        continue;
      }
      step taken = pivot(&own->rooms, next.rooms, next_uniform(&random, group));
      mask stays = next_stays(taken);
      vec sum = choose(stays, own->sum, next.sum);
      depart(&out[at - 1], first, choose(taken.top, smaller(sum, splat(1)), least_upper(sum)), sum,
             choose(stays, own->col, next.col));
      own->sum = choose(stays, next.sum, own->sum);
      own->col = choose(stays, next.col, own->col);
    }
  }
  EACH_GROUP(group, GENERATOR_GROUPS) {
    lane_wedges last = waiting[group];
    depart(&out[old->depth - 1], group * WIDTH, least_upper(last.sum) + last.rooms.down, last.sum,
           last.col);
  }
  *shared = random;
}

ALWAYS_INLINE void clear_layers(layer *layers, int count, int spare_col) {
  for (layer *edges = layers; edges < layers + count; edges++)
    for (int lane = 0; lane < THINNING_LANES; lane++) {
      edges->value[lane] = 0;
      edges->col[lane] = spare_col;
    }
}

// Write the fresh entries back, keep the old ones that still float, and list the decision bits of
// those that are 1. Returns the end of that list.
static int32_t *sort_departures(const tile_work *work, old_rows *old, double *const *fresh,
                                const departures *all, int32_t *risen) {
  const departures *end = all + old->depth;
  clear_layers(old->layers, old->depth, work->cols);
  int64_t first_bit = 8 * (plane_of(work, work->ups, old->first_row) - work->ups);
  int64_t plane_bits = 8 * work->plane_bytes;
  layer *layers = old->layers;
  int64_t counts[THINNING_LANES] = {0};
  for (const departures *own = all; own < end; own++)
    EACH_GROUP(lane, THINNING_LANES) {
      int64_t col = own->old.col[lane];
      fresh[lane][col] = own->fresh[lane];
      layers[counts[lane]].value[lane] = own->old.value[lane];
      layers[counts[lane]].col[lane] = col;
      *risen = (int32_t)(first_bit + lane * plane_bits + col);
      counts[lane] += own->floats[lane];
      risen += own->is_one[lane];
    }
  EACH_GROUP(lane, THINNING_LANES) {
    layers[counts[lane]].value[lane] = 0;
    layers[counts[lane]].col[lane] = work->cols;
    old->counts[lane] = (int)counts[lane];
  }
  return risen;
}

static void count_edges(old_rows *old) {
  old->depth = old->size = 0;
  for (int lane = 0; lane < THINNING_LANES; lane++) {
    old->depth = (int)dr_max(old->depth, old->counts[lane]);
    old->size += old->counts[lane];
  }
}

// Make passes while they round enough edges to cost less than the cycle stage would.
static void thin_rows(tile_work *work, old_rows *old) {
  int32_t risen[THINNING_LANES * MAX_DEPTH + 1], *end = risen;
  count_edges(old);
  for (int pass = 0, before = INT32_MAX; old->depth > 1 && old->size + old->depth / 2 <= before;
       pass++) {
    double *fresh[THINNING_LANES];
    for (int lane = 0; lane < THINNING_LANES; lane++)
      fresh[lane] = work->patch_room + (lane + pass) % DR_PATCH_LINES * work->patch.pitch;
    _Alignas(64) departures all[MAX_DEPTH];
    run_thinning_chains(old, fresh, &work->random, all);
    end = sort_departures(work, old, fresh, all, end);
    before = old->size;
    count_edges(old);
  }
  for (const int32_t *bit = risen; bit < end; bit++)
    work->ups[*bit >> 3] |= (uint8_t)(1 << (*bit & 7));
}

// Turn a whole patch into fractions, each row with a spare 0 at its end.
static void make_fresh_rows(tile_work *work, int first) {
  int64_t pitch = dr_patch_pitch(work->cols);
  for (int line = 0; line < DR_PATCH_LINES; line++) {
    double *row = work->patch_room + line * pitch;
    find_fractions(work, first + line, work->patch.first + line * work->patch.pitch, row);
    row[work->cols] = 0;
  }
  work->patch = (dr_patch){work->patch_room, pitch};
  work->patch_has_fractions = true;
}

// The band's edges are the tile's from `first_edge` on, and the patch is the next band's first.
static void thin_band(tile_work *work, int64_t first_edge) {
  dr_tile *tile = work->tile;
  int first_row = work->band_first, height = work->band_end - first_row;
  int sets = (height + THINNING_LANES - 1) / THINNING_LANES, counts[DR_MAX_BAND_ROWS] = {0};
  int64_t usual = (tile->edge_count - first_edge) / height;
  int room = (int)dr_min(usual + usual / 2 + 8, dr_min(work->cols, MAX_DEPTH));
  layer *layers = (layer *)work->thinning_room;
  clear_layers(layers, sets * (room + 1), work->cols);
  dr_edge *out = tile->edges + first_edge;
  for (const dr_edge *edge = out, *end = tile->edges + tile->edge_count; edge < end; edge++) {
    unsigned row = (unsigned)(edge->row - first_row), lane = row % THINNING_LANES;
    if (counts[row] == room) {
      *out++ = *edge;
      continue;
    }
    layer *own = &layers[row / THINNING_LANES * (unsigned)(room + 1) + (unsigned)counts[row]++];
    own->value[lane] = (double)edge->value * 0x1p-52;
    own->col[lane] = edge->col;
  }
  make_fresh_rows(work, work->band_end);
  for (int set = 0, row = first_row; set < sets; set++, row += THINNING_LANES) {
    old_rows old = {layers + set * (room + 1), counts + set * THINNING_LANES, row, 0, 0};
    thin_rows(work, &old);
    for (const layer *edges = old.layers; edges < old.layers + old.depth; edges++)
      for (int lane = 0; lane < THINNING_LANES; lane++)
        out = emit(out, row + lane, (int)edges->col[lane], edges->value[lane]);
  }
  tile->edge_count = out - tile->edges;
}
