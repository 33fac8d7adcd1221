// A kernel with errors e adds e'Ce to its output's variance, where C is the correlation of the
// values under it, and a filter's summed error shifts its output's mean. So descend on e'Ce in each
// kernel by flipping entries to their other level, then bring the filter's sum within half a step
// by the cheapest flips, at most one a kernel. With C all ones this is the rule of SQuant (Guo et
// al., 2022). An entry that lies on a level, or beyond the last, never moves.

// Under equal correlations, this much weight on an entry's own error says which of them to flip.
#define OWN_WEIGHT 0x1p-10f
// Both are well above the noise of single precision.
#define LEAST_GAIN 1e-4f
#define LEAST_ERROR 1e-6f

enum { INPUTS_PER_BLOCK = 16, NONE = -1 };

ALWAYS_INLINE vec direction(vec error) {
  return choose(error > 0, splat(-1), splat(1));
}

ALWAYS_INLINE bool any(ints mask) {
  int32_t found = 0;
  for (int lane = 0; lane < LANES; lane++)
    found |= mask[lane];
  return found;
}

ALWAYS_INLINE vec sum_of(const vec *errors, int64_t size) {
  vec sum = {0};
  for (int64_t p = 0; p < size; p++)
    sum += errors[p];
  return sum;
}

// What flipping each entry alone would add to e'Ce.
ALWAYS_INLINE void price_flips(const dr_tile *tile, const vec *errors, int64_t size) {
  const float *correlation = tile->filters->correlation;
  vec sum = sum_of(errors, size);
  for (int64_t p = 0; p < size; p++) {
    vec pull = correlation ? splat(0) : sum + OWN_WEIGHT * (errors[p] - sum);
    for (int64_t q = 0; correlation && q < size; q++)
      pull += correlation[p * size + q] * errors[q];
    tile->costs[p] = 1 + 2 * direction(errors[p]) * pull + tile->bars[p];
  }
}

// The one or two flips that gain most, or NONE. Under equal correlations no pair gains.
ALWAYS_INLINE void choose_flips(const dr_tile *tile, const vec *errors, int64_t size,
                                ints chosen[2]) {
  const float *correlation = tile->filters->correlation;
  vec least = splat(-LEAST_GAIN);
  chosen[0] = chosen[1] = (ints){0} + NONE;
  for (int32_t p = 0; p < size; p++) {
    vec twice = 2 * direction(errors[p]), added = {0};
    ints partner = (ints){0} + NONE;
    for (int32_t q = 0; correlation && q < p; q++) {
      vec cost = tile->costs[q] + twice * direction(errors[q]) * correlation[p * size + q];
      partner = choose_ints(cost < added, (ints){0} + q, partner);
      added = smaller(cost, added);
    }
    vec cost = tile->costs[p] + added;
    chosen[0] = choose_ints(cost < least, (ints){0} + p, chosen[0]);
    chosen[1] = choose_ints(cost < least, partner, chosen[1]);
    least = smaller(cost, least);
  }
}

// Lanes that have settled choose no flip, however long the others take.
ALWAYS_INLINE void descend(const dr_tile *tile, vec *errors, int64_t size) {
  price_flips(tile, errors, size);
  // The bound is only there so that noise cannot make a cycle.
  for (int64_t round = 0; size > 1 && round < 4 * size; round++) {
    ints chosen[2];
    choose_flips(tile, errors, size, chosen);
    if (!any(chosen[0] != NONE))
      return;
    for (int32_t p = 0; p < size; p++) {
      ints is_chosen = (chosen[0] == p) | (chosen[1] == p);
      errors[p] = choose(is_chosen, errors[p] + direction(errors[p]), errors[p]);
    }
    price_flips(tile, errors, size);
  }
}

// Returns the kernel's summed error.
ALWAYS_INLINE vec settle_kernel(const dr_tile *tile, const group *own, int64_t input,
                                int64_t size) {
  const vec *weights = tile->weights + input * size;
  vec *errors = tile->errors + input * size;
  for (int64_t p = 0; p < size; p++) {
    ints is_inside = (weights[p] > own->lowest) & (weights[p] < own->highest);
    ints is_between = larger(errors[p], -errors[p]) > LEAST_ERROR;
    tile->bars[p] = choose(is_inside & is_between, splat(0), splat(INFINITY));
  }
  descend(tile, errors, size);
  for (int up = 0; up < 2; up++) {
    offer best = {splat(INFINITY), {0}};
    for (int32_t p = 0; p < size; p++) {
      ints is_better = (up ? errors[p] < 0 : errors[p] > 0) & (tile->costs[p] < best.cost);
      best.cost = choose(is_better, tile->costs[p], best.cost);
      best.position = choose_ints(is_better, (ints){0} + p, best.position);
    }
    // A flip costs the square of its group's step, and moves the sum by that step.
    best.cost *= own->scale;
    tile->offers[up][input] = best;
  }
  return sum_of(errors, size);
}

static void sift_down(flip *heap, int64_t size, int64_t at) {
  flip moving = heap[at];
  for (int64_t child; (child = 2 * at + 1) < size; at = child) {
    child += child + 1 < size && heap[child + 1].cost < heap[child].cost;
    if (moving.cost <= heap[child].cost)
      break;
    heap[at] = heap[child];
  }
  heap[at] = moving;
}

static flip cheapest_in_block(const offer *offers, int64_t inputs, int64_t block, int lane) {
  int64_t first = block * INPUTS_PER_BLOCK;
  flip best = {INFINITY, first};
  for (int64_t input = first; input < fewer(first + INPUTS_PER_BLOCK, inputs); input++) {
    float cost = offers[input].cost[lane];
    best.input = cost < best.cost ? input : best.input;
    best.cost = cost < best.cost ? cost : best.cost;
  }
  return best;
}

// Few flips are needed, so the heap holds only the cheapest of each block of kernels.
static void take_cheapest(const dr_tile *tile, int lane, float sum) {
  const dr_filters *filters = tile->filters;
  offer *offers = tile->offers[sum < 0];
  flip *heap = tile->heap;
  int64_t blocks = (filters->inputs + INPUTS_PER_BLOCK - 1) / INPUTS_PER_BLOCK;
  for (int64_t block = blocks; block-- > 0;) {
    heap[block] = cheapest_in_block(offers, filters->inputs, block, lane);
    sift_down(heap, blocks, block);
  }
  for (double left = fabsf(sum); heap[0].cost < INFINITY;) {
    int64_t input = heap[0].input, position = offers[input].position[lane];
    double step = tile->groups[input / filters->group_size].scale[lane];
    if (!(left > step / 2))
      return;
    left -= step;
    tile->errors[input * filters->positions + position][lane] += sum < 0 ? 1 : -1;
    offers[input].cost[lane] = INFINITY;
    heap[0] = cheapest_in_block(offers, filters->inputs, input / INPUTS_PER_BLOCK, lane);
    sift_down(heap, blocks, 0);
  }
}

static void balance(const dr_tile *tile, int count) {
  int64_t size = tile->filters->positions;
  vec sum = {0};
  for (const group *own = tile->groups; own < tile->groups + tile->group_count; own++) {
    vec steps = {0};
    // The usual sizes get loops that the compiler can unroll.
    for (int64_t input = own->first / size, end = own->end / size; input < end; input++)
      steps += size == 1   ? settle_kernel(tile, own, input, 1)
               : size == 9 ? settle_kernel(tile, own, input, 9)
                           : settle_kernel(tile, own, input, size);
    sum += steps * own->scale;
  }
  for (int lane = 0; lane < count; lane++)
    take_cheapest(tile, lane, sum[lane]);
}
