// The rounding with the least total change, as a minimum-cost flow. An edge that goes up carries
// one unit from its row to its column, at a cost of 1 - 2 × its value.
//
// Nearest rounding is optimal but unbalanced. Each round balances it with a smaller ε, on the edges
// whose reduced costs are small enough to matter, and then checks all the others.
#include "round/draw.h"
#include "round/flow.h"
#include <string.h>

// Costs are held to 2^-40 of a step, which leaves prices room to add up along any path.
enum { COST_SHIFT = 12, SHRINK = 8, REACH = 3, ROUNDS = 13 };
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

// List the edges with reduced costs up to `reach`, and return the least of all.
static int64_t choose_candidates(solver *shared, int64_t reach) {
  const solver self = *shared;
  int64_t count = 0, least = 0;
  for (int64_t i = 0; i < self.graph->count && !dr_job_cancelled_at(self.draw->job, i); i++) {
    int64_t cost = reduced_cost(&self, i);
    self.candidates[count].edge = (int32_t)i;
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

static void balance(solver *self, int64_t epsilon) {
  dr_flow *flow = &self->flow;
  for (int32_t vertex = 0; vertex < flow->vertices; vertex++)
    for (dr_arc *arc = flow->arcs + flow->starts[vertex];
         arc < flow->arcs + flow->starts[vertex + 1]; arc++)
      if (arc->cost + flow->prices[arc->head] - flow->prices[vertex] < -epsilon) {
        flow->arcs[arc->twin].cost = -arc->cost;
        arc->cost = DR_CLOSED;
        flow->excess[vertex]--;
        flow->excess[arc->head]++;
      }
  dr_flow_balance(flow, epsilon);
  for (const candidate *at = self->candidates; at < self->candidates + self->candidate_count; at++)
    self->states[at->edge] = flow->arcs[at->arc].cost != DR_CLOSED;
}

// After the first round the flow is balanced, so any set of candidates can balance it again.
static void solve(solver *self, int64_t epsilon) {
  const dr_draw *draw = self->draw;
  choose_candidates(self, DR_CLOSED - 1);
  build_arcs(self);
  balance(self, epsilon);
  for (int64_t reach = REACH; !dr_job_cancelled(draw->job);) {
    int64_t achieved = -choose_candidates(self, reach * epsilon);
    if (achieved <= 1 || dr_job_cancelled(draw->job))
      return;
    build_arcs(self);
    if (achieved > epsilon) {
      reach = dr_min(2 * reach, DR_CLOSED / 4 / epsilon); // an edge that was left out did matter
    } else {
      epsilon = dr_max(epsilon / SHRINK, 1);
      dr_job_advance(draw->job, draw->problem->order_count / ROUNDS);
    }
    if (!dr_flow_certify(&self->flow))
      balance(self, epsilon);
  }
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
  self.flow.current = DR_TAKE(&arena, int32_t, vertices);
  self.flow.queue = DR_TAKE(&arena, int32_t, vertices);
  self.flow.ranks = DR_TAKE_ZEROED(&arena, int64_t, vertices);
  uint64_t *low = dr_needed(draw, DR_TAKE_ZEROED(&arena, uint64_t, vertices));
  if (low) {
    bool pins_hold = draw->spaces->miss < DR_ONE;
    start_from_nearest(&self, pins_hold, low, self.flow.ranks);
    solve(&self, (pins_hold ? STEP_COST : PIN_COST) / SHRINK);
    for (int64_t i = 0; i < graph->count; i++)
      dr_decide(draw->ups, &graph->edges[i], self.states[i] & UP);
  }
  dr_arena_release(&arena);
  dr_lap(draw->spaces, DR_STAGE_FLOW);
}
