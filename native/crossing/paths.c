// Meet the firm sums by alternating paths. They are the arcs of a flow network, so if all can be
// met at once, each missed one lies on a cycle that brings it nearer and takes no other out of its
// range. A breadth-first search finds the rest of that cycle, from the sum to its parent.
#include "crossing/search.h"
#include <string.h>

enum { GOAL = -2, NOT_FOUND = -1 };

typedef struct {
  dr_search *search;
  const dr_vertex *vertices;
  int push; // a path that goes down into a sum changes it by push × its side
  int32_t queued;
} walk;

static bool can_move(const walk *self, int32_t sum, int direction) {
  const dr_range *range = &self->search->ranges[sum];
  bool rises = direction * self->push * self->vertices[sum].side > 0;
  return rises ? range->value < range->high : range->value > range->low;
}

// Reach a vertex, and its ancestors as far as their sums allow. Returns the goal if it is one.
static int32_t reach(walk *self, int32_t vertex, int32_t from, int32_t entry) {
  dr_search *search = self->search;
  for (;;) {
    dr_trace *trace = &search->traces[vertex];
    bool seen = trace->visit == search->visit;
    if (seen && trace->entry != GOAL)
      return NOT_FOUND;
    *trace = (dr_trace){search->visit, from, entry};
    if (seen)
      return vertex;
    search->queue[self->queued++] = vertex;
    if (!vertex || !can_move(self, vertex, -1))
      return NOT_FOUND;
    from = vertex;
    entry = DR_NO_ENTRY;
    vertex = self->vertices[vertex].parent;
  }
}

// The place in a sorted list of the first entry that is not before `entry`.
static int64_t place_of(const int32_t *list, int64_t size, int32_t entry) {
  int64_t low = 0;
  while (low < size) {
    int64_t middle = (low + size) / 2;
    if (list[middle] >> 1 < entry)
      low = middle + 1;
    else
      size = middle;
  }
  return low;
}

// It looks outward from the entry that it came by, since neighbours mostly share their groups.
static int32_t cross_entries(walk *self, int32_t vertex) {
  dr_search *search = self->search;
  const int32_t *list = search->lists + search->list_starts[vertex];
  int chain = self->vertices[vertex].side < 0;
  int wanted = self->push * self->vertices[vertex].side < 0;
  int64_t size = search->ranges[vertex].size;
  int32_t arrival = search->traces[vertex].entry;
  int64_t middle = arrival == DR_NO_ENTRY
                       ? (int64_t)dr_random_below(&search->random, (uint64_t)size)
                       : place_of(list, size, arrival);
  for (int64_t i = 0; i < size; i++) {
    int64_t at = middle + (i % 2 ? -(i + 1) / 2 : i / 2);
    int32_t entry = list[at < 0 ? at + size : at >= size ? at - size : at] >> 1;
    if (search->states[entry] != wanted || dr_leaf_of(search->crossing, entry, chain) != vertex)
      continue;
    int32_t goal = reach(self, dr_leaf_of(search->crossing, entry, !chain), vertex, entry);
    if (goal != NOT_FOUND)
      return goal;
  }
  return NOT_FOUND;
}

static int32_t find_path(walk *self, int32_t sum) {
  dr_search *search = self->search;
  // Any ancestor from which the flow can come down again is as good as the parent.
  for (int32_t goal = self->vertices[sum].parent;; goal = self->vertices[goal].parent) {
    search->traces[goal] = (dr_trace){search->visit, 0, GOAL};
    if (!goal || !can_move(self, goal, 1))
      break;
  }
  int32_t goal = reach(self, sum, sum, DR_NO_ENTRY);
  for (int32_t next = 0; next < self->queued && goal == NOT_FOUND; next++) {
    int32_t vertex = search->queue[next], child = self->vertices[vertex].first_child;
    if (self->vertices[vertex].is_leaf)
      goal = cross_entries(self, vertex);
    for (; child && goal == NOT_FOUND; child = self->vertices[child].next_sibling)
      if (can_move(self, child, 1))
        goal = reach(self, child, vertex, DR_NO_ENTRY);
  }
  return goal;
}

static bool bring_nearer(dr_search *search, int32_t sum) {
  if (search->visit == INT32_MAX) {
    memset(search->traces, 0, (size_t)search->crossing->sum_count * sizeof *search->traces);
    search->visit = 0;
  }
  search->visit++;
  const dr_vertex *vertices = search->crossing->vertices;
  int change = search->ranges[sum].value < search->ranges[sum].low ? 1 : -1;
  walk self = {search, vertices, change * vertices[sum].side, 0};
  int32_t goal = find_path(&self, sum);
  if (goal == NOT_FOUND)
    return false;
  for (int32_t vertex = goal; vertex != sum; vertex = search->traces[vertex].from)
    if (search->traces[vertex].entry != DR_NO_ENTRY)
      dr_flip(search, search->traces[vertex].entry);
  return true;
}

void dr_meet_firm_sums(dr_search *search) {
  for (int32_t sum = 1; search->firm_excess && sum < search->crossing->sum_count; sum++) {
    const dr_range *range = &search->ranges[sum];
    while (search->crossing->vertices[sum].side && dr_excess(range, range->value))
      if (dr_job_cancelled(search->job) || !bring_nearer(search, sum))
        return;
  }
}
