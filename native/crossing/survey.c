// Split the entries into whole steps and fractions, and find where each sum may end. The rules on
// noise and mass are those of a matrix, with the firm chains' smallest sums as rows and columns.
#include "crossing/crossing.h"

typedef struct {
  dr_wide sum, drift; // of the fractions; what snapping would add to it
  double distance, noise;
} tally;

static void read_fractions(dr_crossing *self, dr_crossing_survey *survey) {
  _Alignas(64) double room[DR_PATCH_ROOM(DR_RUN)], fractions[DR_RUN];
  for (int64_t first = 0; first < self->entries; first += DR_RUN) {
    int count = (int)dr_min(DR_RUN, self->entries - first);
    const double *run =
        self->kernels->fetch(&self->values, (dr_window){0, first, 1, count}, room).first;
    self->kernels->fractions(run, count, &self->scale, fractions);
    for (int i = 0; i < count; i++) {
      if (!isfinite(run[i]) || !isfinite(fractions[i])) {
        survey->finite = false;
        return;
      }
      survey->least = run[i] < survey->least ? run[i] : survey->least;
      survey->most = run[i] > survey->most ? run[i] : survey->most;
      self->fractions[first + i] = dr_on_grid(fractions[i]);
    }
  }
}

// Returns false if some sum has two parents.
static bool link_chain(dr_crossing *self, int32_t entry, int first, int width, int8_t side) {
  const int32_t *sums = dr_sums_of(self, entry);
  int32_t parent = 0;
  for (int slot = first + width - 1; slot >= first; slot--) {
    if (!sums[slot])
      continue;
    dr_vertex *vertex = &self->vertices[sums[slot]];
    if (!vertex->side) {
      *vertex = (dr_vertex){parent, 0, self->vertices[parent].first_child, side, false};
      self->vertices[parent].first_child = sums[slot];
    }
    if (vertex->parent != parent || vertex->side != side)
      return false;
    parent = sums[slot];
  }
  self->vertices[parent].is_leaf = true;
  return parent != 0;
}

static bool link_chains(dr_crossing *self) {
  const int *widths = self->input.chain_widths;
  for (int32_t entry = 0; entry < self->entries; entry++)
    if (dr_floats(self->fractions[entry]) && !(link_chain(self, entry, 0, widths[0], 1) &&
                                               link_chain(self, entry, widths[0], widths[1], -1)))
      return false;
  return true;
}

static double distance_of(int64_t fraction) {
  return dr_distance_from_whole((double)fraction * 0x1p-52);
}

// Returns whether any entry is within the tolerance of whole, and not whole.
static bool add_up(const dr_crossing *self, tally *tallies) {
  bool noisy = false;
  for (int32_t entry = 0; entry < self->entries; entry++) {
    int64_t fraction = self->fractions[entry];
    if (!fraction)
      continue;
    double distance = distance_of(fraction), noise = distance <= self->tolerance ? distance : 0;
    noisy |= noise > 0;
    const int32_t *sums = dr_sums_of(self, entry);
    for (int slot = 0; slot < self->width; slot++) {
      tallies[sums[slot]].sum += (dr_wide)fraction * dr_coefficient(self, entry, slot);
      tallies[sums[slot]].distance += distance;
      tallies[sums[slot]].noise += noise;
    }
  }
  return noisy;
}

static int64_t snapped(const dr_crossing *self, const tally *tallies, int32_t entry) {
  int64_t fraction = self->fractions[entry];
  if (!dr_floats(fraction) || distance_of(fraction) > self->tolerance)
    return fraction;
  for (int chain = 0; chain < 2; chain++)
    if (tallies[dr_leaf_of(self, entry, chain)].noise > self->tolerance)
      return fraction;
  return fraction > DR_ONE / 2 ? DR_ONE : 0;
}

static void add_drift(const dr_crossing *self, tally *tallies) {
  int firm_width = self->input.chain_widths[0] + self->input.chain_widths[1];
  for (int32_t entry = 0; entry < self->entries; entry++) {
    int64_t move = snapped(self, tallies, entry) - self->fractions[entry];
    for (int slot = 0; move && slot < firm_width; slot++)
      tallies[dr_sums_of(self, entry)[slot]].drift += move;
  }
}

static dr_tally for_rules(tally own) {
  return (dr_tally){(uint64_t)own.sum, own.distance, own.noise};
}

static dr_wide firm_miss(const dr_crossing *self, const tally *tallies, bool snapping) {
  dr_wide miss = 0;
  for (int32_t sum = 1; sum < self->sum_count; sum++)
    if (self->vertices[sum].side)
      miss += dr_magnitude(dr_total_miss(for_rules(tallies[sum]), self->tolerance,
                                         snapping ? tallies[sum].drift : 0));
  return miss;
}

static void set_ranges(dr_crossing *self, const tally *tallies, bool pins_hold) {
  for (int32_t sum = 0; sum < self->sum_count; sum++) {
    dr_wide total = sum ? tallies[sum].sum : 0;
    bool pinned =
        pins_hold && dr_flags_of(for_rules(tallies[sum]), self->tolerance) & DR_SUM_PINNED;
    self->totals[sum] = (double)total * 0x1p-52;
    self->lows[sum] = (int32_t)((total + (pinned ? DR_ONE / 2 : 0)) >> DR_GRID_BITS);
    self->highs[sum] = self->lows[sum] + (!pinned && dr_fraction_of((uint64_t)total));
  }
}

static void apply_rules(dr_crossing *self, tally *tallies, dr_crossing_survey *survey) {
  bool snaps = add_up(self, tallies);
  if (snaps) {
    add_drift(self, tallies);
    snaps = firm_miss(self, tallies, true) < DR_ONE;
  }
  dr_wide miss = firm_miss(self, tallies, snaps);
  survey->pins_hold = miss < DR_ONE;
  survey->miss = (double)miss * 0x1p-52;
  set_ranges(self, tallies, survey->pins_hold);
  for (int32_t entry = 0; entry < self->entries; entry++) {
    survey->floating += dr_floats(self->fractions[entry]);
    if (snaps)
      self->fractions[entry] = snapped(self, tallies, entry);
    self->floating += dr_floats(self->fractions[entry]);
  }
}

static dr_crossing *new_crossing(const dr_job *job, const dr_crossing_input *input) {
  dr_arena arena = {0};
  dr_crossing *self = DR_TAKE(&arena, dr_crossing, 1);
  if (!self)
    return NULL;
  const dr_array *values = input->values;
  int32_t sums = input->counted.starts[input->counted.families];
  *self = (dr_crossing){
      .input = *input,
      .kernels = DR_FOR_ISA(dr_round_kernels, job->isa),
      .values = *values,
      .scale = dr_scale_for(*(const dr_step *)input->step, values->type, 0.5),
      .tolerance = fmax(input->tolerance, (double)values->cols * 0x1p-52),
      .entries = (int32_t)values->cols,
      .sum_count = sums,
      .balanced_count = input->balanced.starts[input->balanced.families],
      .width = input->counted.width,
      .fractions = DR_TAKE(&arena, int64_t, values->cols),
      .totals = DR_TAKE(&arena, double, sums),
      .lows = DR_TAKE(&arena, int32_t, sums),
      .highs = DR_TAKE(&arena, int32_t, sums),
      .vertices = DR_TAKE_ZEROED(&arena, dr_vertex, sums),
  };
  self->arena = arena;
  if (!arena.failed)
    return self;
  dr_arena_release(&arena);
  return NULL;
}

dr_status dr_crossing_open(dr_job *job, const dr_crossing_input *input, dr_crossing **crossing,
                           dr_crossing_survey *survey) {
  double start = dr_now();
  dr_crossing *self = new_crossing(job, input);
  dr_arena scratch = {0};
  tally *tallies = self ? DR_TAKE_ZEROED(&scratch, tally, self->sum_count) : NULL;
  if (!tallies) {
    dr_crossing_release(self);
    return DR_NO_MEMORY;
  }
  *survey = (dr_crossing_survey){
      .finite = true, .totals = self->totals, .lows = self->lows, .highs = self->highs};
  read_fractions(self, survey);
  survey->nested = !survey->finite || link_chains(self);
  if (survey->finite && survey->nested)
    apply_rules(self, tallies, survey);
  dr_arena_release(&scratch);
  survey->seconds = dr_now() - start;
  *crossing = self;
  return DR_OK;
}

void dr_crossing_release(dr_crossing *crossing) {
  if (crossing) {
    dr_arena arena = crossing->arena; // the crossing itself is in it
    dr_arena_release(&arena);
  }
}
