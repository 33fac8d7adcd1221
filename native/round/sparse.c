// Sparse input: choose a method. With few or well-filled rows, blocks of columns go through the
// merge tree. Otherwise its cycles would be long, and the whole graph is rounded bit by bit. With
// groups or for `closest`, the whole graph is listed as edges.
#include "round/graph.h"

enum { FAN_IN = 8, TASK_ENTRIES = 65536 };

void dr_plan_sparse(dr_problem *problem) {
  dr_plan *plan = &problem->plan;
  int64_t rows = problem->rows;
  bool crowded = rows <= DR_MAX_BLOCK_ROWS && problem->floating >= DR_MIN_EDGES_PER_ROW * rows;
  if (!plan->sparse_method && !dr_has_groups(problem))
    plan->sparse_method = rows <= DR_FEW_ROWS || crowded ? DR_SPARSE_BLOCKS : DR_SPARSE_BITS;
  if (!plan->block_entries)
    plan->block_entries = dr_max(DR_MIN_BLOCK_EDGES, DR_BLOCK_EDGES_PER_ROW * rows);
  if (!plan->fan_in)
    plan->fan_in = FAN_IN;
}

// Append the entries from `first` up to `end` in the order, each column followed by its slack edge.
static dr_wide list_columns(const dr_job *job, const dr_problem *shared, int64_t first, int64_t end,
                            dr_part *result) {
  const dr_problem problem = *shared;
  dr_part part = *result;
  dr_wide miss = 0;
  for (int64_t i = first; i < end && !dr_job_cancelled(job); part.cols++) {
    int32_t col = problem.entry_cols[problem.order[i]];
    uint64_t sum = 0;
    for (; i < end && problem.entry_cols[problem.order[i]] == col; i++) {
      int64_t entry = problem.order[i], value = dr_on_grid(problem.fractions[entry]);
      part.edges[part.count++] = (dr_edge){problem.entry_rows[entry], part.cols, value, 8 * entry};
      sum += (uint64_t)value;
    }
    miss += dr_add_slack_edge(&part, part.rows - 1, part.cols, problem.col_flags[col], sum);
  }
  *result = part;
  return miss;
}

bool dr_list_block(const dr_draw *draw, dr_workspace *space, int64_t block, int64_t first,
                   int64_t end, dr_part *leaf) {
  int64_t room = end - first + dr_min(end - first, draw->problem->cols) + 1;
  *leaf = (dr_part){DR_SCRATCH(draw, space, EDGES, dr_edge, room), 0,
                    (int32_t)draw->problem->rows + 1, 0, true};
  if (!leaf->edges)
    return false;
  uint64_t key = dr_subkey(dr_subkey(draw->key, DR_STAGE_BUTTERFLIES), (uint64_t)block);
  int64_t unread = dr_cancel_short_cycles(draw, space, key, first, end, leaf);
  space->miss += list_columns(draw->job, draw->problem, unread, end, leaf);
  space->floating[DR_STAGE_BUTTERFLIES] += leaf->count;
  dr_lap(space, DR_STAGE_BUTTERFLIES);
  dr_job_advance(draw->job, end - first);
  return !dr_draw_stopped(draw);
}

static bool make_block(const dr_draw *draw, dr_workspace *space, int64_t block, int64_t tier,
                       dr_part *leaf) {
  (void)tier;
  int64_t size = draw->problem->plan.block_entries;
  return dr_list_block(draw, space, block, dr_column_start(draw->problem, block * size),
                       dr_column_start(draw->problem, (block + 1) * size), leaf);
}

static bool list_network(const dr_problem *problem, dr_arena *arena, dr_part *graph,
                         dr_wide *miss) {
  dr_arena scratch = {0};
  int64_t count = problem->order_count;
  dr_edge *edges = DR_TAKE(&scratch, dr_edge, count + dr_sums_from(&problem->groups, 0));
  uint64_t *sums = DR_TAKE_ZEROED(&scratch, uint64_t, problem->rows + problem->cols);
  for (int64_t i = 0; sums && i < count; i++) {
    int64_t entry = problem->order[i];
    edges[i] = (dr_edge){problem->entry_rows[entry], problem->entry_cols[entry],
                         dr_on_grid(problem->fractions[entry]), 8 * entry};
    sums[edges[i].row] += (uint64_t)edges[i].value;
    sums[problem->rows + edges[i].col] += (uint64_t)edges[i].value;
  }
  dr_part listed = {.edges = edges, .count = count};
  bool built = sums && dr_close_network(problem, sums, 0, listed, arena, graph, miss);
  dr_arena_release(&scratch);
  return built;
}

static bool list_graph(const dr_job *job, const dr_problem *problem, dr_arena *arena,
                       dr_part *graph, dr_wide *miss) {
  if (dr_has_groups(problem))
    return list_network(problem, arena, graph, miss);
  int64_t count = problem->order_count;
  int64_t room = count + dr_min(count, problem->cols) + problem->rows + 2;
  *graph = (dr_part){DR_TAKE(arena, dr_edge, room), 0, (int32_t)problem->rows + 1, 0, true};
  uint64_t *sums = DR_TAKE(arena, uint64_t, problem->rows + 1);
  if (arena->failed)
    return false;
  *miss += list_columns(job, problem, 0, count, graph);
  if (!dr_job_cancelled(job))
    *miss += dr_close_rows(graph, problem, sums);
  return true;
}

static void decide_whole(void *context, int64_t task, int worker) {
  (void)worker;
  const dr_draw *draw = context;
  const double *fractions = draw->problem->fractions;
  uint8_t *restrict ups = draw->ups;
  int64_t end = dr_min((task + 1) * TASK_ENTRIES, draw->problem->values.cols);
  for (int64_t entry = task * TASK_ENTRIES; entry < end; entry++)
    ups[entry] = (uint8_t)(int32_t)fractions[entry];
}

static void decide_whole_entries(const dr_draw *draw) {
  int64_t tasks = dr_round_up(draw->problem->values.cols, TASK_ENTRIES) / TASK_ENTRIES;
  dr_team_share(draw->team, tasks, decide_whole, (void *)draw);
}

void dr_draw_sparse(const dr_draw *draw, dr_method method) {
  const dr_problem *problem = draw->problem;
  decide_whole_entries(draw);
  dr_job_advance(draw->job, problem->values.cols - problem->order_count);
  if (problem->plan.sparse_method == DR_SPARSE_BLOCKS && method == DR_METHOD_DEPENDENT &&
      !dr_has_groups(problem)) {
    int64_t size = problem->plan.block_entries;
    dr_merge_tree(draw, dr_max(dr_round_up(problem->order_count, size) / size, 1), 1, make_block);
  } else {
    dr_round_as_one_graph(draw, method);
  }
}

void dr_round_as_one_graph(const dr_draw *draw, dr_method method) {
  const dr_problem *problem = draw->problem;
  if (method == DR_METHOD_DEPENDENT && !dr_has_groups(problem)) {
    dr_round_stored_by_bits(draw);
    return;
  }
  dr_arena arena = {0};
  dr_part graph;
  draw->spaces->lap_start = dr_now();
  if (!list_graph(draw->job, problem, &arena, &graph, &draw->spaces->miss))
    dr_needed(draw, NULL);
  else if (!dr_job_cancelled(draw->job) && graph.count && method == DR_METHOD_CLOSEST)
    dr_round_closest(draw, &graph);
  else if (!dr_job_cancelled(draw->job))
    dr_round_network(draw, &graph);
  dr_arena_release(&arena);
}

dr_status dr_problem_edges(dr_job *job, dr_problem *problem, const dr_edge **edges,
                           int64_t *count) {
  dr_status status = dr_order_entries(job, NULL, problem);
  if (status != DR_OK)
    return status;
  dr_part graph;
  dr_wide miss = 0;
  if (!list_graph(job, problem, &problem->arena, &graph, &miss))
    return DR_NO_MEMORY;
  *edges = graph.edges;
  *count = graph.count;
  return dr_job_cancelled(job) ? DR_CANCELLED : DR_OK;
}
