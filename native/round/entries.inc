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

ALWAYS_INLINE mask beyond_fractions(vec entries, const dr_scale *scale) {
  return at_most(splat(ALWAYS_WHOLE), magnitude(entries * scale->step.inverse));
}

// The quotient carries about 100 bits, so that 1e12 / 0.1 still has an exact fraction.
ALWAYS_INLINE parts split_by_step(vec entries, const dr_scale *scale) {
  const dr_step *step = &scale->step;
  vec rough = entries * step->inverse;
  vec tail = product_tail(entries, step->inverse, step->inverse_tail);
  vec quotient = rough + tail;
  tail -= quotient - rough;

  vec steps = floor_of(quotient), rest = quotient - steps;
  vec to_nearest = one_where(less(splat(0.5), rest + tail));
  vec offset = (rest - to_nearest) + tail;
  steps += to_nearest;

  vec power = (vec)((bits)(steps * step->size) & (bits)splat(INFINITY));
  vec reach = larger(power, splat(scale->least_normal)) * scale->relative_error;
  reach = smaller(reach, splat(scale->farthest));
  mask beyond = beyond_fractions(entries, scale);
  offset = keep(~(at_most(magnitude(offset) * step->size, reach) | beyond), offset);
  vec borrow = one_where(less(offset, splat(0)));
  return (parts){choose(beyond, rough, steps - borrow), offset + borrow};
}

// `unit` is a constant in the hot loops, which are compiled once for a step of 1 and once for
// others.
ALWAYS_INLINE parts split_roughly(vec entries, const dr_scale *scale, bool unit) {
  return unit ? (parts){floor_of(entries), entries - floor_of(entries)}
              : split_by_step(entries, scale);
}

ALWAYS_INLINE parts split(vec entries, const dr_scale *scale, bool unit) {
  parts result = split_roughly(entries, scale, unit);
  result.fraction = (result.fraction + 1) - 1; // onto the grid
  return result;
}

static void fractions(const double *run, int count, const dr_scale *shared, double *out) {
  const dr_scale scale = *shared;
  if (is_unit(&scale))
    EACH_VECTOR(i, count) store(out + i, split(load_entries(run, i, count), &scale, true).fraction);
  else
    for (int i = 0; i < dr_round_up(count, DR_LANES); i += WIDTH)
      store(out + i, split(load_entries(run, i, count), &scale, false).fraction);
}

ALWAYS_INLINE vec noise_of(vec distance, double tolerance) {
  return keep(at_most(distance, splat(tolerance)), distance);
}

static void add_noise(const double *run, int count, const dr_scale *scale, double tolerance,
                      double *positions) {
  for (int i = 0; i < count; i += WIDTH) {
    vec fraction = split(load_entries(run, i, count), scale, is_unit(scale)).fraction;
    store(positions + i,
          load(positions + i) + noise_of(smaller(fraction, 1 - fraction), tolerance));
  }
}

ALWAYS_INLINE dr_tally tally_run(const double *run, int64_t pitch, int count, dr_scale scale,
                                 bool unit, double tolerance, dr_tallies positions,
                                 dr_extremes *extremes) {
  bits sums = {0};
  vec distances = {0}, noises = {0}, floating = {0};
  vec least = splat(extremes->least), most = splat(extremes->most);
  EACH_VECTOR(i, count) {
    if (group * WIDTH % 8 == 0)
      __builtin_prefetch((const void *)((uintptr_t)(run + i) + (uintptr_t)pitch * sizeof *run));
    // The mantissa of `shifted` is the fraction on the grid; the exponent only adds whole steps.
    vec entries = load_entries(run, i, count),
        shifted = split_roughly(entries, &scale, unit).fraction + 1;
    vec distance = smaller(shifted - 1, 2 - shifted);
    store_bits(positions.sum + i, load_bits(positions.sum + i) + (bits)shifted);
    store(positions.distance + i, load(positions.distance + i) + distance);
    sums += (bits)shifted;
    distances += distance;
    noises += noise_of(distance, tolerance);
    floating += smaller(distance, splat(0x1p-52)); // the least distance but 0
    least = smaller(least, entries);
    most = larger(most, entries);
  }
  if (lanes_of(less(least, splat(extremes->least)) | less(splat(extremes->most), most))) {
    for (int lane = 0; lane < WIDTH; lane++) {
      extremes->least = least[lane] < extremes->least ? least[lane] : extremes->least;
      extremes->most = most[lane] > extremes->most ? most[lane] : extremes->most;
    }
  }
  extremes->floating += dr_on_grid(sum_of(floating));
  return (dr_tally){sum_of_bits(sums), sum_of(distances), sum_of(noises)};
}

static dr_tally tally(const double *run, int64_t pitch, int count, const dr_scale *scale,
                      double tolerance, dr_tallies positions, dr_extremes *extremes) {
  dr_tally all = is_unit(scale)
                     ? tally_run(run, pitch, count, *scale, true, tolerance, positions, extremes)
                     : tally_run(run, pitch, count, *scale, false, tolerance, positions, extremes);
  if (all.noise > 0)
    add_noise(run, count, scale, tolerance, positions.noise);
  return all;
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
    vec whole = load(steps + i), entries = load_entries(run, i, count);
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

static bool are_within(const double *steps, int count, double least, double most) {
  mask outside = {0};
  for (int i = 0; i < count; i += WIDTH)
    outside |= less(load(steps + i), splat(least)) | less(splat(most), load(steps + i));
  return !lanes_of(outside);
}

ALWAYS_INLINE double round_run(const double *run, int count, dr_scale scale, bool unit,
                               const uint8_t *ups, double *results, const char *out, int64_t stride,
                               const dr_run_errors *shared) {
  const dr_run_errors errors = shared ? *shared : (dr_run_errors){0};
  vec sums = {0};
  EACH_VECTOR(i, count) {
    parts entry = split(load_entries(run, i, count), &scale, unit);
    vec up = one_where(load_mask(ups, i));
    store(results + i, entry.steps + up);
    if (!shared)
      continue;
    if (group * WIDTH % 8 == 0) {
      __builtin_prefetch((const char *)((uintptr_t)(run + i) + (uintptr_t)errors.next_run));
      __builtin_prefetch(
          (const char *)((uintptr_t)out + (uintptr_t)(errors.next_out + i * stride)));
    }
    sums += up - entry.fraction;
    store(errors.positions + i, load(errors.positions + i) + (up - entry.fraction));
  }
  return sum_of(sums);
}

static bool finish(const double *run, int count, const dr_scale *shared, const uint8_t *ups,
                   const dr_request *request, char *restrict out, int64_t stride,
                   dr_run_errors *errors) {
  const dr_scale scale = *shared;
  _Alignas(64) double results[DR_RUN];
  double sum = !is_unit(&scale)
                   ? round_run(run, count, scale, false, ups, results, out, stride, errors)
               : errors ? round_run(run, count, scale, true, ups, results, out, stride, errors)
                        : round_run(run, count, scale, true, ups, results, out, stride, NULL);
  if (errors)
    errors->sum = sum;
  if (request->most < INFINITY && !are_within(results, count, request->least, request->most))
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

static void pick_bits(const uint64_t *words, int count, int bit, uint8_t *ups) {
  uint64_t picked = 0;
  int i = 0;
  for (; i + WIDTH <= count; i += WIDTH)
    picked |= (uint64_t)signs_of(load_bits(words + i) << (63 - bit)) << i;
  for (; i < count; i++)
    picked |= (words[i] >> bit & 1) << i;
  memcpy(ups, &picked, sizeof picked);
}

static void nearest(const double *run, int count, const dr_scale *scale, uint8_t *ups) {
  for (int i = 0; i < dr_round_up(count, DR_LANES); i += WIDTH) {
    parts entry = split(load_entries(run, i, count), scale, is_unit(scale));
    mask odd = ~equal(floor_of(entry.steps / 2) * 2, entry.steps);
    mask is_tie = equal(entry.fraction, splat(0.5));
    store_mask(ups, i, less(splat(0.5), entry.fraction) | (is_tie & odd));
  }
}

// Other tools compute their multiples carelessly, as in 3 * 0.1.
#define CARELESS_STEPS 1e-9

static bool compare(const double *run, const double *rounded, int count, const dr_scale shared[2],
                    double *errors, double *faults) {
  const dr_scale scales[2] = {shared[0], shared[1]};
  bool unit = is_unit(shared);
  mask any = {0};
  for (int i = 0; i < count; i += WIDTH) {
    vec entries = load_entries(run, i, count), results = load_entries(rounded, i, count);
    parts before = split(entries, &scales[0], unit), after = split(results, &scales[1], unit);
    vec carry = one_where(less(splat(0.5), after.fraction)), offset = after.fraction - carry;
    mask between = ~at_most(magnitude(offset), splat(CARELESS_STEPS));
    vec error = ((after.steps - before.steps) + carry) - before.fraction + keep(between, offset);
    mask bad = between | ~less(magnitude(error), splat(1));
    if (!unit) {
      mask beyond = beyond_fractions(entries, &scales[0]);
      error = choose(beyond, (results - entries) * scales[0].step.inverse, error);
      bad = (bad & ~beyond) | (beyond & ~equal(results, entries));
    }
    mask finite = less(magnitude(error), splat(INFINITY));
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
