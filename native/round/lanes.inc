// Pivot wedges of up to four types, in registers.
//
// Lane l runs through wedges l, l + DR_LANES and so on, and has a wedge of each type waiting. The
// lanes are then folded in halves until one is left. A step only notes which wedge stayed, and
// where the other ended; going backwards then tells whose end that was.

enum { FOLDS = 4, LANE_TYPES = 4 };

ALWAYS_INLINE uint64_t lanes_at(const uint8_t *plane, int i) {
  uint16_t lanes;
  memcpy(&lanes, plane + (unsigned)i / 8, sizeof lanes);
  return lanes;
}

// Words hold DR_LANES bits for each type.
ALWAYS_INLINE uint64_t for_each_type(uint64_t lanes) {
  return lanes * 0x0001000100010001;
}

// `second_rows` are planes of the wedges that are in the second row of the upper and lower run.
ALWAYS_INLINE uint64_t lanes_by_type(const uint8_t *const *second_rows, int types, int i) {
  if (types == 1)
    return 0xffff;
  return (for_each_type(lanes_at(second_rows[0], i)) ^ 0x00000000ffffffff) &
         (for_each_type(lanes_at(second_rows[1], i)) ^ 0x0000ffff0000ffff);
}

typedef struct {
  uint64_t stays[FOLDS], tops[FOLDS];
} folds;

// Fold f has lane l meet lane l + 2^f.
ALWAYS_INLINE folds fold_lanes(rooms waiting[][GROUPS], int types, generators *random) {
  folds steps = {0};
#pragma GCC unroll 4
  for (int fold = FOLDS - 1; fold >= 0; fold--) {
    int lanes = 1 << fold;
    EACH_GROUP(type, types) EACH_GROUP(group, GENERATOR_GROUPS) {
      vec uniform = next_uniform(random, group);
      if (group * WIDTH >= lanes)
        continue;
      rooms *own = &waiting[type][group], next = own[lanes / WIDTH];
      if (lanes < WIDTH)
        next = (rooms){swap_lanes(next.down, lanes), swap_lanes(next.up, lanes)};
      step taken = pivot(own, next, uniform);
      steps.stays[fold] |= (uint64_t)lanes_of(next_stays(taken))
                           << (type * DR_LANES + group * WIDTH);
      steps.tops[fold] |= (uint64_t)lanes_of(taken.top) << (type * DR_LANES + group * WIDTH);
    }
  }
  return steps;
}

// From where the last wedge of each type ended, to where that of each lane did.
ALWAYS_INLINE uint64_t unfold(const folds *steps, uint64_t tops) {
  for (int fold = 0; fold < FOLDS; fold++) {
    uint64_t lanes = for_each_type((1u << (1 << fold)) - 1), left = steps->tops[fold] & lanes;
    uint64_t swapped = (tops ^ left) & steps->stays[fold];
    tops = (tops ^ swapped) | (left ^ swapped) << (1 << fold);
  }
  return tops;
}

ALWAYS_INLINE int last_to_stay(const folds *steps, const uint8_t *stays, int count,
                               const uint8_t *const *second_rows, int types, int type) {
  int bit = type * DR_LANES, i = count - DR_LANES;
  for (int fold = 0; fold < FOLDS; fold++)
    bit += (int)(steps->stays[fold] >> bit & 1) << fold;
  while (!((for_each_type(lanes_at(stays, i)) & lanes_by_type(second_rows, types, i)) >> bit & 1))
    i -= DR_LANES;
  return i + bit % DR_LANES;
}

// `tops` knows of the wedges that wait after a step, and then of those that waited before it.
ALWAYS_INLINE void undo_steps(const wedges *all, const uint8_t *stays,
                              const uint8_t *const *second_rows, int types, uint64_t tops) {
  for (int i = all->count - DR_LANES; i >= 0; i -= DR_LANES) {
    uint64_t left = lanes_at(all->tops, i), stayed = lanes_at(stays, i);
    uint64_t swapped = types == 1 ? (tops ^ left) & stayed
                                  : (tops ^ for_each_type(left)) & for_each_type(stayed) &
                                        lanes_by_type(second_rows, types, i);
    tops ^= swapped;
    uint16_t own = (uint16_t)(left ^ (types == 1 ? swapped : for_each_type(swapped) >> 48));
    memcpy(all->tops + (unsigned)i / 8, &own, sizeof own);
  }
}

ALWAYS_INLINE step pivot_by_type(rooms waiting[][GROUPS], int group, mask upper, mask lower,
                                 rooms next, vec uniform) {
  rooms own = choose_rooms(upper, choose_rooms(lower, waiting[3][group], waiting[2][group]),
                           choose_rooms(lower, waiting[1][group], waiting[0][group]));
  step taken = pivot(&own, next, uniform);
  waiting[0][group] = choose_rooms(upper | lower, waiting[0][group], own);
  waiting[1][group] = choose_rooms(~upper & lower, own, waiting[1][group]);
  waiting[2][group] = choose_rooms(upper & ~lower, own, waiting[2][group]);
  waiting[3][group] = choose_rooms(upper & lower, own, waiting[3][group]);
  return taken;
}

// For every eight wedges, two addresses `apart`, which then move on by `stride`.
typedef struct {
  uintptr_t address;
  int64_t apart, stride;
} prefetches;

// `types` is 1 or LANE_TYPES. With one, the steps' wait for each other leaves time to prefetch.
ALWAYS_INLINE void pivot_in_lanes(wedges *shared, const uint8_t *const *second_rows, int types,
                                  generators *shared_random, prefetches ahead) {
  const wedges all = *shared;
  generators random = *shared_random;
  rooms waiting[LANE_TYPES][GROUPS] = {0};
  uint8_t stays[DR_MAX_TILE_COLS / 8];
  EACH_VECTOR(i, all.count) {
    if (types == 1 && group * WIDTH % 8 == 0) {
      __builtin_prefetch((const char *)ahead.address, 0, 2);
      __builtin_prefetch((const char *)(ahead.address + (uintptr_t)ahead.apart), 0, 2);
      ahead.address += (uintptr_t)ahead.stride;
    }
    rooms next = take_wedges(&all, i);
    vec uniform = next_uniform(&random, group);
    step taken = types == 1 ? pivot(&waiting[0][group], next, uniform)
                            : pivot_by_type(waiting, group, load_mask(second_rows[0], i),
                                            load_mask(second_rows[1], i), next, uniform);
    store_mask(stays, i, next_stays(taken));
    store_mask(all.tops, i, taken.top);
  }
  folds steps = fold_lanes(waiting, types, &random);
  uint64_t tops = 0;
  EACH_GROUP(type, types) {
    double down = waiting[type][0].down[0];
    tops |= (uint64_t)(down > 0) << type * DR_LANES;
    if (down > 0 && waiting[type][0].up[0] > 0)
      all.leftovers[shared->leftover_count++] =
          (leftover){down, last_to_stay(&steps, stays, all.count, second_rows, types, type)};
  }
  undo_steps(&all, stays, second_rows, types, unfold(&steps, tops));
  *shared_random = random;
}
