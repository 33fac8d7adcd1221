// A whole job in one call: for a small matrix, each call from Python costs more than its work.
#include "round/problem.h"
#include <math.h>

bool dr_round_small(dr_isa isa, int threads, char *values, bool is_double, int64_t rows,
                    int64_t cols, const dr_step *step, double tolerance, uint64_t seed,
                    char *rounded) {
  dr_job job = {.threads = threads, .isa = isa};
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
  dr_problem *problem = NULL;
  dr_survey found;
  dr_outcome outcome;
  dr_team *team = dr_team_for(&job, rows * cols);
  bool done = dr_survey_on(team, &job, &input, &problem, &found) == DR_OK && found.finite &&
              (!step->whole || fmax(-found.least, found.most) + step->size < INT32_MAX) &&
              dr_round_on(team, &job, problem, &request, &outcome) == DR_OK;
  dr_team_stop(team);
  dr_problem_release(problem);
  return done;
}
