// The quantising of filters under the sanitizers, at every width, and with failing allocations.
#include "faults.h"
#include "networks/api.h"
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { OUTPUTS = 71, WIDTH = 90, SIZE = OUTPUTS * WIDTH, TOP = 7 };

static float weights[SIZE], values[SIZE], scales[SIZE];
static int16_t codes[SIZE], zero_points[SIZE];
static const dr_quantized result = {codes, values, scales, zero_points};

static void require_balanced(const dr_filters *filters) {
  int64_t groups = (filters->inputs + filters->group_size - 1) / filters->group_size;
  for (int output = 0; output < OUTPUTS; output++) {
    double sum = 0, widest = 0;
    for (int entry = 0; entry < WIDTH; entry++) {
      int64_t at = output * filters->output_stride + entry * filters->entry_stride;
      int64_t group = output * groups + entry / filters->positions / filters->group_size;
      if (filters->by_position)
        group = group * filters->positions + entry % filters->positions;
      REQUIRE(-TOP - 1 <= codes[at] && codes[at] <= TOP);
      REQUIRE(values[at] == (float)(codes[at] - zero_points[group]) * scales[group]);
      REQUIRE(fabsf(values[at] - weights[at]) < scales[group]);
      sum += values[at] - weights[at];
      widest = fmax(widest, scales[group]);
    }
    REQUIRE(fabs(sum) < 0.502 * widest);
  }
}

static void test_every_width(const dr_filters *filters) {
  static int16_t first[SIZE];
  dr_isa widest = dr_best_isa();
#ifdef DR_EMULATE_TARGETS
  widest = DR_ISA_AVX512;
#endif
  for (dr_isa isa = DR_ISA_BASELINE; isa <= widest; isa++) {
    dr_job job = {.threads = 3, .isa = isa};
    REQUIRE(dr_quantize_filters(&job, filters, &result) == DR_OK);
    require_balanced(filters);
    if (isa == DR_ISA_BASELINE)
      memcpy(first, codes, sizeof codes);
    REQUIRE(memcmp(first, codes, sizeof codes) == 0);
  }
  uint32_t hash = 0;
  for (int at = 0; at < SIZE; at++)
    hash = hash * 31 + (uint16_t)codes[at];
  printf("%08x\n", hash);
}

static void test_failures(const dr_filters *filters) {
  dr_job job = {.threads = 3};
  int refusals = 0;
  for (int nth = 1, fired = 1; fired; nth++) {
    fail_nth_allocation(nth);
    dr_status status = dr_quantize_filters(&job, filters, &result);
    fired = fault_fired();
    refusals += status == DR_NO_MEMORY;
    if (status == DR_OK || !fired)
      require_balanced(filters);
  }
  fail_nth_allocation(0);
  REQUIRE(refusals > 0);
  dr_job_cancel(&job);
  REQUIRE(dr_quantize_filters(&job, filters, &result) == DR_CANCELLED);
}

int main(void) {
  uint32_t state = 1;
  for (int at = 0; at < SIZE; at++) {
    state = state * 1664525 + 1013904223;
    weights[at] = (float)(state >> 8) / 0x1p23f - 1;
  }
  float alike[] = {1, 0.8f, 0.64f, 0.8f, 1, 0.8f, 0.64f, 0.8f, 1};
  dr_filters filters = {.outputs = OUTPUTS, .weights = weights, .top = TOP, .balance = 1};
  for (dr_levels levels = DR_LEVELS_WHOLE; levels <= DR_LEVELS_FITTED; levels++)
    for (int variant = 0; variant < 6; variant++) {
      filters.levels = levels;
      filters.positions = (int[]){1, 3, WIDTH}[variant % 3];
      filters.correlation = filters.positions == 3 ? alike : NULL;
      filters.inputs = WIDTH / filters.positions;
      filters.group_size = variant < 3 ? filters.inputs : 16;
      filters.by_position = variant == 4;
      filters.output_stride = variant % 2 ? 1 : WIDTH;
      filters.entry_stride = variant % 2 ? OUTPUTS : 1;
      test_every_width(&filters);
    }
  test_failures(&filters);
  weights[0] = NAN;
  weights[1] = INFINITY;
  REQUIRE(dr_quantize_filters(&(dr_job){.threads = 1}, &filters, &result) == DR_OK);
  return 0;
}
