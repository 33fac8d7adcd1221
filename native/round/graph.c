// From a sparse problem to its graph, and from the graph's decisions back. Each column's entries
// are followed by its slack edge, even one of 0, so that tasks know their places in advance.
#include "round/graph.h"

enum { TASK_ENTRIES = 16384 };

// The entries of some whole columns.
typedef struct {
  int64_t first; // in the problem's order
  int32_t first_col;
  dr_wide miss;
} stretch;

typedef struct {
  const dr_draw *draw;
  dr_graph graph;
  stretch *stretches; // and one more, which holds their end and the rows' miss
  int64_t stretch_count;
  uint64_t *row_sums;
  dr_edge *row_slack;
  const uint64_t *ups;
} lister;

static void count_columns(void *context, int64_t index, int worker) {
  (void)worker;
  const lister *self = context;
  const dr_problem *problem = self->draw->problem;
  int64_t end = dr_column_start(problem, (index + 1) * TASK_ENTRIES);
  int32_t count = 0, last = -1;
  for (int64_t i = dr_column_start(problem, index * TASK_ENTRIES); i < end; i++) {
    int32_t col = problem->entry_cols[problem->order[i]];
    count += col != last;
    last = col;
  }
  self->stretches[index + 1] = (stretch){end, count, 0};
}

static void list_columns(const lister *self, stretch *own) {
  const dr_problem problem = *self->draw->problem;
  const dr_graph graph = self->graph;
  int32_t number = own->first_col;
  dr_wide miss = 0;
  for (int64_t i = own->first, end = own[1].first; i < end; number++) {
    int32_t col = problem.entry_cols[problem.order[i]];
    uint64_t sum = 0;
    for (; i < end && problem.entry_cols[problem.order[i]] == col; i++) {
      int64_t entry = problem.order[i], value = dr_on_grid(problem.fractions[entry]);
      dr_graph_put(&graph, i + number, (dr_edge){problem.entry_rows[entry], number, value, 0});
      sum += (uint64_t)value;
    }
    dr_edge slack;
    miss += dr_add_slack_edge(&(dr_part){.edges = &slack}, graph.rows - 1, number,
                              problem.col_flags[col], sum);
    dr_graph_put(&graph, i + number, slack);
  }
  own->miss = miss;
}

static void list_row_slack(lister *self, stretch *last) {
  const dr_problem problem = *self->draw->problem;
  uint64_t *restrict sums = self->row_sums, total = 0;
  for (int64_t i = 0; i < problem.order_count && !dr_job_cancelled_at(self->draw->job, i); i++) {
    uint64_t value = (uint64_t)dr_on_grid(problem.fractions[problem.order[i]]);
    sums[problem.entry_rows[problem.order[i]]] += value;
    total += value;
  }
  sums[problem.rows] = -total;
  dr_part slack = {self->row_slack, 0, self->graph.rows, last->first_col, true};
  last->miss = dr_add_row_slack(&slack, &problem, sums);
  for (int64_t i = 0; i < slack.count; i++)
    dr_graph_put(&self->graph, last->first + last->first_col + i, slack.edges[i]);
  self->row_slack += slack.count;
}

// The rows are the longest task, and so go first.
static void list_edges(void *context, int64_t index, int worker) {
  (void)worker;
  lister *self = context;
  if (!index)
    list_row_slack(self, &self->stretches[self->stretch_count]);
  else if (!dr_job_cancelled(self->draw->job))
    list_columns(self, &self->stretches[index - 1]);
}

static bool list_graph(lister *self, dr_arena *arena) {
  const dr_draw *draw = self->draw;
  dr_team_share(draw->team, self->stretch_count, count_columns, self);
  for (int64_t index = 0; index < self->stretch_count; index++)
    self->stretches[index + 1].first_col += self->stretches[index].first_col;
  dr_graph *graph = &self->graph;
  graph->rows = (int32_t)draw->problem->rows + 1;
  graph->cols = self->stretches[self->stretch_count].first_col + 1;
  graph->count = draw->problem->order_count + graph->cols - 1;

  dr_arena scratch = {0};
  self->row_sums = DR_TAKE_ZEROED(&scratch, uint64_t, graph->rows);
  dr_edge *row_slack = self->row_slack = dr_needed(draw, DR_TAKE(&scratch, dr_edge, graph->rows));
  if (row_slack && dr_graph_fit(graph, draw, arena, graph->count + graph->rows)) {
    dr_team_run(draw->team, self->stretch_count + 1, list_edges, self);
    graph->count += self->row_slack - row_slack;
    for (int64_t index = 0; index <= self->stretch_count; index++)
      draw->spaces->miss += self->stretches[index].miss;
  }
  dr_arena_release(&scratch);
  return !dr_draw_stopped(draw);
}

// A slack edge's decision lands on the next entry, which then overwrites it.
static void decide(void *context, int64_t index, int worker) {
  (void)worker;
  const lister self = *(lister *)context;
  const stretch *own = &self.stretches[index];
  const uint32_t *order = self.draw->problem->order;
  uint8_t *restrict ups = self.draw->ups;
  int64_t last = own[1].first + own[1].first_col - 1;
  for (int64_t edge = own->first + own->first_col; edge < last; edge++)
    ups[order[edge - self.graph.lines[DR_COL][edge]]] = dr_bit_at(self.ups, edge);
}

void dr_round_stored_by_bits(const dr_draw *draw) {
  dr_arena arena = {0};
  lister self = {.draw = draw, .graph.has_hubs = true};
  draw->spaces->lap_start = dr_now();
  self.stretch_count = dr_round_up(draw->problem->order_count, TASK_ENTRIES) / TASK_ENTRIES;
  self.stretches = dr_needed(draw, DR_TAKE_ZEROED(&arena, stretch, self.stretch_count + 1));
  if (self.stretches && list_graph(&self, &arena))
    self.ups = dr_round_by_bits(draw, &self.graph, &arena);
  if (self.ups)
    dr_team_share(draw->team, self.stretch_count, decide, &self);
  dr_arena_release(&arena);
  dr_lap(draw->spaces, DR_STAGE_BITS);
}
