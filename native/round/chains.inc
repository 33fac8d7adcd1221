// Pivotal sampling (Deville and Tillé, 1998) on wedges.
//
// A wedge is two entries a and b of one column. Their sum stays fixed, so the wedge is a position
// in an interval: the room that a has to fall. Two wedges on the same two rows form a butterfly, a
// cycle of four edges. One rises and the other falls until either reaches an end of its interval
// and leaves. The survivor waits for the next wedge of its type.

enum { GENERATOR_GROUPS = DR_GENERATORS / WIDTH };

typedef struct {
  bits state[4][GENERATOR_GROUPS];
} generators;

static void seed_generators(generators *all, uint64_t random) {
  for (int word = 0; word < 4; word++)
    for (int lane = 0; lane < DR_GENERATORS; lane++)
      all->state[word][lane / WIDTH][lane % WIDTH] = dr_random(&random);
}

// Uniform on [0, 1), from the top 52 bits of xoshiro256+ (Blackman and Vigna, 2021).
static void fill_uniform(generators *all, double *out, int count) {
  generators own = *all;
  for (int i = 0; i < count; i += DR_GENERATORS) {
#pragma GCC unroll 4
    for (int group = 0; group < GENERATOR_GROUPS; group++) {
      bits a = own.state[0][group], b = own.state[1][group];
      bits c = own.state[2][group] ^ a, d = own.state[3][group];
      store(out + i + group * WIDTH, (vec)((a + d) >> 12 | (bits)splat(1)) - 1);
      d ^= b;
      own.state[0][group] = a ^ d;
      own.state[1][group] = b ^ c;
      own.state[2][group] = c ^ b << 17;
      own.state[3][group] = d << 45 | d >> 19;
    }
  }
  *all = own;
}

typedef struct {
  vec down, up;
} rooms;

ALWAYS_INLINE rooms rooms_of(vec a, vec b) {
  return (rooms){smaller(a, 1 - b), smaller(1 - a, b)};
}

// Returns the position of whichever wedge leaves, and whether the next one is the one that `stays`.
// A wedge that is at an end has odds of zero to move.
ALWAYS_INLINE vec pivot(rooms *waiting, rooms next, vec uniform, bits *stays) {
  vec rise = smaller(waiting->up, next.down), fall = smaller(waiting->down, next.up);
  vec move = choose(WHERE(uniform * (rise + fall) < fall), rise, -fall);
  rooms old = {waiting->down + move, waiting->up - move};
  next = (rooms){next.down - move, next.up + move};
  *stays = WHERE(smaller(next.down, next.up) > 0);
  *waiting = (rooms){choose(*stays, next.down, old.down), choose(*stays, next.up, old.up)};
  return choose(*stays, old.down, next.down);
}

// In each step, `steps` holds a uniform number and gets the position of the wedge that left,
// with a minus sign if that was the one that waited.
ALWAYS_INLINE void take_step(rooms *waiting, const double *a, const double *b, double *steps) {
  bits stays;
  vec left = pivot(waiting, rooms_of(load(a), load(b)), load(steps), &stays);
  store(steps, (vec)((bits)left | (stays & (bits)splat(-0.0))));
}

// Lane l runs through wedges l, l + DR_LANES, and so on. Its last one is left in `waiting`.
static void run_lanes(const double *a, const double *b, int count, double *steps,
                      dr_wedge *waiting) {
  rooms own[GROUPS] = {0};
  EACH_VECTOR(i, count) take_step(&own[group], a + i, b + i, steps + i);
  for (int lane = 0; lane < DR_LANES; lane++)
    waiting[lane] =
        (dr_wedge){own[lane / WIDTH].down[lane % WIDTH], own[lane / WIDTH].up[lane % WIDTH]};
}

// The same where each lane has a wedge of each type waiting, at its type times DR_LANES.
static void run_typed_lanes(const double *a, const double *b, const int64_t *types, int count,
                            double *steps, dr_wedge *waiting) {
  EACH_VECTOR(i, count) {
    char *pairs[WIDTH];
#pragma GCC unroll 8
    for (int lane = 0; lane < WIDTH; lane++)
      pairs[lane] = (char *)(waiting + group * WIDTH + lane + types[i + lane] * DR_LANES);
    rooms own;
    load_pairs(pairs, &own.down, &own.up);
    take_step(&own, a + i, b + i, steps + i);
    store_pairs(pairs, own.down, own.up);
  }
}

// One chain for each type, through all the wedges. `positions` holds uniform numbers and has one to
// spare; it gets each wedge's own position. Each type's last wedge is left in `waiting` and `last`.
static void run_chains(const dr_wedge *wedges, const int64_t *types, int count, int type_count,
                       double *positions, dr_wedge *waiting, int16_t *last) {
  memset(waiting, 0, (size_t)type_count * sizeof *waiting);
  for (int type = 0; type < type_count; type++)
    last[type] = (int16_t)count;
  for (int i = 0; i < count; i++) {
    int64_t type = types[i];
    rooms own = {splat(waiting[type].down), splat(waiting[type].up)};
    rooms next = {splat(wedges[i].down), splat(wedges[i].up)};
    bits stays;
    double left = pivot(&own, next, splat(positions[i]), &stays)[0];
    waiting[type] = (dr_wedge){own.down[0], own.up[0]};
    int swap = (last[type] ^ i) & (int)stays[0];
    positions[i ^ swap] = left;
    last[type] ^= (int16_t)swap;
  }
  for (int type = 0; type < type_count; type++)
    positions[last[type]] = waiting[type].down;
}
