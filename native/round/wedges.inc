// Pivotal sampling (Deville and Tillé, 1998) on wedges.
//
// A wedge is two entries a and b of one column. Their sum stays fixed, so the wedge is a position
// in an interval: the room that a has to fall. Two wedges on the same two rows form a butterfly, a
// cycle of four edges. One rises and the other falls until either reaches an end of its interval
// and leaves. The survivor waits for the next wedge of its type, which is its pair of rows.

enum { GENERATOR_LANES = 8, GENERATOR_GROUPS = GENERATOR_LANES / WIDTH };

// xoroshiro128+ (Blackman and Vigna, 2021), whose top bits are all that count here.
typedef struct {
  bits state[2][GENERATOR_GROUPS];
} generators;

static void seed_generators(generators *all, uint64_t random) {
  for (int word = 0; word < 2; word++)
    for (int lane = 0; lane < GENERATOR_LANES; lane++)
      all->state[word][lane / WIDTH][lane % WIDTH] = dr_random(&random);
}

// On the grid, from 0 up to but not including 1. Call this for the groups in turn.
ALWAYS_INLINE vec next_uniform(generators *all, int group) {
  bits *first = &all->state[0][group % GENERATOR_GROUPS];
  bits *second = &all->state[1][group % GENERATOR_GROUPS];
  bits sum = *first + *second, mixed = *first ^ *second;
  *first = (*first << 24 | *first >> 40) ^ mixed ^ mixed << 16;
  *second = mixed << 37 | mixed >> 27;
  return (vec)(sum >> 12 | (bits)splat(1)) - 1;
}

typedef struct {
  vec down, up;
} rooms;

ALWAYS_INLINE rooms rooms_of(vec a, vec b) {
  return (rooms){smaller(a, 1 - b), smaller(1 - a, b)};
}

ALWAYS_INLINE rooms choose_rooms(mask where, rooms yes, rooms no) {
  return (rooms){choose(where, yes.down, no.down), choose(where, yes.up, no.up)};
}

typedef struct {
  mask rose; // the wedge that waited, and so the next one fell
  mask top;  // whichever leaves is at its top
} step;

ALWAYS_INLINE mask next_stays(step taken) {
  return ~(taken.rose ^ taken.top);
}

// The one that leaves is at its top if the falling wedge has as much room as the rising one. A step
// keeps the sum of the rooms below and that of the rooms above, which gives the survivor's.
ALWAYS_INLINE step pivot(rooms *waiting, rooms next, vec uniform) {
  rooms old = *waiting;
  vec rise = smaller(old.up, next.down), fall = smaller(old.down, next.up);
  mask rose = less(uniform * rise, (1 - uniform) * fall);
  vec excess = choose(rose, next.down - old.up, old.down - next.up);
  mask top = ~is_signed(excess);
  *waiting = (rooms){unless_signed(excess, old.down + next.down),
                     unless_signed(-excess, old.up + next.up)};
  return (step){rose, top};
}

// The last wedge of a type, which has no other to pivot against.
typedef struct {
  double position;
  int col;
} leftover;

// The wedges of two runs. Each ends with one whole entry, which is 1 if it carries, and one that
// holds the rest, its head. A plane has a bit for each column.
typedef struct {
  const double *upper, *lower;
  int count;           // padded
  double *heads;       // out; it may be `upper`
  uint8_t *carries;    // out: a plane
  uint8_t *tops;       // out: a plane of the wedges that end at their top, or are left over
  leftover *leftovers; // out
  int leftover_count;
} wedges;

ALWAYS_INLINE rooms take_wedges(const wedges *all, int i) {
  vec a = load(all->upper + i), b = load(all->lower + i), sum = a + b;
  mask carries = less(splat(1), sum);
  store(all->heads + i, choose(carries, sum - 1, sum));
  store_mask(all->carries, i, carries);
  return rooms_of(a, b);
}
