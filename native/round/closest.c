// The rounding with the least total change, as a minimum-cost flow. An edge that goes up carries
// one unit from its row to its column, at a cost of 1 - 2 × its value.
//
// Nearest rounding is optimal but unbalanced. Each round balances it with a smaller ε, on the edges
// whose reduced costs are small enough to matter, and then checks all the others.
#include "round/draw.h"
#include "round/flow.h"
#include <string.h>

// Costs are held to 2^-40 of a step, which leaves prices room to add up along any path.
enum { COST_SHIFT = 12, SHRINK = 16, REACH = 2, ROUNDS = 13 };
#define STEP_COST (DR_ONE >> COST_SHIFT)
// Where the pins cannot all hold, missing one costs more than any likely repair.
#define PIN_COST (256 * STEP_COST)

enum { DOWN, UP, FIXED };

typedef struct {
  int32_t edge, arc;
} candidate;

typedef struct {
  const dr_draw *draw;
  const dr_part *graph;
  uint8_t *states; // of each edge
  candidate *candidates;
  int64_t candidate_count;
  dr_flow flow;
} solver;

static inline int64_t cost_of(const dr_edge *edge) {
  if (edge->entry < 0)
    return -dr_pull_of(edge) * PIN_COST;
  return (DR_ONE - 2 * edge->value + (1 << (COST_SHIFT - 1))) >> COST_SHIFT;
}

// Of the arc that would change the edge.
static inline int64_t reduced_cost(const solver *self, int64_t index) {
  const dr_edge *edge = &self->graph->edges[index];
  const int64_t *prices = self->flow.prices;
  int64_t cost = cost_of(edge) + prices[self->graph->rows + edge->col] - prices[edge->row];
  int64_t flip = -(int64_t)self->states[index];
  return self->states[index] < FIXED ? (cost ^ flip) - flip : DR_CLOSED;
}

static void start_from_nearest(solver *self, bool pins_hold, uint64_t *low, int64_t *high) {
  const dr_part *graph = self->graph;
  for (int64_t i = 0; i < graph->count; i++) {
    const dr_edge *edge = &graph->edges[i];
    int pull = dr_pull_of(edge);
    bool up = pull ? pull > 0 : edge->value > DR_ONE / 2;
    self->states[i] = (uint8_t)(up + (pull && pins_hold ? FIXED : 0));
    // A sum of values needs more than 64 bits. A rough one gives its high part.
    int64_t left = edge->value - (up ? DR_ONE : 0);
    low[edge->row] += (uint64_t)left;
    high[edge->row] += left >> 32;
    low[graph->rows + edge->col] += (uint64_t)left;
    high[graph->rows + edge->col] += left >> 32;
  }
  for (int32_t vertex = 0; vertex < self->flow.vertices; vertex++) {
    dr_wide sum = (dr_wide)high[vertex] * ((int64_t)1 << 32);
    sum += low[vertex] - (uint64_t)sum;
    self->flow.excess[vertex] = (int32_t)((sum + DR_ONE / 2) >> DR_GRID_BITS);
    if (vertex >= graph->rows)
      self->flow.excess[vertex] *= -1;
  }
}

// Keep as candidates those with reduced costs up to `reach`, out of all edges or of the candidates
// so far. Returns the least of those costs.
static int64_t choose_candidates(solver *shared, bool from_all, int64_t reach) {
  const solver self = *shared;
  int64_t count = 0, least = 0, end = from_all ? self.graph->count : self.candidate_count;
  for (int64_t i = 0; i < end && !dr_job_cancelled_at(self.draw->job, i); i++) {
    int32_t edge = from_all ? (int32_t)i : self.candidates[i].edge;
    int64_t cost = reduced_cost(&self, edge);
    self.candidates[count].edge = edge;
    count += cost <= reach;
    least = dr_min(least, cost);
  }
  shared->candidate_count = count;
  return least;
}

static void build_arcs(solver *self) {
  dr_flow flow = self->flow;
  const dr_edge *edges = self->graph->edges;
  candidate *first = self->candidates, *end = first + self->candidate_count;
  int32_t rows = self->graph->rows, *next = flow.current;
  memset(flow.starts, 0, ((size_t)flow.vertices + 1) * sizeof *flow.starts);
  for (const candidate *at = first; at < end; at++) {
    flow.starts[edges[at->edge].row + 1]++;
    flow.starts[rows + edges[at->edge].col + 1]++;
  }
  for (int32_t vertex = 0; vertex < flow.vertices; vertex++)
    flow.starts[vertex + 1] += next[vertex] = flow.starts[vertex];
  for (candidate *at = first; at < end; at++) {
    const dr_edge *edge = &edges[at->edge];
    int32_t row = edge->row, col = rows + edge->col, from_row = next[row]++;
    int64_t costs[3] = {cost_of(edge), DR_CLOSED, -cost_of(edge)}, up = self->states[at->edge];
    at->arc = next[col]++;
    flow.arcs[from_row] = (dr_arc){col, at->arc, costs[up]};
    flow.arcs[at->arc] = (dr_arc){row, from_row, costs[up + 1]};
  }
}

static bool balance(solver *self, int64_t epsilon, int64_t reach) {
  dr_flow *flow = &self->flow;
  for (int32_t vertex = 0; vertex < flow->vertices; vertex++)
    for (dr_arc *arc = flow->arcs + flow->starts[vertex];
         arc < flow->arcs + flow->starts[vertex + 1]; arc++)
      if (arc->cost + flow->prices[arc->head] - flow->prices[vertex] < -epsilon)
        dr_push(flow, vertex, arc);
  bool balanced = dr_flow_balance(flow, epsilon, reach);
  for (const candidate *at = self->candidates; at < self->candidates + self->candidate_count; at++)
    self->states[at->edge] = flow->arcs[at->arc].cost != DR_CLOSED;
  return balanced;
}

// Widen the choice of candidates until they can balance the flow.
static void balance_first(solver *self, int64_t epsilon) {
  for (int64_t reach = REACH * epsilon; !dr_job_cancelled(self->draw->job); reach *= 4) {
    bool all = reach >= STEP_COST;
    choose_candidates(self, true, all ? DR_CLOSED - 1 : reach);
    build_arcs(self);
    if (balance(self, epsilon, all ? DR_CLOSED : 2 * reach))
      return;
  }
}

// Once the flow is balanced, any set of candidates can balance it again. When they cannot improve
// it, the other edges are checked, and any that mattered after all are taken in.
static void refine(solver *self, int64_t epsilon) {
  const dr_draw *draw = self->draw;
  int64_t least_reach = 0;
  for (bool from_all = true; !dr_job_cancelled(draw->job);) {
    int64_t achieved = -choose_candidates(self, from_all, dr_max(REACH * epsilon, least_reach));
    if (achieved <= 1 && from_all)
      return;
    if (achieved > epsilon) {
      epsilon = achieved;
      least_reach = dr_max(dr_min(2 * least_reach, DR_CLOSED / 2), REACH * achieved);
      choose_candidates(self, true, least_reach);
    }
    build_arcs(self);
    epsilon = dr_max(epsilon / SHRINK, 1);
    from_all = achieved <= 1 || dr_flow_certify(&self->flow);
    if (!from_all)
      balance(self, epsilon, DR_CLOSED);
    dr_job_advance(draw->job, draw->problem->order_count / ROUNDS);
  }
}

// With many edges to a line, a small change of price is enough to balance it.
static int64_t first_epsilon(const dr_part *graph) {
  int64_t degree = 2 * graph->count / (graph->rows + graph->cols);
  return STEP_COST / dr_min(dr_max(degree / 4, 8), 64);
}

void dr_round_closest(const dr_draw *draw, const dr_part *graph) {
  dr_arena arena = {0};
  int32_t vertices = graph->rows + graph->cols;
  solver self = {draw,
                 graph,
                 DR_TAKE(&arena, uint8_t, graph->count),
                 DR_TAKE(&arena, candidate, graph->count + 1),
                 0,
                 {.job = draw->job, .vertices = vertices}};
  self.flow.starts = DR_TAKE(&arena, int32_t, vertices + 1);
  self.flow.arcs = DR_TAKE(&arena, dr_arc, 2 * graph->count);
  self.flow.prices = DR_TAKE_ZEROED(&arena, int64_t, vertices);
  self.flow.excess = DR_TAKE(&arena, int32_t, vertices);
  int32_t **scratch[] = {&self.flow.current, &self.flow.queue,    &self.flow.ranks,
                         &self.flow.next,    &self.flow.previous, &self.flow.buckets};
  for (size_t i = 0; i < sizeof scratch / sizeof *scratch; i++)
    *scratch[i] = DR_TAKE(&arena, int32_t, vertices + 1);
  self.flow.other_prices = DR_TAKE_ZEROED(&arena, int64_t, vertices);
  uint64_t *low = dr_needed(draw, DR_TAKE_ZEROED(&arena, uint64_t, vertices));
  if (low) {
    bool pins_hold = draw->spaces->miss < DR_ONE;
    start_from_nearest(&self, pins_hold, low, self.flow.other_prices);
    int64_t epsilon = pins_hold ? first_epsilon(graph) : PIN_COST / SHRINK;
    balance_first(&self, epsilon);
    refine(&self, epsilon);
    for (int64_t i = 0; i < graph->count; i++)
      dr_decide(draw->ups, &graph->edges[i], self.states[i] & UP);
  }
  dr_arena_release(&arena);
  dr_lap(draw->spaces, DR_STAGE_FLOW);
}
