// Minimum-cost flow on unit arcs: one round of cost scaling (Goldberg and Tarjan, 1990).
//
// An arc's reduced cost is its cost, plus its head's price, less its tail's. A flow is ε-optimal if
// no open arc has a reduced cost below -ε.
#ifndef DR_ROUND_FLOW_H
#define DR_ROUND_FLOW_H

#include "round/problem.h"

#define DR_CLOSED (INT64_MAX / 2) // the cost of an arc whose twin is the open one

typedef struct {
  int32_t head, twin;
  int64_t cost;
} dr_arc;

typedef struct {
  const dr_job *job;
  int32_t vertices;
  int32_t *starts; // of each vertex's arcs, and their end
  dr_arc *arcs;
  int64_t *prices;
  int32_t *excess;
  // Scratch, for each vertex and one more.
  int32_t *current, *queue, *ranks, *next, *previous, *buckets;
  int64_t *other_prices;
} dr_flow;

typedef struct {
  int32_t *items;
  int32_t size, first, count;
} dr_queue;

static inline void dr_enqueue(dr_queue *self, int32_t vertex) {
  int32_t at = self->first + self->count++;
  self->items[at < self->size ? at : at - self->size] = vertex;
}

static inline int32_t dr_dequeue(dr_queue *self) {
  int32_t vertex = self->items[self->first];
  self->first = self->first + 1 < self->size ? self->first + 1 : 0;
  self->count--;
  return vertex;
}

static inline void dr_push(const dr_flow *flow, int32_t tail, dr_arc *arc) {
  flow->arcs[arc->twin].cost = -arc->cost;
  arc->cost = DR_CLOSED;
  flow->excess[tail]--;
  flow->excess[arc->head]++;
}

// Move every excess to a deficit, keeping the flow ε-optimal. Gives up, and returns false, once a
// price has risen by more than `reach`: the flow may need arcs that it was not given.
bool dr_flow_balance(dr_flow *flow, int64_t epsilon, int64_t reach);

// prices.c: raise each price by as many times ε as its vertex is far from a deficit.
void dr_flow_update_prices(const dr_flow *flow, int64_t epsilon);

// prices.c: look, with little work, for prices that make the flow 1-optimal as it is. Returns
// whether it set them.
bool dr_flow_certify(dr_flow *flow);

#endif
