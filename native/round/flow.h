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
  // Scratch, for each vertex.
  int32_t *current, *queue;
  int64_t *ranks;
} dr_flow;

// Move every excess to a deficit, keeping the flow ε-optimal. That must be possible.
void dr_flow_balance(dr_flow *flow, int64_t epsilon);

// Look, with little work, for prices that make the flow 1-optimal as it is. Returns whether it set
// them.
bool dr_flow_certify(dr_flow *flow);

#endif
