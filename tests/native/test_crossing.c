// Sums that cross under the sanitizers, and with failing allocations. It prints a digest of the
// results, which must be the same in every build.
#include "crossing/api.h"
#include "faults.h"
#include "round/api.h"
#include "runtime/random.h"
#include <math.h>
#include <string.h>

enum { WIDTH = 7, DRAWS = 3, MOST_ENTRIES = 20000, MOST_SUMS = 8000 };

static double values[MOST_ENTRIES], amounts[MOST_ENTRIES], worst[DRAWS * (WIDTH + 1)];
static int32_t sums[MOST_ENTRIES * WIDTH], signs[MOST_ENTRIES * WIDTH], starts[WIDTH + 1];
static int32_t zones[MOST_ENTRIES], zone_starts[2], rounded[DRAWS * MOST_ENTRIES];
static int64_t missed[DRAWS], mended[DRAWS], work[DRAWS];
static dr_array row;
static const dr_step UNIT = {1, 0, 1, 0, 1};

// Every margin of a table of fifths. The rows, the total and the columns come first, and are firm.
static dr_crossing_input table_of(int a, int b, int c) {
  const int counts[WIDTH] = {a * b, 1, c, a, b, a * c, b * c};
  starts[0] = 1;
  for (int family = 0; family < WIDTH; family++)
    starts[family + 1] = starts[family] + counts[family];
  uint64_t random = 1;
  for (int entry = 0; entry < a * b * c; entry++) {
    int i = entry / (b * c), j = entry / c % b, k = entry % c;
    const int own[WIDTH] = {i * b + j, 0, k, i, j, i * c + k, j * c + k};
    for (int slot = 0; slot < WIDTH; slot++) {
      sums[entry * WIDTH + slot] = starts[slot] + own[slot];
      signs[entry * WIDTH + slot] = slot == WIDTH - 1 && i % 2 ? -1 : 1;
    }
    values[entry] = (double)dr_random_below(&random, 20) / 5 - (entry % 97 ? 1 : 1 + 1e-9);
    amounts[entry] = (double)dr_random_below(&random, 100) / 50;
    zones[entry] = 1 + k;
  }
  zone_starts[0] = 1;
  zone_starts[1] = 1 + c;
  row = (dr_array){(char *)values, DR_ENTRY_F64, false, 1, a * b * c, 0, sizeof *values};
  return (dr_crossing_input){.values = &row,
                             .step = &UNIT,
                             .tolerance = 1e-5,
                             .counted = {WIDTH, WIDTH, starts, sums},
                             .chain_widths = {2, 1},
                             .balanced = {0, 0, zone_starts, zones}};
}

static dr_status draw(dr_job *job, const dr_crossing_input *input, dr_method method, bool mend) {
  dr_crossing *crossing;
  dr_crossing_survey survey;
  dr_status status = dr_crossing_open(job, input, &crossing, &survey);
  if (status != DR_OK)
    return status;
  REQUIRE(survey.finite && survey.nested && survey.pins_hold);
  dr_request request = {
      .method = method,
      .draws = DRAWS,
      .output = {(char *)rounded, DR_ENTRY_I32, false, 1, row.cols, 0, sizeof *rounded},
      .draw_stride = row.cols * (int64_t)sizeof *rounded,
      .least = -INFINITY,
      .most = INFINITY};
  dr_crossing_outcome outcome = {missed, mended, work, worst, false};
  status = dr_crossing_round(job, crossing, &request, mend, &outcome);
  dr_crossing_release(crossing);
  return status;
}

// Returns a digest of the draws.
static uint64_t require_kept(const dr_crossing_input *input, bool mended_too) {
  static double errors[MOST_SUMS];
  uint64_t digest = 0;
  for (int index = 0; index < DRAWS; index++) {
    memset(errors, 0, sizeof errors);
    for (int entry = 0; entry < row.cols; entry++) {
      int32_t result = rounded[index * row.cols + entry];
      REQUIRE(fabs(result - values[entry]) < 0.9);
      digest = dr_mix(digest + (uint64_t)result);
      for (int at = entry * WIDTH; at < (entry + 1) * WIDTH; at++)
        errors[sums[at]] += (result - values[entry]) * (input->coefficients ? signs[at] : 1);
    }
    int64_t count = 0;
    for (int sum = 1; sum < starts[WIDTH]; sum++) {
      count += fabs(errors[sum]) > 0.9;
      REQUIRE(!count || (sum >= starts[3] && !mended_too));
    }
    REQUIRE(count == missed[index]);
  }
  return digest;
}

static void test_table(const dr_crossing_input *input, dr_method method, bool mend) {
  dr_job job = {.threads = 1};
  REQUIRE(draw(&job, input, method, mend) == DR_OK);
  uint64_t digest = require_kept(input, mend);
  job = (dr_job){.threads = 3, .isa = widest_isa()};
  REQUIRE(draw(&job, input, method, mend) == DR_OK && require_kept(input, mend) == digest);
  printf("%016llx\n", (unsigned long long)digest);
}

static void test_faults(const dr_crossing_input *input) {
  dr_job job = {.threads = 1};
  int refusals = 0;
  for (int nth = 1, fired = 1; fired; nth++) {
    fail_nth_allocation(nth);
    dr_status status = draw(&job, input, DR_METHOD_DEPENDENT, true);
    fired = fault_fired();
    refusals += status == DR_NO_MEMORY;
    if (status == DR_OK || !fired)
      require_kept(input, true);
  }
  fail_nth_allocation(0);
  REQUIRE(refusals > 0);
  dr_job_cancel(&job);
  REQUIRE(draw(&job, input, DR_METHOD_DEPENDENT, true) == DR_CANCELLED);
}

int main(void) {
  dr_crossing_input input = table_of(60, 50, 3); // its first move goes bit by bit
  test_table(&input, DR_METHOD_DEPENDENT, true);
  input = table_of(28, 27, 26); // large sums, and several blocks
  test_table(&input, DR_METHOD_DEPENDENT, true);
  input = table_of(5, 4, 4);
  test_faults(&input);
  test_table(&input, DR_METHOD_DEPENDENT, false);
  test_table(&input, DR_METHOD_CLOSEST, true);
  input.coefficients = signs;
  input.balanced = (dr_membership){1, 1, zone_starts, zones};
  input.amounts = amounts;
  test_table(&input, DR_METHOD_DEPENDENT, true);
  return 0;
}
