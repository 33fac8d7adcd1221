// A whole job in one call: for a small matrix, each call from Python costs more than its work.
#include "round/api.h"
#include <math.h>

bool dr_round_small(dr_isa isa, char *values, bool is_double, int64_t rows, int64_t cols,
                    const dr_step *step, double tolerance, uint64_t seed, char *rounded) {
  dr_job job = {.threads = 1, .isa = isa};
  int64_t size = is_double ? 8 : 4, rounded_size = step->whole ? 4 : 8;
  dr_input input = {
      .values = {values, is_double ? DR_ENTRY_F64 : DR_ENTRY_F32, false, rows, cols, cols * size,
                 size},
      .rows = rows,
      .cols = cols,
      .step = *step,
      .tolerance = tolerance,
  };
  dr_request request = {
      .method = DR_METHOD_DEPENDENT,
      .seed = seed,
      .draws = 1,
      .output = {rounded, step->whole ? DR_ENTRY_I32 : DR_ENTRY_F64, false, rows, cols,
                 cols * rounded_size, rounded_size},
      .least = -INFINITY,
      .most = INFINITY,
  };
  dr_problem *problem;
  dr_survey found;
  dr_outcome outcome;
  if (dr_problem_survey(&job, &input, &problem, &found) != DR_OK)
    return false;
  bool fits = !step->whole || fmax(-found.least, found.most) + step->size < INT32_MAX;
  bool done = found.finite && fits && dr_problem_round(&job, problem, &request, &outcome) == DR_OK;
  dr_problem_release(problem);
  return done;
}
