// A few units out of many, in one pass and without shuffling them all. Each light unit falls into a
// random bucket, and meets the unit that is waiting there. While a bucket's sum is below 1, its
// survivor is drawn in proportion to the weights, whatever the order of arrival. The buckets hold
// 1/4 on average, in parts of at most 1/256, so the chance that one fills is below 10^-70.
#include "runtime/buffer.h"
#include "sample/sample.h"

enum { STRETCHES = 8, BUCKETS_PER_PICK = 4, UNITS_PER_PICK = 512 };
#define HEAVY (DR_CERTAIN / 256)

typedef struct {
  dr_buffer units;
  int64_t count;
  bool failed;
} heavy_list;

typedef struct {
  const dr_sample *sample;
  uint64_t key;
  int32_t *drawn;
  int64_t bucket_count; // a power of two
  dr_unit *buckets;     // a set for each stretch of the list
  heavy_list heavy[STRETCHES];
} thinning;

bool dr_can_thin(const dr_sample_design *design) {
  return !design->levels && !design->ordered && !design->spread.width &&
         design->size <= design->units / UNITS_PER_PICK;
}

static void set_aside(heavy_list *list, dr_unit unit) {
  dr_unit *units = DR_FIT(&list->units, dr_unit, list->count + 1);
  list->failed |= !units;
  if (units)
    units[list->count++] = unit;
}

static inline void drop(dr_unit *bucket, dr_unit unit, uint64_t random, int32_t *drawn) {
  int32_t loser;
  if (dr_pivot(bucket, unit, random, &loser))
    drawn[loser] = 1;
}

static void thin_stretch(void *context, int64_t stretch, int worker) {
  (void)worker;
  thinning *self = context;
  const dr_sample_design design = *self->sample->design;
  dr_unit *buckets = self->buckets + stretch * self->bucket_count;
  uint64_t random = dr_subkey(self->key, (uint64_t)stretch), mask = self->bucket_count - 1;
  int64_t end = dr_stretch(design.units, stretch + 1, STRETCHES);
  for (int64_t i = dr_stretch(design.units, stretch, STRETCHES); i < end; i++) {
    dr_unit unit = {(int64_t)(dr_probability(&design, i) * DR_CERTAIN), (int32_t)i, 0};
    uint64_t bits = dr_random(&random); // the low ones for the bucket, the high ones for the odds
    if (__builtin_expect(unit.value <= HEAVY, 1))
      drop(&buckets[bits & mask], unit, bits, self->drawn);
    else if (unit.value == DR_CERTAIN)
      self->drawn[i] = 1;
    else
      set_aside(&self->heavy[stretch], unit);
  }
}

static dr_unit *collect(thinning *self, dr_sample *sample, int64_t *count) {
  int64_t room = self->bucket_count;
  for (const heavy_list *list = self->heavy; list < self->heavy + STRETCHES; list++) {
    room += list->count;
    sample->arena.failed |= list->failed;
  }
  dr_unit *units = DR_TAKE(&sample->arena, dr_unit, room);
  if (!units)
    return NULL;
  *count = 0;
  for (int64_t bucket = 0; bucket < self->bucket_count; bucket++) {
    dr_unit held = self->buckets[bucket];
    for (int stretch = 1; stretch < STRETCHES; stretch++)
      drop(&held, self->buckets[stretch * self->bucket_count + bucket], dr_random(&sample->random),
           self->drawn);
    if (held.value)
      units[(*count)++] = held;
  }
  for (const heavy_list *list = self->heavy; list < self->heavy + STRETCHES; list++)
    for (int64_t i = 0; i < list->count; i++)
      units[(*count)++] = ((dr_unit *)list->units.data)[i];
  return units;
}

dr_unit *dr_thin_units(dr_sample *sample, int32_t *drawn, int64_t *count) {
  thinning self = {.sample = sample, .key = dr_random(&sample->random), .drawn = drawn};
  self.bucket_count = 1;
  while (self.bucket_count < BUCKETS_PER_PICK * sample->design->size)
    self.bucket_count *= 2;
  self.buckets = DR_TAKE_ZEROED(&sample->arena, dr_unit, STRETCHES * self.bucket_count);
  if (!self.buckets)
    return NULL;
  dr_team_run(sample->team, STRETCHES, thin_stretch, &self);
  dr_unit *units = collect(&self, sample, count);
  for (int stretch = 0; stretch < STRETCHES; stretch++)
    free(self.heavy[stretch].units.data);
  return units;
}
