// The graph of a problem with groups, and the choice of how to round a whole graph.
#include "round/draw.h"

// Up to this many edges, cycles are short enough to beat rounding bit by bit.
enum { SMALL_NETWORK = 4096 };

static void count_vertices(const dr_groups *groups, dr_part *graph) {
  int64_t sides[2] = {0};
  for (int family = 0; family < 2; family++)
    for (int level = 0; level <= groups->depth; level++)
      sides[(family + level) % 2] +=
          groups->level_starts[family][level + 1] - groups->level_starts[family][level];
  *graph = (dr_part){.rows = (int32_t)sides[0], .cols = (int32_t)sides[1], .closed = true};
}

// Two lists of edges into one, without those that are whole.
static void sort_by_column(const dr_edge *lists[2], const int64_t counts[2], int32_t *starts,
                           dr_part *graph) {
  for (int list = 0; list < 2; list++)
    for (const dr_edge *edge = lists[list]; edge < lists[list] + counts[list]; edge++)
      starts[edge->col + 1] += edge->value != 0;
  for (int32_t col = 0; col < graph->cols; col++)
    starts[col + 1] += starts[col];
  graph->count = starts[graph->cols];
  for (int list = 0; list < 2; list++)
    for (const dr_edge *edge = lists[list]; edge < lists[list] + counts[list]; edge++)
      if (edge->value)
        graph->edges[starts[edge->col]++] = *edge;
}

bool dr_build_network(const dr_problem *problem, const dr_edge *edges, int64_t count,
                      dr_arena *arena, dr_part *graph, dr_wide *miss) {
  const dr_groups *groups = &problem->groups;
  int64_t slack_count = dr_family_size(groups, 0) + dr_family_size(groups, 1) - 1;
  count_vertices(groups, graph);
  graph->edges = DR_TAKE(arena, dr_edge, count + slack_count);
  dr_arena scratch = {0};
  uint64_t *sums = DR_TAKE_ZEROED(&scratch, uint64_t, problem->rows + problem->cols);
  dr_edge *slack = DR_TAKE(&scratch, dr_edge, slack_count);
  int32_t *starts = DR_TAKE_ZEROED(&scratch, int32_t, graph->cols + 1);
  bool built = !arena->failed && !scratch.failed;
  for (int64_t i = 0; built && i < count; i++) {
    sums[edges[i].row] += (uint64_t)edges[i].value;
    sums[problem->rows + edges[i].col] += (uint64_t)edges[i].value;
  }
  dr_wide own_miss = 0;
  built = built && dr_group_miss(problem, sums, slack, &own_miss) == DR_OK;
  if (built)
    sort_by_column((const dr_edge *[]){edges, slack}, (int64_t[]){count, slack_count}, starts,
                   graph);
  *miss += own_miss;
  dr_arena_release(&scratch);
  return built;
}

void dr_round_network(const dr_draw *draw, dr_part *graph) {
  dr_sparse_method method = draw->problem->plan.sparse_method;
  if (method ? method == DR_SPARSE_BITS : graph->count > SMALL_NETWORK) {
    dr_round_by_bits(draw, graph);
  } else if (dr_cancel_cycles(draw, draw->spaces, dr_subkey(draw->key, DR_STAGE_FOREST), graph)) {
    draw->spaces->floating[DR_STAGE_FOREST] += graph->count;
    dr_job_advance(draw->job, draw->problem->order_count);
    dr_lap(draw->spaces, DR_STAGE_FOREST);
  }
}
