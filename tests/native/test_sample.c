// Every way to draw units: the counts, the same bytes everywhere, and running out of memory.
#include "faults.h"
#include "runtime/random.h"
#include "sample/api.h"
#include "scale/api.h"
#include <math.h>
#include <string.h>

enum { MOST_UNITS = 36000, WIDTH = 11, STRATA = 6, REGIONS = 2, DRAWS = 2 };

static double weights[MOST_UNITS], numbers[MOST_UNITS * WIDTH], largest[WIDTH];
static int32_t strata[MOST_UNITS], drawn[DRAWS * MOST_UNITS], first_drawn[DRAWS * MOST_UNITS];
static const int32_t regions[STRATA] = {0, 1, 0, 1, 1, 0};
static const int32_t *const groups[] = {strata, regions};
static const int64_t group_counts[] = {STRATA, REGIONS};

static dr_status draw(const dr_sample_design *design, dr_job job, int64_t draws) {
  memset(drawn, 0, (size_t)(draws * design->units) * sizeof *drawn);
  return dr_sample_units(&job, design, &(dr_sample_request){7, 1, 3, draws, drawn});
}

static void require_counts(const dr_sample_design *design) {
  double misses[STRATA + REGIONS] = {0};
  int64_t size = 0;
  for (int64_t i = 0; i < design->units; i++) {
    double miss = drawn[i] - fmin(weights[i] * design->scale, 1);
    REQUIRE(fabs(miss) < 1);
    size += drawn[i];
    misses[strata[i]] += miss;
    misses[STRATA + regions[strata[i]]] += miss;
  }
  REQUIRE(size == design->size);
  for (int group = 0; design->levels && group < STRATA + REGIONS; group++)
    REQUIRE(fabs(misses[group]) < 1);
}

static void test_design(dr_sample_design design) {
  dr_job job = {.threads = 3};
  REQUIRE(dr_capped_scale(&job, weights, design.units, design.size, &design.scale) == DR_OK);
  int64_t draws = design.units < MOST_UNITS ? DRAWS : 1;
  size_t bytes = (size_t)(draws * design.units) * sizeof *drawn;
  REQUIRE(draw(&design, (dr_job){.threads = 1}, draws) == DR_OK);
  require_counts(&design);
  memcpy(first_drawn, drawn, bytes);
  for (job.isa = DR_ISA_AVX2; job.isa <= widest_isa(); job.isa++)
    REQUIRE(draw(&design, job, draws) == DR_OK && !memcmp(first_drawn, drawn, bytes));
  uint64_t digest = 0;
  for (int64_t i = 0; i < draws * design.units; i++)
    digest = dr_mix(digest + (uint64_t)drawn[i] + 1);
  printf("%016llx\n", (unsigned long long)digest);

  REQUIRE(draw(&design, (dr_job){.threads = 1, .cancelled = 1}, 1) == DR_CANCELLED);
  bool fired = design.units < MOST_UNITS || !design.balance.width;
  for (int nth = 1; fired; nth++) {
    fail_nth_allocation(nth);
    dr_status status = draw(&design, (dr_job){.threads = 1}, 1);
    fired = fault_fired();
    REQUIRE(status == DR_OK ? !memcmp(first_drawn, drawn, bytes / (size_t)draws) : fired);
  }
  fail_nth_allocation(0);
}

static void test_unusable_numbers(dr_unit_columns columns) {
  dr_job job = {.threads = 2};
  double scale;
  numbers[5 * WIDTH + 2] = -INFINITY;
  numbers[(MOST_UNITS - 1) * WIDTH] = NAN;
  REQUIRE(dr_largest_in_columns(&job, &columns, MOST_UNITS, largest) == DR_OK);
  REQUIRE(isnan(largest[0]) && isfinite(largest[1]) && isinf(largest[2]));
  weights[300] = -1;
  REQUIRE(dr_capped_scale(&job, weights, MOST_UNITS, 9, &scale) == DR_OK && scale == 0);
  fail_nth_allocation(1);
  REQUIRE(dr_capped_scale(&job, weights, MOST_UNITS, 9, &scale) == DR_NO_MEMORY);
}

int main(void) {
  uint64_t random = 1;
  for (int i = 0; i < MOST_UNITS; i++) {
    weights[i] = i == 3 ? 1e6 : i % 1000 == 5 ? 900 : (double)dr_random_below(&random, 50);
    strata[i] = (int32_t)dr_random_below(&random, STRATA);
  }
  for (int i = 0; i < MOST_UNITS * WIDTH; i++)
    numbers[i] = (double)dr_random_below(&random, i % WIDTH == 1 ? 3 : 1000) - 1;
  const dr_unit_columns all = {numbers, WIDTH, WIDTH, 1}, two = {numbers, 2, WIDTH, 1};
  const dr_unit_columns three = {numbers, 3, WIDTH, 1}, none = {0};
  REQUIRE(dr_largest_in_columns(&(dr_job){.threads = 2}, &all, MOST_UNITS, largest) == DR_OK);

  const dr_unit_columns ways[][2] = {{none, none}, {two, none}, {none, all}, {three, two}};
  dr_sample_design design = {.weights = weights, .tolerance = 1e-11, .largest = largest};
  design.groups = groups;
  design.group_counts = group_counts;
  for (int way = 0; way < 4; way++)
    for (int kind = 0; kind < 4; kind++) {
      design.spread = ways[way][0];
      design.balance = ways[way][1];
      design.units = kind ? 150 : MOST_UNITS;
      design.size = way ? design.units / 3 : design.units / 600 + 9;
      design.levels = kind >= 2 ? 2 : 0;
      design.ordered = kind == 3;
      test_design(design);
    }
  test_unusable_numbers(all);
  return 0;
}
