// Pivotal sampling (Deville and Tillé, 1998) on wedges, one chain in each vector lane.
//
// A wedge is two entries a and b of one column. Their sum stays fixed, so the wedge is a position
// in an interval: the room that a has to fall. Two wedges on the same two rows form a butterfly, a
// cycle of four edges. One rises and the other falls until either reaches an end of its interval,
// and the survivor waits for the lane's next wedge.

// Subtracted from a number in [0, 1] to set a flag in it. The result is exact, and negative.
#define FLAG 2.0

enum { GROUPS = DR_LANES / WIDTH, GENERATOR_GROUPS = DR_GENERATORS / WIDTH };

typedef struct {
  bits state[4][GENERATOR_GROUPS];
} generators;

static void seed_generators(generators *all, uint64_t *random) {
  for (int word = 0; word < 4; word++)
    for (int lane = 0; lane < DR_GENERATORS; lane++)
      all->state[word][lane / WIDTH][lane % WIDTH] = dr_random(random);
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

// Returns the position of whichever wedge leaves the lane, flagged if that is the one that waited.
// A wedge that is at an end has odds of zero to move. One that `starts` a run meets no other.
ALWAYS_INLINE vec pivot(rooms *waiting, rooms next, bits starts, vec uniform) {
  vec rise = smaller(waiting->up, next.down), fall = smaller(waiting->down, next.up);
  vec move = keep(~starts, choose(WHERE(uniform * (rise + fall) < fall), rise, -fall));
  rooms old = {waiting->down + move, waiting->up - move};
  next = (rooms){next.down - move, next.up + move};
  bits stays = WHERE(smaller(next.down, next.up) > 0) | starts;
  *waiting = (rooms){choose(stays, next.down, old.down), choose(stays, next.up, old.up)};
  return choose(stays, old.down - FLAG, next.down);
}

// Lane l runs through wedges l, l + DR_LANES, and so on; with `has_runs`, a flagged `a` starts a
// new chain. `positions` comes in as uniform numbers, and leaves as each wedge's new position.
ALWAYS_INLINE void run_chains(const double *a, const double *b, int count, bool has_runs,
                              double *positions) {
  rooms waiting[GROUPS] = {0};
  for (int step = 0; step < count; step += DR_LANES) {
#pragma GCC unroll 8
    for (int group = 0; group < GROUPS; group++) {
      int i = step + group * WIDTH;
      vec first = load(a + i), second = load(b + i);
      bits starts = has_runs ? WHERE(first < 0) : (bits){0};
      if (has_runs)
        first += keep(starts, splat(FLAG));
      rooms next = {smaller(first, 1 - second), smaller(1 - first, second)};
      store(positions + i, pivot(&waiting[group], next, starts, load(positions + i)));
    }
  }
  // Undo the swaps from the end, which gives each position back to its wedge.
  for (int step = count - DR_LANES; step >= 0; step -= DR_LANES) {
#pragma GCC unroll 8
    for (int group = 0; group < GROUPS; group++) {
      vec left = load(positions + step + group * WIDTH);
      bits stayed = WHERE(left < 0);
      store(positions + step + group * WIDTH, choose(stayed, waiting[group].down, left));
      waiting[group].down = choose(stayed, left + FLAG, waiting[group].down);
    }
  }
}
