#include "round/flow.h"
#include <string.h>

// Prices are updated all at once after this many passes' worth of single changes.
enum { PASSES_PER_UPDATE = 2 };

typedef struct {
  dr_flow flow;
  dr_queue active;
  int64_t epsilon, reach;
  int64_t work; // arcs looked at since the last update
  bool out_of_reach;
} balancer;

// Find the vertex's next arc of negative reduced cost. With none left, raise its price as far as
// ε-optimality allows, and return false.
static inline bool advance(balancer *self, int32_t vertex) {
  const dr_flow *flow = &self->flow;
  const dr_arc *arcs = flow->arcs;
  int64_t *prices = flow->prices;
  int32_t start = flow->starts[vertex], end = flow->starts[vertex + 1];
  int64_t price = prices[vertex], least = DR_CLOSED / 2;
  for (int32_t arc = flow->current[vertex]; arc < end; arc++) {
    int64_t through = arcs[arc].cost + prices[arcs[arc].head];
    if (through < price) {
      flow->current[vertex] = arc;
      return true;
    }
    least = dr_min(least, through);
  }
  for (int32_t arc = start; arc < flow->current[vertex]; arc++)
    least = dr_min(least, arcs[arc].cost + prices[arcs[arc].head]);
  prices[vertex] = (least < DR_CLOSED / 2 ? least : price) + self->epsilon;
  flow->current[vertex] = start;
  self->work += end - start + 1;
  self->out_of_reach |= prices[vertex] - flow->other_prices[vertex] > self->reach;
  return false;
}

static inline void discharge(balancer *self, int32_t vertex) {
  const dr_flow *flow = &self->flow;
  while (flow->excess[vertex] > 0 && !self->out_of_reach) {
    if (!advance(self, vertex))
      continue;
    dr_arc *arc = &flow->arcs[flow->current[vertex]];
    // Flow into a vertex that has no way on would only come back.
    if (flow->excess[arc->head] >= 0 && !advance(self, arc->head))
      continue;
    dr_push(flow, vertex, arc);
    if (flow->excess[arc->head] == 1)
      dr_enqueue(&self->active, arc->head);
  }
}

bool dr_flow_balance(dr_flow *flow, int64_t epsilon, int64_t reach) {
  balancer self = {*flow, {flow->queue, flow->vertices, 0, 0}, epsilon, reach, 0, false};
  size_t vertices = (size_t)flow->vertices;
  memcpy(flow->other_prices, flow->prices, vertices * sizeof *flow->prices);
  memcpy(flow->current, flow->starts, vertices * sizeof *flow->current);
  for (int32_t vertex = 0; vertex < flow->vertices; vertex++)
    if (flow->excess[vertex] > 0)
      dr_enqueue(&self.active, vertex);
  while (self.active.count && !self.out_of_reach && !dr_job_cancelled(flow->job)) {
    if (self.work > PASSES_PER_UPDATE * ((int64_t)flow->starts[vertices] + flow->vertices)) {
      dr_flow_update_prices(flow, epsilon);
      memcpy(flow->current, flow->starts, vertices * sizeof *flow->current);
      self.work = 0;
    }
    discharge(&self, dr_dequeue(&self.active));
  }
  return !self.out_of_reach;
}
