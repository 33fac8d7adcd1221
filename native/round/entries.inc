// Entry by entry: split into whole steps and a fraction, tally, put together again, and compare.

// From this many steps on, every double is the nearest one to some multiple, and so is whole.
#define ALWAYS_WHOLE 0x1p53

typedef struct {
  vec steps, fraction;
} parts;

ALWAYS_INLINE bool is_unit(const dr_scale *scale) {
  return scale->step.whole == 1;
}

ALWAYS_INLINE vec upper_half(vec value) {
  vec spread = value * (0x1p27 + 1);
  return spread - (spread - value);
}

// What the double `value * factor` lacks of value * (factor + tail). Dekker's product (1971) stands
// in for a fused multiply-add, which the baseline instruction set does not have.
ALWAYS_INLINE vec product_tail(vec value, double factor, double tail) {
  vec a = upper_half(value), b = value - a;
  vec c = upper_half(splat(factor)), d = factor - c;
  return (((a * c - value * factor) + a * d + b * c) + b * d) + value * tail;
}

ALWAYS_INLINE bits beyond_fractions(vec entries, const dr_scale *scale) {
  return WHERE(magnitude(entries * scale->step.inverse) >= ALWAYS_WHOLE);
}

// The quotient carries about 100 bits, so that 1e12 / 0.1 still has an exact fraction.
ALWAYS_INLINE parts split_by_step(vec entries, const dr_scale *scale) {
  const dr_step *step = &scale->step;
  vec rough = entries * step->inverse;
  vec tail = product_tail(entries, step->inverse, step->inverse_tail);
  vec quotient = rough + tail;
  tail -= quotient - rough;

  vec steps = floor_of(quotient), rest = quotient - steps;
  vec to_nearest = keep(WHERE(rest + tail > 0.5), splat(1));
  vec offset = (rest - to_nearest) + tail;
  steps += to_nearest;

  vec power = (vec)((bits)(steps * step->size) & (bits)splat(INFINITY));
  vec reach = larger(power, splat(scale->least_normal)) * scale->relative_error;
  bits beyond = beyond_fractions(entries, scale);
  offset = keep(~(WHERE(magnitude(offset) * step->size <= reach) | beyond), offset);
  vec borrow = keep(WHERE(offset < 0), splat(1));
  return (parts){choose(beyond, rough, steps - borrow), offset + borrow};
}

ALWAYS_INLINE parts split(vec entries, const dr_scale *scale) {
  parts result;
  if (is_unit(scale)) {
    result.steps = floor_of(entries);
    result.fraction = entries - result.steps;
  } else {
    result = split_by_step(entries, scale);
  }
  result.fraction = (result.fraction + 1) - 1; // onto the grid
  return result;
}

static void fractions(const double *run, int count, const dr_scale *shared, double *out) {
  const dr_scale scale = *shared;
  for (int i = 0; i < dr_round_up(count, DR_LANES); i += WIDTH)
    store(out + i, split(load(run + i), &scale).fraction);
}

static dr_tally tally(const double *run, int64_t pitch, int count, const dr_scale *shared,
                      double tolerance, dr_tallies positions, dr_extremes *extremes) {
  const dr_scale scale = *shared;
  bits sums = {0}, floating = {0};
  vec distances = {0}, noises = {0}, least = splat(extremes->least), most = splat(extremes->most);
  for (int i = 0; i < count; i += WIDTH) {
    __builtin_prefetch((const void *)((uintptr_t)(run + i) + (uintptr_t)pitch * sizeof *run));
    vec entries = load(run + i), fraction = split(entries, &scale).fraction;
    bits on_grid = (bits)(fraction + 1); // the mantissa; the exponent only adds whole steps
    vec distance = smaller(fraction, 1 - fraction);
    vec noise = keep(WHERE(distance <= tolerance), distance);
    store_bits(positions.sum + i, load_bits(positions.sum + i) + on_grid);
    store(positions.distance + i, load(positions.distance + i) + distance);
    store(positions.noise + i, load(positions.noise + i) + noise);
    sums += on_grid;
    distances += distance;
    noises += noise;
    floating -= WHERE(distance > 0);
    least = smaller(least, entries);
    most = larger(most, entries);
  }
  if (lanes_of(WHERE(least < extremes->least) | WHERE(most > extremes->most))) {
    for (int lane = 0; lane < WIDTH; lane++) {
      extremes->least = least[lane] < extremes->least ? least[lane] : extremes->least;
      extremes->most = most[lane] > extremes->most ? most[lane] : extremes->most;
    }
  }
  extremes->floating += (int64_t)sum_of_bits(floating);
  return (dr_tally){sum_of_bits(sums), sum_of(distances), sum_of(noises)};
}

// The multiple as a 64-bit integer, which may hold more digits than the entry did.
static inline uint64_t whole_multiple(double steps, double entry, uint64_t step) {
  if (fabs(steps) < ALWAYS_WHOLE)
    return (uint64_t)(int64_t)steps * step;
  dr_wide half = entry < 0 ? -(dr_wide)(step / 2) : (dr_wide)(step / 2);
  return (uint64_t)(((dr_wide)entry + half) / step * step);
}

ALWAYS_INLINE void to_multiples(double *steps, const double *run, int count,
                                const dr_scale *scale) {
  for (int i = 0; i < count; i += WIDTH) {
    vec whole = load(steps + i), entries = load(run + i);
    double size = scale->step.size;
    vec multiple = whole * size + product_tail(whole, size, scale->step.size_tail);
    store(steps + i, choose(beyond_fractions(entries, scale), entries, multiple));
  }
}

#define STORE_ALL(c_type, expression)                                                              \
  if (stride == sizeof(c_type))                                                                    \
    for (int i = 0; i < count; i++)                                                                \
      ((c_type *)out)[i] = (c_type)(expression);                                                   \
  else                                                                                             \
    for (int i = 0; i < count; i++)                                                                \
      *(c_type *)(out + i * stride) = (c_type)(expression);

static bool finish(const double *run, int count, const dr_scale *shared, const uint64_t *words,
                   int shift, const dr_request *request, char *restrict out, int64_t stride) {
  const dr_scale scale = *shared;
  _Alignas(64) double results[DR_RUN];
  vec least = {0}, most = {0};
  for (int i = 0; i < count; i += WIDTH) {
    bits up = -(load_bits(words + i) >> shift & 1);
    vec steps = split(load(run + i), &scale).steps + keep(up, splat(1));
    least = smaller(least, steps);
    most = larger(most, steps);
    store(results + i, steps);
  }
  if (lanes_of(WHERE(least < request->least) | WHERE(most > request->most)))
    return false;

  dr_entry_type type = request->output.type;
  if (type == DR_ENTRY_I64 || type == DR_ENTRY_U64) {
    STORE_ALL(uint64_t, whole_multiple(results[i], run[i], scale.step.whole))
    return true;
  }
  if (!is_unit(&scale))
    to_multiples(results, run, count, &scale);
  switch (type) {
#define CASE(name, c_type)                                                                         \
  case name:                                                                                       \
    STORE_ALL(c_type, results[i])                                                                  \
    break;
    EACH_C_TYPE(CASE)
#undef CASE
  default:
    break;
  }
  return true;
}

static void nearest(const double *run, int count, const dr_scale *scale, uint64_t *words) {
  for (int i = 0; i < count; i += WIDTH) {
    parts entry = split(load(run + i), scale);
    bits odd = WHERE(floor_of(entry.steps / 2) * 2 != entry.steps);
    store_bits(words + i, (WHERE(entry.fraction > 0.5) | (WHERE(entry.fraction == 0.5) & odd)) & 1);
  }
}

// Other tools compute their multiples carelessly, as in 3 * 0.1.
#define CARELESS_STEPS 1e-9

static bool compare(const double *run, const double *rounded, int count, const dr_scale shared[2],
                    double *errors, double *faults) {
  const dr_scale scales[2] = {shared[0], shared[1]};
  bits any = {0};
  for (int i = 0; i < count; i += WIDTH) {
    vec entries = load(run + i), results = load(rounded + i);
    parts before = split(entries, &scales[0]), after = split(results, &scales[1]);
    vec carry = keep(WHERE(after.fraction > 0.5), splat(1)), offset = after.fraction - carry;
    bits between = ~WHERE(magnitude(offset) <= CARELESS_STEPS);
    vec error = ((after.steps - before.steps) + carry) - before.fraction + keep(between, offset);
    bits bad = between | ~WHERE(magnitude(error) < 1);
    if (!is_unit(&scales[0])) {
      bits beyond = beyond_fractions(entries, &scales[0]);
      error = choose(beyond, (results - entries) * scales[0].step.inverse, error);
      bad = (bad & ~beyond) | (beyond & WHERE(results != entries));
    }
    bits finite = WHERE(magnitude(error) < INFINITY);
    vec size = choose(finite, larger(magnitude(error), splat(CARELESS_STEPS)), splat(INFINITY));
    store(errors + i, keep(finite, error));
    store(faults + i, keep(bad, size));
    any |= bad;
  }
  return lanes_of(any);
}

static double add_errors(const double *errors, int count, double *positions) {
  vec sums = {0};
  for (int i = 0; i < count; i += WIDTH) {
    sums += load(errors + i);
    store(positions + i, load(positions + i) + load(errors + i));
  }
  return sum_of(sums);
}
