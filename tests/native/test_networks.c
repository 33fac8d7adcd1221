// The balancing of filters under the sanitizers, and with failing allocations.
#include "faults.h"
#include "networks/api.h"
#include <math.h>
#include <stdlib.h>

enum { OUTPUTS = 7, WIDTH = 60 };

static float errors[OUTPUTS * WIDTH];
static int8_t moves[OUTPUTS * WIDTH];

static void require_balanced(void) {
  for (int output = 0; output < OUTPUTS; output++) {
    double sum = 0;
    for (int at = output * WIDTH; at < (output + 1) * WIDTH; at++) {
      REQUIRE(fabs(errors[at] + moves[at]) < 1);
      sum += errors[at] + moves[at];
    }
    REQUIRE(fabs(sum) < 0.5001);
  }
}

static void test_filters(int positions, const double *correlation) {
  dr_filters filters = {OUTPUTS, WIDTH / positions, positions, errors, correlation};
  dr_job job = {.threads = 3};
  // The first threads take allocations that later ones do not, which would shift the count below.
  REQUIRE(dr_balance_filters(&job, &filters, moves) == DR_OK);
  int refusals = 0;
  for (int nth = 1, fired = 1; fired; nth++) {
    fail_nth_allocation(nth);
    dr_status status = dr_balance_filters(&job, &filters, moves);
    fired = fault_fired();
    refusals += status == DR_NO_MEMORY;
    if (status == DR_OK || !fired)
      require_balanced();
  }
  fail_nth_allocation(0);
  REQUIRE(refusals > 0);
  dr_job_cancel(&job);
  REQUIRE(dr_balance_filters(&job, &filters, moves) == DR_CANCELLED);
}

int main(void) {
  for (int at = 0; at < OUTPUTS * WIDTH; at++)
    errors[at] = at < WIDTH ? 0.5f : (float)(rand() % 11 - 5) / 10;
  test_filters(1, NULL);
  test_filters(WIDTH, NULL);
  test_filters(3, (double[]){1, 0.8, 0.64, 0.8, 1, 0.8, 0.64, 0.8, 1});
  return 0;
}
