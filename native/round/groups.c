// Two nested families of sums can be kept at once (Budish, Che, Kojima and Milgrom, 2013). Each sum
// is a vertex, and its slack edge leads to its parent. The levels alternate between the two sides
// of a bipartite graph, so the same algorithms round it as round a plain matrix.
#include "round/problem.h"
#include <string.h>

static void flag_family(dr_problem *problem, int family, dr_tally *tallies, uint8_t *flags) {
  const dr_groups *groups = &problem->groups;
  const int32_t *parents = groups->parents[family];
  int64_t smallest = groups->level_starts[family][1], size = dr_family_size(groups, family);
  memset(tallies + smallest, 0, (size_t)(size - smallest) * sizeof *tallies);
  for (int64_t sum = 0; sum < size; sum++) {
    flags[sum] = dr_flags_of(tallies[sum], problem->tolerance);
    if (sum < size - 1)
      dr_tally_add(&tallies[parents[sum]], tallies[sum]);
  }
  // Noise is judged over whole lines.
  for (int64_t sum = groups->level_starts[family][groups->line_levels[family]] - 1; sum >= 0; sum--)
    flags[sum] = (uint8_t)((flags[sum] & ~DR_SUM_SNAPS) | (flags[parents[sum]] & DR_SUM_SNAPS));
  problem->total = tallies[size - 1];
}

void dr_flag_groups(dr_problem *problem) {
  flag_family(problem, 0, problem->row_tallies, problem->row_flags);
  flag_family(problem, 1, problem->col_tallies, problem->col_flags);
}

// Each side of the graph has one family's sums at every level, the smallest first.
int64_t dr_vertex_shift(const dr_groups *groups, int family, int level) {
  int64_t before = 0;
  for (int lower = 0; lower < level; lower++) {
    const int64_t *starts = groups->level_starts[(family + level - lower) % 2];
    before += starts[lower + 1] - starts[lower];
  }
  return before - groups->level_starts[family][level];
}

typedef struct {
  const dr_problem *problem;
  int family;
  const uint64_t *smallest;
  dr_wide *drifts; // by snapping, of the sums above the smallest
  dr_part *slack;
  int first_level;
} climb;

// As most sums are: snapping has not moved it, and it is far from whole.
static inline bool cannot_miss(uint64_t original, uint64_t snapped, uint64_t reach) {
  return !dr_fraction_of(snapped - original) &&
         (uint64_t)dr_fraction_of(original + reach) > 2 * reach;
}

static dr_wide climb_level(const climb *self, int level) {
  const dr_groups *groups = &self->problem->groups;
  const int64_t *starts = groups->level_starts[self->family];
  const dr_tally *tallies = self->family ? self->problem->col_tallies : self->problem->row_tallies;
  bool is_total = level == groups->depth, on_rows = (self->family + level) % 2 == 0;
  // The total's slack leads to the other family's total.
  int parent_family = is_total ? 1 : self->family, parent_level = level + !is_total;
  int64_t shift = dr_vertex_shift(groups, self->family, level);
  int64_t parent_shift = dr_vertex_shift(groups, parent_family, parent_level);
  bool lists = self->slack && level >= self->first_level;
  uint64_t reach = (uint64_t)dr_on_grid(self->problem->tolerance);
  dr_wide total = 0;
  for (int64_t sum = starts[level]; sum < starts[level + 1]; sum++) {
    uint64_t given = !level && self->smallest ? self->smallest[sum] : tallies[sum].sum;
    if (!level && !lists && cannot_miss(tallies[sum].sum, given, reach))
      continue;
    int64_t parent = is_total ? dr_family_size(groups, 1) - 1 : groups->parents[self->family][sum];
    dr_wide drift =
        level ? self->drifts[sum - starts[1]] : dr_offset_from_whole(given - tallies[sum].sum);
    if (drift && !is_total)
      self->drifts[parent - starts[1]] += drift;
    dr_wide miss = dr_total_miss(tallies[sum], self->problem->tolerance, drift);
    total += dr_magnitude(miss);
    if (!lists)
      continue;
    uint64_t snapped = tallies[sum].sum + (uint64_t)drift;
    int32_t ends[2] = {(int32_t)(sum + shift), (int32_t)(parent + parent_shift)};
    dr_edge edge = self->slack->edges[self->slack->count] =
        (dr_edge){ends[!on_rows], ends[on_rows], dr_fraction_of(level % 2 ? snapped : -snapped),
                  dr_slack_code(level % 2 ? -miss : miss)};
    self->slack->count += edge.value != 0;
  }
  return total;
}

dr_status dr_group_miss(const dr_problem *problem, const uint64_t *sums, dr_part *slack,
                        int first_level, dr_wide *miss) {
  const dr_groups *groups = &problem->groups;
  dr_arena arena = {0};
  *miss = 0;
  for (int family = 0; family < 2; family++) {
    int64_t larger = dr_family_size(groups, family) - groups->level_starts[family][1];
    climb self = {problem,
                  family,
                  sums ? sums + family * problem->rows : NULL,
                  DR_TAKE_ZEROED(&arena, dr_wide, larger),
                  slack,
                  first_level};
    for (int level = 0; self.drifts && level <= groups->depth - family; level++)
      *miss += climb_level(&self, level);
  }
  dr_status status = arena.failed ? DR_NO_MEMORY : DR_OK;
  dr_arena_release(&arena);
  return status;
}

dr_problem dr_block_of(const dr_problem *problem, int64_t index) {
  const dr_groups *groups = &problem->groups;
  int64_t down = index / groups->block_counts[1], across = index % groups->block_counts[1];
  int64_t row = groups->block_starts[0][down], col = groups->block_starts[1][across];
  dr_problem block = *problem;
  block.values.data += row * block.values.row_stride + col * block.values.col_stride;
  block.rows = block.values.rows = groups->block_starts[0][down + 1] - row;
  block.cols = block.values.cols = groups->block_starts[1][across + 1] - col;
  block.row_flags += across * problem->values.rows + row;
  block.col_flags += down * problem->values.cols + col;
  return block;
}
