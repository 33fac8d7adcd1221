// Two ways to set all of a flow's prices at once (Goldberg, 1997).
#include "round/flow.h"
#include <string.h>

enum { CERTIFY_PASSES = 3, NONE = -1, UNREACHED = INT32_MAX };

static inline void move_to_bucket(const dr_flow *flow, int32_t vertex, int32_t rank) {
  int32_t *next = flow->next, *previous = flow->previous;
  if (flow->ranks[vertex] != UNREACHED) {
    *(previous[vertex] == NONE ? &flow->buckets[flow->ranks[vertex]] : &next[previous[vertex]]) =
        next[vertex];
    if (next[vertex] != NONE)
      previous[next[vertex]] = previous[vertex];
  }
  flow->ranks[vertex] = rank;
  previous[vertex] = NONE;
  next[vertex] = flow->buckets[rank];
  if (next[vertex] != NONE)
    previous[next[vertex]] = vertex;
  flow->buckets[rank] = vertex;
}

// Relax the open arcs into a vertex, whose twins are its closed ones.
static inline void scan(const dr_flow *flow, int32_t vertex, int32_t rank, int64_t epsilon) {
  for (const dr_arc *arc = flow->arcs + flow->starts[vertex];
       arc < flow->arcs + flow->starts[vertex + 1]; arc++) {
    int32_t tail = arc->head;
    if ((arc->cost != DR_CLOSED) | (flow->ranks[tail] <= rank))
      continue;
    int64_t cost = flow->arcs[arc->twin].cost + flow->prices[vertex] - flow->prices[tail];
    int64_t through = rank + (cost + epsilon) / epsilon;
    if (through < dr_min(flow->ranks[tail], flow->vertices))
      move_to_bucket(flow, tail, (int32_t)through);
  }
}

// Dijkstra's search back from the deficits, in buckets, until it has met every excess.
void dr_flow_update_prices(const dr_flow *shared, int64_t epsilon) {
  const dr_flow flow = *shared;
  int32_t unmet = 0, rank = 0;
  memset(flow.buckets, NONE, ((size_t)flow.vertices + 1) * sizeof *flow.buckets);
  for (int32_t vertex = 0; vertex < flow.vertices; vertex++) {
    flow.ranks[vertex] = UNREACHED;
    unmet += flow.excess[vertex] > 0;
    if (flow.excess[vertex] < 0)
      move_to_bucket(&flow, vertex, 0);
  }
  int32_t reached = 0;
  while (unmet && rank < flow.vertices && !dr_job_cancelled(flow.job)) {
    int32_t vertex = flow.buckets[rank];
    if (vertex == NONE) {
      rank++;
      continue;
    }
    flow.buckets[rank] = flow.next[vertex];
    if (flow.next[vertex] != NONE)
      flow.previous[flow.next[vertex]] = NONE;
    unmet -= flow.excess[vertex] > 0;
    reached = rank;
    scan(&flow, vertex, rank, epsilon);
  }
  for (int32_t vertex = 0; vertex < flow.vertices; vertex++)
    flow.prices[vertex] += epsilon * dr_min(flow.ranks[vertex], reached);
}

// Bellman and Ford's method: raise the head of each arc that is too cheap, until none is.
bool dr_flow_certify(dr_flow *shared) {
  dr_flow self = *shared;
  int64_t *prices = memcpy(self.other_prices, self.prices, (size_t)self.vertices * sizeof *prices);
  int64_t budget = CERTIFY_PASSES * ((int64_t)self.starts[self.vertices] + self.vertices);
  int32_t *queued = self.current;
  dr_queue changed = {self.queue, self.vertices, 0, 0};
  for (int32_t vertex = 0; vertex < self.vertices; vertex++) {
    dr_enqueue(&changed, vertex);
    queued[vertex] = true;
  }
  while (changed.count && budget > 0 && !dr_job_cancelled(self.job)) {
    int32_t vertex = dr_dequeue(&changed), start = self.starts[vertex],
            end = self.starts[vertex + 1];
    queued[vertex] = false;
    budget -= end - start + 1;
    for (const dr_arc *arc = self.arcs + start; arc < self.arcs + end; arc++) {
      if (prices[arc->head] >= prices[vertex] - arc->cost - 1)
        continue;
      prices[arc->head] = prices[vertex] - arc->cost - 1;
      if (!queued[arc->head])
        dr_enqueue(&changed, arc->head);
      queued[arc->head] = true;
    }
  }
  if (!changed.count)
    memcpy(self.prices, prices, (size_t)self.vertices * sizeof *prices);
  return !changed.count;
}
