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

// Returns the kernel's summed error, and sets what flipping each entry alone would add to e'Ce.
ALWAYS_INLINE vec price_flips(const dr_tile *tile, const vec *errors, int64_t size) {
  const float *correlation = tile->filters->correlation;
  entry *kernel = tile->kernel;
  vec sum = {0};
  for (int64_t p = 0; p < size; p++) {
    kernel[p].error = errors[p] * kernel[p].step;
    kernel[p].move = direction(errors[p]) * kernel[p].step;
    sum += kernel[p].error;
  }
  for (int64_t p = 0; p < size; p++) {
    vec pull = correlation ? splat(0) : sum + OWN_WEIGHT * (kernel[p].error - sum);
    for (int64_t q = 0; correlation && q < size; q++)
      pull += correlation[p * size + q] * kernel[q].error;
    kernel[p].cost = kernel[p].move * (kernel[p].move + 2 * pull) + kernel[p].bar;
  }
  return sum;
}

// The one or two flips that gain most, or NONE. Under equal correlations pairs are not tried.
ALWAYS_INLINE void choose_flips(const dr_tile *tile, int64_t size, ints chosen[2]) {
  const float *correlation = tile->filters->correlation;
  const entry *kernel = tile->kernel;
  vec least = splat(-LEAST_GAIN);
  chosen[0] = chosen[1] = (ints){0} + NONE;
  for (int32_t p = 0; p < size; p++) {
    vec twice = 2 * kernel[p].move, added = {0};
    ints partner = (ints){0} + NONE;
    for (int32_t q = 0; correlation && q < p; q++) {
      vec cost = kernel[q].cost + twice * kernel[q].move * correlation[p * size + q];
      partner = choose_ints(cost < added, (ints){0} + q, partner);
      added = smaller(cost, added);
    }
    vec cost = kernel[p].cost + added;
    chosen[0] = choose_ints(cost < least, (ints){0} + p, chosen[0]);
    chosen[1] = choose_ints(cost < least, partner, chosen[1]);
    least = smaller(cost, least);
  }
}

// Returns the summed error. Lanes that have settled choose no flip, however long the others take.
ALWAYS_INLINE vec descend(const dr_tile *tile, vec *errors, int64_t size) {
  vec sum = price_flips(tile, errors, size);
  // The bound is only there so that noise cannot make a cycle.
  for (int64_t round = 0; size > 1 && round < 4 * size; round++) {
    ints chosen[2];
    choose_flips(tile, size, chosen);
    if (!any(chosen[0] != NONE))
      break;
    for (int32_t p = 0; p < size; p++) {
      ints is_chosen = (chosen[0] == p) | (chosen[1] == p);
      errors[p] = choose(is_chosen, errors[p] + direction(errors[p]), errors[p]);
    }
    sum = price_flips(tile, errors, size);
  }
  return sum;
}

// Returns the kernel's summed error, in the given unit.
ALWAYS_INLINE vec settle_kernel(const dr_tile *tile, vec unit, int64_t input, int64_t size) {
  const vec *weights = tile->weights + input * size;
  vec *errors = tile->errors + input * size;
  entry *kernel = tile->kernel;
  for (int64_t p = 0; p < size; p++) {
    ints is_inside = (weights[p] > kernel[p].lowest) & (weights[p] < kernel[p].highest);
    ints is_between = larger(errors[p], -errors[p]) > LEAST_ERROR;
    kernel[p].bar = choose(is_inside & is_between, splat(0), splat(INFINITY));
  }
  vec sum = descend(tile, errors, size);
  offer best[2] = {{splat(INFINITY), {0}}, {splat(INFINITY), {0}}};
  for (int32_t p = 0; p < size; p++) {
    // A flip moves the sum by its own step, so compare the costs of moving it equally far.
    vec cost = kernel[p].cost / kernel[p].step * unit;
    for (int up = 0; up < 2; up++) {
      ints is_better = (up ? errors[p] < 0 : errors[p] > 0) & (cost < best[up].cost);
      best[up].cost = choose(is_better, cost, best[up].cost);
      best[up].position = choose_ints(is_better, (ints){0} + p, best[up].position);
    }
  }
  tile->offers[0][input] = best[0];
  tile->offers[1][input] = best[1];
  return sum;
}

// Of the groups from `row` on that share their inputs. Returns their summed error.
static vec settle_kernels(const dr_tile *tile, const group *row) {
  int64_t size = tile->filters->positions;
  vec unit = splat(FLT_MIN), sum = {0};
  for (int64_t p = 0; p < tile->period; p++)
    unit = larger(row[p].step, unit);
  for (int64_t p = 0; p < size; p++) {
    const group *own = row + p % tile->period;
    tile->kernel[p] =
        (entry){.step = own->step / unit, .lowest = own->lowest, .highest = own->highest};
  }
  // The usual sizes get loops that the compiler can unroll.
  for (int64_t input = row->first / size, end = row->end / size; input < end; input++)
    sum += size == 1   ? settle_kernel(tile, unit, input, 1)
           : size == 9 ? settle_kernel(tile, unit, input, 9)
                       : settle_kernel(tile, unit, input, size);
  return sum * unit;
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
    const group *row = tile->groups + input / filters->group_size * tile->period;
    double step = row[position % tile->period].step[lane];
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
  vec sum = {0};
  for (int64_t index = 0; index < tile->group_count; index += tile->period)
    sum += settle_kernels(tile, tile->groups + index);
  for (int lane = 0; lane < count; lane++)
    take_cheapest(tile, lane, sum[lane]);
}
