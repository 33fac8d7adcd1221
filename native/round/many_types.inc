// Pivot wedges of more types than lanes.inc keeps in registers. They wait in a table.
//
// With enough wedges of each type, each lane runs chains of its own, in its own table. What the
// lanes are left with then pivots lane by lane, with a vector of types at a time.

enum { TABLE_TYPES = 64 };

typedef struct {
  _Alignas(64) double rooms[DR_LANES][TABLE_TYPES + 4][2]; // the gap spreads them over cache sets
} lane_tables;

static void run_lanes_with_tables(const wedges *shared, const uint16_t *types, lane_tables *tables,
                                  generators *shared_random, uint8_t *stays) {
  const wedges all = *shared;
  generators random = *shared_random;
  EACH_VECTOR(i, all.count) {
    char *pairs[WIDTH];
    EACH_GROUP(lane, WIDTH) {
      pairs[lane] = (char *)tables->rooms[group * WIDTH + lane][types[i + lane]];
    }
    rooms waiting;
    load_pairs(pairs, &waiting.down, &waiting.up);
    step taken = pivot(&waiting, take_wedges(&all, i), next_uniform(&random, group));
    store_pairs(pairs, waiting.down, waiting.up);
    store_mask(stays, i, next_stays(taken));
    store_mask(all.tops, i, taken.top);
  }
  *shared_random = random;
}

ALWAYS_INLINE rooms rooms_in_table(lane_tables *tables, int lane, int first_type) {
  char *pairs[WIDTH];
  EACH_GROUP(type, WIDTH) pairs[type] = (char *)tables->rooms[lane][first_type + type];
  rooms found;
  load_pairs(pairs, &found.down, &found.up);
  return found;
}

// For each lane, a bit for each type: whether its wedge ends at its top, or is left over.
typedef struct {
  uint64_t tops[DR_LANES], left_over[DR_LANES];
} lane_ends;

// `positions` gets that of each type's last wedge.
static lane_ends join_tables(lane_tables *tables, int type_count, generators *shared_random,
                             double *positions) {
  generators random = *shared_random;
  uint64_t stays[DR_LANES] = {UINT64_MAX}, tops = 0, left_over = 0;
  lane_ends ends = {0};
  for (int first = 0; first < type_count; first += DR_LANES) {
    rooms waiting[GROUPS];
    EACH_GROUP(group, GROUPS) waiting[group] = rooms_in_table(tables, 0, first + group * WIDTH);
    for (int lane = 1; lane < DR_LANES; lane++)
      EACH_GROUP(group, GROUPS) {
        int type = first + group * WIDTH;
        step taken = pivot(&waiting[group], rooms_in_table(tables, lane, type),
                           next_uniform(&random, group));
        stays[lane] |= (uint64_t)lanes_of(next_stays(taken)) << type;
        ends.tops[lane] |= (uint64_t)lanes_of(taken.top) << type;
      }
    EACH_GROUP(group, GROUPS) {
      int type = first + group * WIDTH;
      rooms last = waiting[group];
      store(positions + type, last.down);
      tops |= (uint64_t)lanes_of(less(splat(0), last.down)) << type;
      left_over |= (uint64_t)lanes_of(less(splat(0), smaller(last.down, last.up))) << type;
    }
  }
  for (int lane = DR_LANES - 1; lane >= 0; lane--) {
    uint64_t swapped = (tops ^ ends.tops[lane]) & stays[lane];
    tops ^= swapped;
    ends.tops[lane] ^= swapped;
    ends.left_over[lane] = left_over & stays[lane];
    left_over &= ~stays[lane];
  }
  *shared_random = random;
  return ends;
}

// Turn the plane of `stays` into one of the wedges that are left over.
static void undo_typed_steps(const wedges all, const uint16_t *types, const lane_ends *ends,
                             uint8_t *stays) {
  bits tops[GROUPS], left_over[GROUPS];
  memcpy(tops, ends->tops, sizeof tops);
  memcpy(left_over, ends->left_over, sizeof left_over);
  for (int start = all.count - DR_LANES; start >= 0; start -= DR_LANES) {
    unsigned stayed = (unsigned)lanes_at(stays, start), left = (unsigned)lanes_at(all.tops, start);
    EACH_GROUP(group, GROUPS) {
      int i = start + group * WIDTH;
      bits type_bits =
          (bits)keep(mask_of(stayed >> group * WIDTH), (vec)(((bits){0} + 1) << widen(types + i)));
      mask left_at_top = mask_of(left >> group * WIDTH);
      store_mask(stays, i, share_a_bit(left_over[group], type_bits));
      store_mask(all.tops, i,
                 share_a_bit(tops[group], type_bits) |
                     (left_at_top & ~mask_of(stayed >> group * WIDTH)));
      left_over[group] &= ~type_bits;
      tops[group] = (tops[group] & ~type_bits) | (bits)keep(left_at_top, (vec)type_bits);
    }
  }
}

static void pivot_with_tables(wedges *all, const uint16_t *types, int type_count,
                              generators *random) {
  lane_tables tables;
  for (int lane = 0; lane < DR_LANES; lane++)
    EACH_VECTOR(i, 2 * (int)dr_round_up(type_count, DR_LANES)) {
      store((char *)tables.rooms[lane] + i * sizeof(double), splat(0));
    }
  uint8_t stays[DR_MAX_TILE_COLS / 8];
  memset(stays + (all->count - 1) / 64 * 8, 0, 8);
  run_lanes_with_tables(all, types, &tables, random, stays);
  double positions[TABLE_TYPES];
  lane_ends ends = join_tables(&tables, type_count, random, positions);
  undo_typed_steps(*all, types, &ends, stays);
  for (int first = 0; first < all->count; first += 64) {
    uint64_t left_over;
    for (memcpy(&left_over, stays + first / 8, 8); left_over; left_over &= left_over - 1) {
      int col = first + __builtin_ctzll(left_over);
      all->leftovers[all->leftover_count++] = (leftover){positions[types[col]], col};
    }
  }
}

// With too few wedges for a table in each lane, one chain for each type goes through them all.
// Steps of different types do not wait for each other.

enum { MAX_TYPES = DR_MAX_BAND_ROWS * DR_MAX_BAND_ROWS / 4, CHUNK = 128 };

typedef struct {
  double down, up;
  int64_t col;
} waiting_wedge;

// Returns twice the column of the wedge that leaves, plus one if it is at its top. All lanes do the
// same, since scalar code would take more instructions to do without branches.
ALWAYS_INLINE uint16_t pivot_one(waiting_wedge *waiting, waiting_wedge next, double uniform) {
  rooms own = {splat(waiting->down), splat(waiting->up)};
  step taken = pivot(&own, (rooms){splat(next.down), splat(next.up)}, splat(uniform));
  int64_t swap = (waiting->col ^ next.col) & -(int64_t)(lanes_of(next_stays(taken)) & 1);
  *waiting = (waiting_wedge){own.down[0], own.up[0], waiting->col ^ swap};
  return (uint16_t)(2 * (next.col ^ swap) + (lanes_of(taken.top) & 1));
}

static void run_chains(const wedges *shared, const uint16_t *types, waiting_wedge *waiting,
                       generators *shared_random, uint16_t *left) {
  const wedges all = *shared;
  generators random = *shared_random;
  for (int first = 0; first < all.count; first += CHUNK) {
    int count = (int)dr_min(CHUNK, all.count - first);
    _Alignas(64) double chunk[3][CHUNK];
    EACH_VECTOR(i, count) {
      rooms next = take_wedges(&all, first + i);
      store(chunk[0] + i, next.down);
      store(chunk[1] + i, next.up);
      store(chunk[2] + i, next_uniform(&random, group));
    }
    for (int64_t i = 0; i < count; i++) {
      waiting_wedge next = {chunk[0][i], chunk[1][i], first + i};
      left[first + i] = pivot_one(&waiting[types[first + i]], next, chunk[2][i]);
    }
  }
  *shared_random = random;
}

static void pivot_in_chains(wedges *all, const uint16_t *types, int type_count,
                            generators *random) {
  waiting_wedge waiting[MAX_TYPES];
  uint16_t left[DR_MAX_TILE_COLS];
  uint8_t tops[DR_MAX_TILE_COLS + 1];
  int count = all->count, found = 0;
  for (int type = 0; type < type_count; type++)
    waiting[type] = (waiting_wedge){0, 0, count};
  run_chains(all, types, waiting, random, left);
#pragma GCC unroll 4
  for (int i = 0; i < count; i++)
    tops[left[i] / 2] = left[i] % 2;
  for (const waiting_wedge *last = waiting; last < waiting + type_count; last++) {
    tops[last->col] = last->down > 0;
    all->leftovers[found] = (leftover){last->down, (int)last->col};
    found += (last->down > 0) & (last->up > 0);
  }
  all->leftover_count = found;
  for (int i = 0; i < count; i += 8)
    all->tops[i / 8] = dr_pack_bytes(tops + i);
}
