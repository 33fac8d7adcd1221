#include "round/flow.h"
#include <string.h>

enum { CERTIFY_PASSES = 6 };

typedef struct {
  int32_t *items;
  int32_t size, first, count;
} queue;

static inline void enqueue(queue *self, int32_t vertex) {
  int32_t at = self->first + self->count++;
  self->items[at < self->size ? at : at - self->size] = vertex;
}

static inline int32_t dequeue(queue *self) {
  int32_t vertex = self->items[self->first];
  self->first = self->first + 1 < self->size ? self->first + 1 : 0;
  self->count--;
  return vertex;
}

// Find the vertex's next arc of negative reduced cost. With none left, raise its price as far as
// ε-optimality allows, and return false.
static inline bool advance(dr_flow *self, int32_t vertex, int64_t epsilon) {
  const dr_arc *arcs = self->arcs;
  const int64_t *prices = self->prices;
  int32_t start = self->starts[vertex], end = self->starts[vertex + 1];
  int64_t price = prices[vertex], least = DR_CLOSED / 2;
  for (int32_t arc = self->current[vertex]; arc < end; arc++) {
    int64_t through = arcs[arc].cost + prices[arcs[arc].head];
    if (through < price) {
      self->current[vertex] = arc;
      return true;
    }
    least = dr_min(least, through);
  }
  for (int32_t arc = start; arc < self->current[vertex]; arc++)
    least = dr_min(least, arcs[arc].cost + prices[arcs[arc].head]);
  self->prices[vertex] = (least < DR_CLOSED / 2 ? least : price) + epsilon;
  self->current[vertex] = start;
  return false;
}

static inline void discharge(dr_flow *self, queue *active, int32_t vertex, int64_t epsilon) {
  while (self->excess[vertex] > 0) {
    if (!advance(self, vertex, epsilon))
      continue;
    dr_arc *arc = &self->arcs[self->current[vertex]];
    // Flow into a vertex that has no way on would only come back.
    if (self->excess[arc->head] >= 0 && !advance(self, arc->head, epsilon))
      continue;
    self->arcs[arc->twin].cost = -arc->cost;
    arc->cost = DR_CLOSED;
    self->excess[vertex]--;
    if (++self->excess[arc->head] == 1)
      enqueue(active, arc->head);
  }
}

void dr_flow_balance(dr_flow *shared, int64_t epsilon) {
  dr_flow self = *shared;
  queue active = {self.queue, self.vertices, 0, 0};
  memcpy(self.current, self.starts, (size_t)self.vertices * sizeof *self.current);
  for (int32_t vertex = 0; vertex < self.vertices; vertex++)
    if (self.excess[vertex] > 0)
      enqueue(&active, vertex);
  while (active.count && !dr_job_cancelled(self.job))
    discharge(&self, &active, dequeue(&active), epsilon);
}

// Bellman and Ford's method: raise the head of each arc that is too cheap, until none is.
bool dr_flow_certify(dr_flow *shared) {
  dr_flow self = *shared;
  int64_t *prices = memcpy(self.ranks, self.prices, (size_t)self.vertices * sizeof *prices);
  int64_t budget = CERTIFY_PASSES * ((int64_t)self.starts[self.vertices] + self.vertices);
  int32_t *queued = self.current;
  queue changed = {self.queue, self.vertices, 0, 0};
  for (int32_t vertex = 0; vertex < self.vertices; vertex++) {
    enqueue(&changed, vertex);
    queued[vertex] = true;
  }
  while (changed.count && budget > 0 && !dr_job_cancelled(self.job)) {
    int32_t vertex = dequeue(&changed), start = self.starts[vertex], end = self.starts[vertex + 1];
    queued[vertex] = false;
    budget -= end - start + 1;
    for (const dr_arc *arc = self.arcs + start; arc < self.arcs + end; arc++) {
      if (prices[arc->head] >= prices[vertex] - arc->cost - 1)
        continue;
      prices[arc->head] = prices[vertex] - arc->cost - 1;
      if (!queued[arc->head])
        enqueue(&changed, arc->head);
      queued[arc->head] = true;
    }
  }
  if (!changed.count)
    memcpy(self.prices, prices, (size_t)self.vertices * sizeof *prices);
  return !changed.count;
}
