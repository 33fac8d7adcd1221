// The passes of proportional fitting, on whole numbers, whose sums are exact.
#include "faults.h"
#include "scale/api.h"
#include <math.h>

enum { ROWS = 515, COLS = 1027, STORED = ROWS * COLS, CAP = 20 };

static double values[STORED], sums[COLS], ones[COLS], factors[COLS];
static int32_t entry_rows[STORED], entry_cols[STORED];

static double value_at(int row, int col) {
  return (row * 7 + col * 3) % 11;
}

static void test_sums(dr_job *job, const dr_weights *weights, int axis) {
  for (int i = 0; i < STORED; i++)
    values[i] = value_at(entry_rows[i], entry_cols[i]);
  REQUIRE(dr_weights_multiply(job, weights, axis, factors) == DR_OK);
  for (int growth = 0; growth < 2; growth++) {
    const double *slopes = growth ? ones : NULL;
    REQUIRE(dr_weights_add(job, weights, axis, slopes, slopes, sums) == DR_OK);
    for (int i = 0; i < STORED; i++) {
      int line = axis ? entry_cols[i] : entry_rows[i];
      double value = value_at(entry_rows[i], entry_cols[i]) * factors[line];
      sums[line] -= growth ? 2 * value * (value < CAP) : fmin(value, CAP);
    }
    for (int line = 0; line < (axis ? COLS : ROWS); line++)
      REQUIRE(sums[line] == 0);
  }
}

static void test_band(dr_job *job) {
  double band[] = {2, 1, 3, 1, 2, 0}, right[] = {4, 10, 8};
  REQUIRE(dr_band_solve(job, band, 3, 2, right) == DR_OK);
  for (int i = 0; i < 3; i++)
    REQUIRE(fabs(right[i] - (i + 1)) < 1e-14);
}

int main(void) {
  for (int i = 0; i < STORED; i++) {
    entry_rows[i] = i / COLS;
    entry_cols[i] = i % COLS;
  }
  for (int i = 0; i < COLS; i++) {
    ones[i] = 1;
    factors[i] = i % 4;
  }
  dr_job job = {.threads = 3};
  const dr_weights dense = {values, NULL, NULL, ROWS, COLS, STORED, CAP};
  const dr_weights stored = {values, entry_rows, entry_cols, ROWS, COLS, STORED, CAP};
  for (int axis = 0; axis < 2; axis++) {
    test_sums(&job, &dense, axis);
    test_sums(&job, &stored, axis);
  }
  test_band(&job);
  fail_nth_allocation(1);
  REQUIRE(dr_weights_add(&job, &stored, 0, NULL, NULL, sums) == DR_NO_MEMORY);
  fail_nth_allocation(0);
  dr_job_cancel(&job);
  REQUIRE(dr_weights_add(&job, &dense, 1, NULL, NULL, sums) == DR_CANCELLED);
  return 0;
}
