// Slack edges make every sum whole. Each column's goes to a slack row, each row's to a slack
// column, and the corner between the two holds the total's.
#include "round/draw.h"
#include <string.h>

int64_t dr_add_slack_edge(dr_part *part, int32_t row, int32_t col, uint8_t flags, uint64_t sum) {
  int64_t miss = dr_line_miss(flags, sum), value = dr_fraction_of(-sum);
  part->edges[part->count] = (dr_edge){row, col, value, dr_slack_code(miss)};
  part->count += value != 0;
  return llabs(miss);
}

dr_wide dr_close_columns(dr_part *part, const uint8_t *flags, uint64_t *sums) {
  memset(sums, 0, (size_t)part->cols * sizeof *sums);
  for (int64_t i = 0; i < part->count; i++)
    sums[part->edges[i].col] += (uint64_t)part->edges[i].value;
  dr_wide miss = 0;
  for (int32_t col = 0; col < part->cols; col++)
    miss += dr_add_slack_edge(part, part->rows, col, flags[col], sums[col]);
  part->rows++;
  part->closed = true;
  return miss;
}

dr_wide dr_close_rows(dr_part *part, const dr_problem *problem, uint64_t *sums) {
  memset(sums, 0, (size_t)part->rows * sizeof *sums);
  for (int64_t i = 0; i < part->count; i++)
    sums[part->edges[i].row] += (uint64_t)part->edges[i].value;
  return dr_add_row_slack(part, problem, sums);
}

dr_wide dr_add_row_slack(dr_part *part, const dr_problem *problem, const uint64_t *sums) {
  int32_t slack_row = part->rows - 1, slack_col = part->cols++;
  dr_wide miss = 0, drift = 0;
  for (int32_t row = 0; row < slack_row; row++) {
    miss += dr_add_slack_edge(part, row, slack_col, problem->row_flags[row], sums[row]);
    drift += dr_offset_from_whole(sums[row] - problem->row_tallies[row].sum);
  }
  // The corner is the slack of slack, so it rises with the total.
  dr_wide total_miss = dr_total_miss(problem->total, problem->tolerance, drift);
  int64_t corner = dr_fraction_of(-sums[slack_row]);
  if (corner)
    part->edges[part->count++] =
        (dr_edge){slack_row, slack_col, corner, dr_slack_code(-total_miss)};
  return miss + dr_magnitude(total_miss);
}
