// What comes before rounding: which sums are pinned, and whether noise is snapped.
#include "round/census.h"
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// In steps. Were a narrow float that barely resolves the step taken for its nearest multiple, the
// sums that are kept would drift from those of the stored values.
#define NARROW_REACH 1e-4

dr_scale dr_scale_for(dr_step step, dr_entry_type type, double ulps) {
  double slack = ulps * (1 + 0x1p-30); // so that a tie counts as whole
  if (type == DR_ENTRY_F16)
    return (dr_scale){step, 0x1p-10 * slack, 0x1p-14, NARROW_REACH * step.size};
  if (type == DR_ENTRY_F32)
    return (dr_scale){step, FLT_EPSILON * slack, FLT_MIN, NARROW_REACH * step.size};
  return (dr_scale){step, DBL_EPSILON * slack, 0x1p-900, INFINITY};
}

void dr_census_close(const dr_problem *problem, dr_census *census, const dr_tally *cols,
                     uint8_t *flags, int64_t count) {
  dr_census_add_miss(census,
                     dr_close_lines(cols, flags, count, problem->tolerance, census->snapping));
}

static dr_wide miss_of_lines(dr_problem *problem, const dr_census *census) {
  dr_wide drift = 0;
  for (int64_t row = 0; row < problem->rows; row++) {
    drift += dr_offset_from_whole(census->rows[row].sum - problem->row_tallies[row].sum);
    if (!census->snapping)
      dr_tally_add(&problem->total, census->rows[row]);
  }
  return census->miss + dr_magnitude(dr_total_miss(problem->total, problem->tolerance, drift)) +
         dr_close_lines(census->rows, problem->row_flags, problem->rows, problem->tolerance,
                        census->snapping);
}

static dr_status miss_of_groups(dr_problem *problem, const dr_census *census, dr_wide *miss) {
  if (!census->snapping) {
    dr_flag_groups(problem);
    return dr_group_miss(problem, NULL, NULL, 0, miss);
  }
  uint64_t *sums = malloc((size_t)(problem->rows + problem->cols + 1) * sizeof *sums);
  if (!sums)
    return DR_NO_MEMORY;
  for (int64_t row = 0; row < problem->rows; row++)
    sums[row] = census->rows[row].sum;
  for (int64_t col = 0; col < problem->cols; col++)
    sums[problem->rows + col] = census->cols[col].sum;
  dr_status status = dr_group_miss(problem, sums, NULL, 0, miss);
  free(sums);
  return status;
}

static dr_survey describe(const dr_problem *problem, const dr_census *census) {
  return (dr_survey){
      .finite =
          isfinite(census->least) && isfinite(census->most) && isfinite(problem->total.distance),
      .least = census->least,
      .most = census->most,
      .floating = census->floating,
      .row_flags = problem->transposed ? problem->col_flags : problem->row_flags,
      .col_flags = problem->transposed ? problem->row_flags : problem->col_flags,
      .total_flags = dr_flags_of(problem->total, problem->tolerance),
  };
}

dr_status dr_problem_conclude(dr_problem *problem, const dr_census *census, dr_survey *survey) {
  if (!census->snapping && census->rows != problem->row_tallies)
    memcpy(problem->row_tallies, census->rows, (size_t)problem->rows * sizeof(dr_tally));
  dr_wide miss = 0; // how far the sums are from their allowed ranges, in all
  if (!dr_has_groups(problem))
    miss = miss_of_lines(problem, census);
  else if (miss_of_groups(problem, census, &miss) != DR_OK)
    return DR_NO_MEMORY;
  if (census->snapping) {
    survey->needs_snapping = false;
    survey->snaps = problem->snaps = miss < DR_ONE;
    survey->pins_hold |= problem->snaps;
    return DR_OK;
  }
  *survey = describe(problem, census);
  survey->pins_hold = miss < DR_ONE;
  problem->floating = census->floating;
  double noise = 0;
  for (int64_t row = 0; row < problem->rows; row++)
    noise += problem->row_flags[row] & DR_SUM_SNAPS ? problem->row_tallies[row].noise : 0;
  if (!survey->finite || noise == 0)
    return DR_OK;
  // Snapping moves each level of sums by at most `noise`, so a second census is seldom needed to
  // know that they stay close enough.
  int64_t levels = 2 * dr_max(problem->groups.depth, 1) + 1;
  survey->snaps = problem->snaps = noise < 1 && miss + levels * (dr_wide)dr_on_grid(noise) < DR_ONE;
  survey->needs_snapping = !problem->snaps;
  return DR_OK;
}

static dr_status survey_once(dr_job *job, dr_team *team, dr_problem *problem, dr_survey *survey) {
  dr_arena scratch = {0};
  dr_census census = {
      survey->needs_snapping, problem->row_tallies, problem->col_tallies, 0, 0, 0, 0};
  bool grouped = dr_has_groups(problem);
  if (census.snapping)
    census.rows = DR_TAKE_ZEROED(&scratch, dr_tally, problem->rows);
  if (grouped ? census.snapping : dr_is_sparse(problem))
    census.cols = DR_TAKE_ZEROED(&scratch, dr_tally, problem->cols);
  dr_status status = scratch.failed ? DR_NO_MEMORY : dr_take_census(job, team, problem, &census);
  if (status == DR_OK && census.cols && !grouped)
    dr_census_close(problem, &census, census.cols, problem->col_flags, problem->cols);
  if (status == DR_OK)
    status = dr_problem_conclude(problem, &census, survey);
  dr_arena_release(&scratch);
  return status;
}

bool dr_is_transposed(int64_t rows, int64_t cols, bool sparse) {
  // Entries are wanted column by column, and square sparse input mostly comes row by row.
  return rows + sparse > cols;
}

// With all that the rows need, and nothing for the columns or the entries.
static dr_problem *new_problem(const dr_job *job, const dr_input *input, bool sparse,
                               bool transposed) {
  dr_arena arena = {0};
  int64_t rows = transposed ? input->cols : input->rows;
  int64_t row_sums = input->groups.depth ? dr_family_size(&input->groups, 0) : rows;
  int64_t entries = input->values.rows * input->values.cols;
  dr_problem *problem = DR_TAKE(&arena, dr_problem, 1);
  if (!problem)
    return NULL;
  *problem = (dr_problem){
      .kernels = DR_FOR_ISA(dr_round_kernels, job->isa),
      .sparse = sparse,
      .transposed = transposed,
      .rows = rows,
      .cols = transposed ? input->rows : input->cols,
      .scale = dr_scale_for(input->step, input->values.type, 0.5),
      .plan = input->plan,
      .groups = input->groups,
      // Thirds and tenths miss the grid, and a whole sum of them must not lose its pin by that.
      .tolerance = fmax(input->tolerance, (double)entries * 0x1p-52),
      .row_flags = DR_TAKE_ZEROED(&arena, uint8_t, row_sums),
      .row_tallies = DR_TAKE_ZEROED(&arena, dr_tally, row_sums),
      .entry_rows = transposed ? input->entry_cols : input->entry_rows,
      .entry_cols = transposed ? input->entry_rows : input->entry_cols,
  };
  problem->values = dr_orient(problem, input->values);
  problem->arena = arena;
  if (!arena.failed)
    return problem;
  dr_arena_release(&arena);
  return NULL;
}

dr_status dr_problem_open(dr_job *job, const dr_input *input, bool sparse, dr_problem **problem) {
  *problem = new_problem(job, input, sparse, false);
  return *problem ? DR_OK : DR_NO_MEMORY;
}

static bool give_room(dr_problem *problem) {
  bool grouped = dr_has_groups(problem);
  int64_t col_sums = grouped ? dr_family_size(&problem->groups, 1) : problem->cols;
  // Nearly all stay 0, and so take no memory.
  problem->col_flags = calloc((size_t)col_sums + 1, 1);
  if (grouped)
    problem->col_tallies = DR_TAKE_ZEROED(&problem->arena, dr_tally, col_sums);
  if (dr_is_sparse(problem))
    problem->fractions = DR_TAKE(&problem->arena, double, dr_entry_count(problem) + DR_LANES);
  return problem->col_flags && !problem->arena.failed;
}

dr_status dr_survey_on(dr_team *team, dr_job *job, const dr_input *input, dr_problem **result,
                       dr_survey *survey) {
  double start = dr_now();
  bool sparse = input->entry_rows != NULL;
  bool transposed = !input->groups.depth && dr_is_transposed(input->rows, input->cols, sparse);
  dr_problem *problem = new_problem(job, input, sparse, transposed);
  if (!problem)
    return DR_NO_MEMORY;
  dr_job_expect(job, dr_entry_count(problem));
  *survey = (dr_survey){0};
  dr_status status = give_room(problem) ? survey_once(job, team, problem, survey) : DR_NO_MEMORY;
  if (status == DR_OK && survey->needs_snapping)
    status = survey_once(job, team, problem, survey);
  if (status == DR_OK && problem->snaps && sparse)
    dr_snap_stored(team, problem);
  if (status == DR_OK)
    *result = problem;
  else
    dr_problem_release(problem);
  survey->seconds = dr_now() - start;
  return status;
}

dr_status dr_problem_survey(dr_job *job, const dr_input *input, dr_problem **problem,
                            dr_survey *survey) {
  dr_team *team = dr_team_for(job, input->values.rows * input->values.cols);
  dr_status status = dr_survey_on(team, job, input, problem, survey);
  dr_team_stop(team);
  return status;
}

void dr_problem_release(dr_problem *problem) {
  if (problem) {
    free(problem->col_flags);
    dr_arena arena = problem->arena; // the problem itself is in it
    dr_arena_release(&arena);
  }
}
