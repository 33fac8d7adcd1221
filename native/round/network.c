// The graph of a problem with groups, and the choice of how to round a whole graph.
#include "round/graph.h"

// Up to this many edges, cycles are short enough to beat rounding bit by bit.
enum { SMALL_NETWORK = 4096 };

static void count_vertices(const dr_groups *groups, dr_part *graph) {
  int64_t sides[2] = {0};
  for (int family = 0; family < 2; family++)
    for (int level = 0; level <= groups->depth; level++)
      sides[(family + level) % 2] +=
          groups->level_starts[family][level + 1] - groups->level_starts[family][level];
  graph->rows = (int32_t)sides[0];
  graph->cols = (int32_t)sides[1];
}

// Lines keep their order, and empty ones go.
static void sort_by_column(dr_part edges, int32_t *numbers, int32_t *starts, dr_part *graph) {
  for (const dr_edge *edge = edges.edges; edge < edges.edges + edges.count; edge++) {
    numbers[edge->row] = 1;
    starts[edge->col + 1]++;
  }
  for (int32_t row = 0; row < edges.rows; row++)
    numbers[row] = graph->rows += numbers[row];
  for (int32_t col = 0; col < edges.cols; col++)
    starts[col + 1] += starts[col];
  for (const dr_edge *edge = edges.edges; edge < edges.edges + edges.count; edge++)
    graph->edges[starts[edge->col]++] = *edge;
  int32_t last_col = -1;
  for (dr_edge *edge = graph->edges; edge < graph->edges + edges.count; edge++) {
    graph->cols += edge->col != last_col;
    last_col = edge->col;
    *edge = (dr_edge){numbers[edge->row] - 1, graph->cols - 1, edge->value, edge->entry};
  }
}

bool dr_close_network(const dr_problem *problem, const uint64_t *sums, int first_level,
                      dr_part edges, dr_arena *arena, dr_part *graph, dr_wide *miss) {
  dr_wide own_miss;
  if (dr_group_miss(problem, sums, &edges, first_level, &own_miss) != DR_OK)
    return false;
  *miss += own_miss;
  count_vertices(&problem->groups, &edges);
  *graph = (dr_part){DR_TAKE(arena, dr_edge, edges.count), edges.count, 0, 0, true};
  dr_arena scratch = {0};
  int32_t *numbers = DR_TAKE_ZEROED(&scratch, int32_t, edges.rows);
  int32_t *starts = DR_TAKE_ZEROED(&scratch, int32_t, edges.cols + 1);
  bool built = graph->edges && starts;
  if (built)
    sort_by_column(edges, numbers, starts, graph);
  dr_arena_release(&scratch);
  return built;
}

static void round_by_bits(const dr_draw *draw, const dr_part *part) {
  dr_arena arena = {0};
  dr_graph graph = {.count = part->count, .rows = part->rows, .cols = part->cols};
  if (dr_graph_fit(&graph, draw, &arena, part->count)) {
    for (int64_t i = 0; i < part->count; i++)
      dr_graph_put(&graph, i, part->edges[i]);
    const uint64_t *ups = dr_round_by_bits(draw, &graph, &arena);
    for (int64_t i = 0; ups && i < part->count; i++)
      dr_decide(draw->ups, &part->edges[i], dr_bit_at(ups, i));
  }
  dr_arena_release(&arena);
  dr_lap(draw->spaces, DR_STAGE_BITS);
}

void dr_round_network(const dr_draw *draw, dr_part *graph) {
  dr_sparse_method method = draw->problem->plan.sparse_method;
  if (method ? method == DR_SPARSE_BITS : graph->count > SMALL_NETWORK) {
    round_by_bits(draw, graph);
  } else if (dr_cancel_cycles(draw, draw->spaces, dr_subkey(draw->key, DR_STAGE_FOREST), graph)) {
    draw->spaces->floating[DR_STAGE_FOREST] += graph->count;
    dr_job_advance(draw->job, draw->problem->order_count);
    dr_lap(draw->spaces, DR_STAGE_FOREST);
  }
}
