// Sparse input: put the entries in one order whatever their format, and choose a method.
// With few rows, blocks of columns go through the merge tree. Otherwise its cycles would be long,
// and the whole graph is rounded bit by bit.
#include "round/draw.h"
#include <string.h>

enum {
  FAN_IN = 8,
  FEW_ROWS = 256,
  MAX_BLOCK_ROWS = 65536,
  MIN_EDGES_PER_ROW = 48,
  BLOCK_EDGES_PER_ROW = 64,
  MIN_BLOCK = 65536
};

// A stable counting sort of `from` by line, unless it is sorted already. Returns the sorted list.
static uint32_t *sort_by_line(const dr_job *job, const int32_t *lines, int64_t line_count,
                              uint32_t *from, int64_t count, uint32_t *to, uint32_t *starts) {
  int64_t sorted = 1;
  while (sorted < count && lines[from[sorted - 1]] <= lines[from[sorted]])
    sorted++;
  if (sorted >= count)
    return from;
  memset(starts, 0, ((size_t)line_count + 1) * sizeof *starts);
  for (int64_t i = 0; i < count; i++) {
    if (dr_job_cancelled_at(job, i))
      return from;
    starts[lines[from[i]] + 1]++;
  }
  for (int64_t line = 0; line < line_count; line++)
    starts[line + 1] += starts[line];
  for (int64_t i = 0; i < count; i++) {
    if (dr_job_cancelled_at(job, i))
      return from;
    to[starts[lines[from[i]]]++] = from[i];
  }
  return to;
}

static bool is_in_order(const dr_problem *problem, const uint32_t *order, int64_t count) {
  int64_t last = 0;
  for (int64_t i = 0; i < count; i++) {
    int64_t place = (int64_t)problem->entry_cols[order[i]] << 32 | problem->entry_rows[order[i]];
    if (place < last)
      return false;
    last = place;
  }
  return true;
}

dr_status dr_order_entries(const dr_job *job, dr_problem *problem) {
  if (problem->order)
    return DR_OK;
  uint32_t *order = DR_TAKE(&problem->arena, uint32_t, problem->floating + 1);
  if (!order)
    return DR_NO_MEMORY;
  int64_t count = 0;
  for (int64_t entry = 0; entry < problem->values.cols; entry++) {
    order[count] = (uint32_t)entry;
    count += dr_distance_from_whole(problem->fractions[entry]) > 0;
  }
  if (!is_in_order(problem, order, count)) {
    dr_arena scratch = {0};
    uint32_t *spare = DR_TAKE(&scratch, uint32_t, count);
    uint32_t *starts = DR_TAKE(&scratch, uint32_t, dr_max(problem->rows, problem->cols) + 1);
    bool failed = scratch.failed;
    if (!failed) {
      uint32_t *list =
          sort_by_line(job, problem->entry_rows, problem->rows, order, count, spare, starts);
      list = sort_by_line(job, problem->entry_cols, problem->cols, list, count,
                          list == order ? spare : order, starts);
      memmove(order, list, (size_t)count * sizeof *order);
    }
    dr_arena_release(&scratch);
    if (failed || dr_job_cancelled(job))
      return failed ? DR_NO_MEMORY : DR_CANCELLED;
  }
  problem->order = order;
  problem->order_count = count;
  return DR_OK;
}

void dr_plan_sparse(dr_problem *problem) {
  dr_plan *plan = &problem->plan;
  int64_t rows = problem->rows;
  bool crowded = rows <= MAX_BLOCK_ROWS && problem->floating >= MIN_EDGES_PER_ROW * rows;
  if (!plan->sparse_method && !dr_has_groups(problem))
    plan->sparse_method = rows <= FEW_ROWS || crowded ? DR_SPARSE_BLOCKS : DR_SPARSE_BITS;
  if (!plan->block_entries)
    plan->block_entries = dr_max(MIN_BLOCK, BLOCK_EDGES_PER_ROW * rows);
  if (!plan->fan_in)
    plan->fan_in = FAN_IN;
}

// Append the entries from `first` up to `end` in the order, each column followed by its slack edge.
static dr_wide list_columns(const dr_job *job, const dr_problem *shared, int64_t first, int64_t end,
                            dr_part *result) {
  const dr_problem problem = *shared;
  dr_part part = {result->edges, 0, (int32_t)problem.rows + 1, 0, true};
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

static int64_t block_start(const dr_problem *problem, int64_t block) {
  const uint32_t *order = problem->order;
  int64_t start = dr_min(block * problem->plan.block_entries, problem->order_count);
  while (start > 0 && start < problem->order_count &&
         problem->entry_cols[order[start]] == problem->entry_cols[order[start - 1]])
    start++;
  return start;
}

bool dr_list_block(const dr_draw *draw, dr_workspace *space, int64_t first, int64_t end,
                   dr_part *leaf) {
  int64_t room = end - first + dr_min(end - first, draw->problem->cols) + 1;
  leaf->edges = DR_SCRATCH(draw, space, EDGES, dr_edge, room);
  if (!leaf->edges)
    return false;
  space->miss += list_columns(draw->job, draw->problem, first, end, leaf);
  dr_job_advance(draw->job, end - first);
  return true;
}

static bool make_block(const dr_draw *draw, dr_workspace *space, int64_t block, int64_t tier,
                       dr_part *leaf) {
  (void)tier;
  int64_t first = block_start(draw->problem, block), end = block_start(draw->problem, block + 1);
  return dr_list_block(draw, space, first, end, leaf);
}

static bool list_network(const dr_problem *problem, dr_arena *arena, dr_part *graph,
                         dr_wide *miss) {
  dr_arena scratch = {0};
  dr_edge *edges = DR_TAKE(&scratch, dr_edge, problem->order_count);
  for (int64_t i = 0; edges && i < problem->order_count; i++) {
    int64_t entry = problem->order[i];
    edges[i] = (dr_edge){problem->entry_rows[entry], problem->entry_cols[entry],
                         dr_on_grid(problem->fractions[entry]), 8 * entry};
  }
  bool built = edges && dr_build_network(problem, edges, problem->order_count, arena, graph, miss);
  dr_arena_release(&scratch);
  return built;
}

static bool list_graph(const dr_job *job, const dr_problem *problem, dr_arena *arena,
                       dr_part *graph, dr_wide *miss) {
  if (dr_has_groups(problem))
    return list_network(problem, arena, graph, miss);
  int64_t count = problem->order_count;
  graph->edges = DR_TAKE(arena, dr_edge, count + dr_min(count, problem->cols) + problem->rows + 2);
  uint64_t *sums = DR_TAKE(arena, uint64_t, problem->rows + 1);
  if (arena->failed)
    return false;
  *miss += list_columns(job, problem, 0, count, graph);
  if (!dr_job_cancelled(job))
    *miss += dr_close_rows(graph, problem, sums);
  return true;
}

void dr_draw_sparse(const dr_draw *draw, dr_method method) {
  const dr_problem *problem = draw->problem;
  for (int64_t entry = 0; entry < problem->values.cols; entry++)
    draw->ups[entry] = problem->fractions[entry] == 1;
  dr_job_advance(draw->job, problem->values.cols - problem->order_count);
  if (problem->plan.sparse_method == DR_SPARSE_BLOCKS && method == DR_METHOD_DEPENDENT &&
      !dr_has_groups(problem)) {
    int64_t size = problem->plan.block_entries;
    dr_merge_tree(draw, dr_max(dr_round_up(problem->order_count, size) / size, 1), 1, make_block);
  } else {
    dr_round_graph(draw, method);
  }
}

void dr_round_graph(const dr_draw *draw, dr_method method) {
  const dr_problem *problem = draw->problem;
  dr_arena arena = {0};
  dr_part graph;
  draw->spaces->lap_start = dr_now();
  if (!list_graph(draw->job, problem, &arena, &graph, &draw->spaces->miss))
    dr_needed(draw, NULL);
  else if (!dr_job_cancelled(draw->job) && method == DR_METHOD_CLOSEST)
    dr_round_closest(draw, &graph);
  else if (!dr_job_cancelled(draw->job))
    dr_round_network(draw, &graph);
  dr_arena_release(&arena);
}

dr_status dr_problem_edges(dr_job *job, dr_problem *problem, const dr_edge **edges,
                           int64_t *count) {
  dr_status status = dr_order_entries(job, problem);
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
