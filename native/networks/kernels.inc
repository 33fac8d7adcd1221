// Quantise a tile of filters, one in each lane: fetch them, choose each group's levels, round to
// the nearest, balance, and write the codes.
#include "networks/kernels.h"
#include <float.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

enum { LANES = DR_VECTOR_BYTES / 4, ENTRIES_AT_ONCE = 16, CANDIDATES = 8 };

typedef float vec __attribute__((vector_size(DR_VECTOR_BYTES)));
typedef int32_t ints __attribute__((vector_size(DR_VECTOR_BYTES)));

typedef struct {
  int64_t first, end;  // of its entries, which lie the tile's `period` apart
  vec scale, step;     // alike, except that a group of zeros has a step of 0
  vec lowest, highest; // levels, in steps
} group;

// Of the kernel at hand. The unit is its widest step.
typedef struct {
  vec step, lowest, highest;
  vec error, move; // now, and what a flip adds to it
  vec bar;         // infinite if the entry may not flip, else 0
  vec cost;        // what a flip adds to e'Ce (see balance.inc), plus `bar`
} entry;

typedef struct {
  vec cost;
  ints position;
} offer;

typedef struct {
  float cost;
  int64_t input;
} flip;

struct dr_tile {
  const dr_filters *filters;
  int64_t group_count, period; // so many groups in a row share their inputs
  group *groups;
  vec *weights; // in steps, once their group has its levels
  vec *errors;  // the chosen level less the weight
  entry *kernel;
  offer *offers[2]; // each kernel's cheapest flip down, and up
  flip *heap;
};

ALWAYS_INLINE vec splat(float value) {
  return value - (vec){0};
}

ALWAYS_INLINE ints choose_ints(ints mask, ints yes, ints no) {
  return (mask & yes) | (~mask & no);
}

ALWAYS_INLINE vec choose(ints mask, vec yes, vec no) {
  return (vec)choose_ints(mask, (ints)yes, (ints)no);
}

// Both give `b` if `a` is NaN.
ALWAYS_INLINE vec smaller(vec a, vec b) {
  return choose(a < b, a, b);
}

ALWAYS_INLINE vec larger(vec a, vec b) {
  return choose(a > b, a, b);
}

// Adding 1.5 x 2^23 drops the fraction, with ties to even.
ALWAYS_INLINE vec nearest_within(vec value, vec lowest, vec highest) {
  return (smaller(larger(value, lowest), highest) + 0x1.8p23f) - 0x1.8p23f;
}

ALWAYS_INLINE int64_t fewer(int64_t a, int64_t b) {
  return a < b ? a : b;
}

#include "networks/balance.inc"

static dr_tile *new_tile(dr_arena *arena, const dr_filters *filters) {
  int64_t entries = filters->inputs * filters->positions;
  int64_t period = filters->by_position ? filters->positions : 1;
  int64_t group_count = (filters->inputs + filters->group_size - 1) / filters->group_size * period;
  int64_t offers = filters->balance ? filters->inputs : 1;
  dr_tile made = {.filters = filters,
                  .group_count = group_count,
                  .period = period,
                  .groups = DR_TAKE(arena, group, group_count),
                  .weights = DR_TAKE(arena, vec, entries),
                  .errors = DR_TAKE(arena, vec, entries),
                  .kernel = DR_TAKE(arena, entry, filters->positions),
                  .offers = {DR_TAKE(arena, offer, offers), DR_TAKE(arena, offer, offers)},
                  .heap = DR_TAKE(arena, flip, offers / INPUTS_PER_BLOCK + 1)};
  dr_tile *tile = DR_TAKE(arena, dr_tile, 1);
  if (arena->failed)
    return NULL;
  for (int64_t index = 0; index < group_count; index++) {
    int64_t first_input = index / period * filters->group_size;
    made.groups[index].first = first_input * filters->positions + index % period;
    made.groups[index].end =
        fewer(first_input + filters->group_size, filters->inputs) * filters->positions;
  }
  *tile = made;
  return tile;
}

static void fetch(const dr_tile *tile, int64_t first, int count) {
  const dr_filters shape = *tile->filters;
  const float *from = shape.weights + first * shape.output_stride;
  int64_t entries = shape.inputs * shape.positions;
  vec *to = tile->weights;
  if (shape.output_stride == 1 && count == LANES) {
    for (int64_t at = 0; at < entries; at++)
      memcpy(to + at, from + at * shape.entry_stride, sizeof(vec));
    return;
  }
  if (count < LANES)
    memset(to, 0, (size_t)entries * sizeof(vec));
  for (int64_t start = 0; start < entries; start += ENTRIES_AT_ONCE)
    for (int lane = 0; lane < count; lane++)
      for (int64_t at = start; at < fewer(start + ENTRIES_AT_ONCE, entries); at++)
        to[at][lane] = from[lane * shape.output_stride + at * shape.entry_stride];
}

// The group's weights have been divided by their range, whose middle is now at `middle`. Set its
// ends, and return how many steps that range shall span.
static vec fit_levels(const dr_tile *tile, group *own, vec middle) {
  float gaps = (float)(2 * tile->filters->top + 1), spacing = gaps < 32 ? 0.25f : gaps / 128;
  bool may_clip = tile->filters->levels == DR_LEVELS_FITTED;
  vec least = splat(INFINITY), best = splat(gaps);
  own->lowest = splat(0);
  for (int candidate = 0; candidate < (may_clip ? CANDIDATES : 1); candidate++) {
    // Zero must be a level, which shifts them by up to half a step either way.
    float steps = may_clip ? gaps + 0.75f - spacing * (float)candidate : gaps - 1;
    vec lowest = nearest_within(middle * steps - gaps / 2, splat(-gaps), splat(0)), loss = {0};
    for (int64_t at = own->first; at < own->end; at += tile->period) {
      vec weight = tile->weights[at] * steps;
      vec error = nearest_within(weight, lowest, lowest + gaps) - weight;
      loss += error * error;
    }
    loss /= steps * steps;
    best = choose(loss < least, splat(steps), best);
    own->lowest = choose(loss < least, lowest, own->lowest);
    least = smaller(loss, least);
  }
  own->highest = own->lowest + gaps;
  return best;
}

static void round_to_nearest(const dr_tile *tile, group *own) {
  dr_levels levels = tile->filters->levels;
  vec *weights = tile->weights, least = {0}, most = {0}, top = splat((float)tile->filters->top);
  for (int64_t at = own->first; at < own->end; at += tile->period) {
    least = smaller(weights[at], least);
    most = larger(weights[at], most);
  }
  vec span = levels == DR_LEVELS_SYMMETRIC ? larger(most, -least) : most - least;
  ints is_used = span > 0;
  span = levels == DR_LEVELS_WHOLE ? top : choose(is_used, span, splat(1));
  // Dividing first puts the largest weight on the top level exactly.
  for (int64_t at = own->first; at < own->end; at += tile->period)
    weights[at] /= span;
  vec steps = top;
  own->lowest = -top;
  own->highest = top;
  if (levels == DR_LEVELS_COVERING || levels == DR_LEVELS_FITTED)
    steps = fit_levels(tile, own, (least + most) / span / 2);
  own->scale = span / steps;
  own->step = choose(is_used, own->scale, splat(0));
  for (int64_t at = own->first; at < own->end; at += tile->period) {
    weights[at] *= steps;
    tile->errors[at] = nearest_within(weights[at], own->lowest, own->highest) - weights[at];
  }
}

// Of the entries from `start` to `end`, which are at most ENTRIES_AT_ONCE.
ALWAYS_INLINE void put(const dr_filters *shape, const dr_quantized *to, int count, int64_t start,
                       int64_t end, const ints *codes, const vec *values) {
  int64_t across = shape->output_stride, along = shape->entry_stride;
  if (across == 1 && count == LANES) {
    for (int64_t at = start; at < end; at++) {
      for (int lane = 0; lane < LANES; lane++)
        to->codes[at * along + lane] = (int16_t)codes[at - start][lane];
      memcpy(to->values + at * along, values + (at - start), sizeof(vec));
    }
    return;
  }
  for (int lane = 0; lane < count; lane++)
    for (int64_t at = start; at < end; at++) {
      to->codes[lane * across + at * along] = (int16_t)codes[at - start][lane];
      to->values[lane * across + at * along] = values[at - start][lane];
    }
}

ALWAYS_INLINE vec zero_point(const dr_tile *tile, const group *own) {
  return (float)tile->filters->top - own->highest;
}

static void write_levels(const dr_tile *tile, const dr_quantized *result, int64_t first,
                         int count) {
  for (int64_t index = 0; index < tile->group_count; index++) {
    const group *own = tile->groups + index;
    for (int lane = 0; lane < count; lane++) {
      int64_t at = (first + lane) * tile->group_count + index;
      result->scales[at] = own->scale[lane];
      result->zero_points[at] = (int16_t)zero_point(tile, own)[lane];
    }
  }
}

// Of the groups from `row` on that share their inputs.
static void write_codes(const dr_tile *tile, const dr_quantized *result, const group *row,
                        int64_t first, int count) {
  const group *own = row;
  int64_t offset = first * tile->filters->output_stride;
  dr_quantized to = {.codes = result->codes + offset, .values = result->values + offset};
  for (int64_t start = row->first; start < row->end; start += ENTRIES_AT_ONCE) {
    ints codes[ENTRIES_AT_ONCE];
    vec values[ENTRIES_AT_ONCE];
    int64_t end = fewer(start + ENTRIES_AT_ONCE, row->end);
    for (int64_t at = start; at < end; at++) {
      vec level = nearest_within(tile->weights[at] + tile->errors[at], own->lowest, own->highest);
      codes[at - start] = __builtin_convertvector(level + zero_point(tile, own), ints);
      values[at - start] = level * own->scale;
      own = own + 1 < row + tile->period ? own + 1 : row;
    }
    put(tile->filters, &to, count, start, end, codes, values);
  }
}

static void quantize(dr_tile *tile, const dr_quantized *result, int64_t first) {
  int count = (int)fewer(LANES, tile->filters->outputs - first);
  fetch(tile, first, count);
  for (int64_t index = 0; index < tile->group_count; index++)
    round_to_nearest(tile, tile->groups + index);
  if (tile->filters->balance)
    balance(tile, count);
  write_levels(tile, result, first, count);
  for (int64_t index = 0; index < tile->group_count; index += tile->period)
    write_codes(tile, result, tile->groups + index, first, count);
}

const dr_filter_kernels DR_PER_ISA(dr_filter_kernels) = {LANES, new_tile, quantize};
