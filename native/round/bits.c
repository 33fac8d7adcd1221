// Round a graph bit by bit, from the lowest. The time is linear in the edges on every graph.
#include "round/bits.h"

// Absorbing costs as much as a few bits do, and leaves at least this many.
enum { FEW_BITS = 14 };
enum { TASK_EDGES = 32768 };

typedef struct {
  const dr_draw *draw;
  const dr_part *graph;
  int64_t *values;
  int grid;            // the lowest bit that most edges still have
  dr_branch *branches; // of a spanning forest, if it is worth absorbing
  int32_t branch_count;
  dr_pairing pairing;
  dr_arena arena;
} rounder;

static bool has_many_bits(const dr_part *graph) {
  for (int64_t i = 0; i < graph->count; i++)
    if (graph->edges[i].value & ((DR_ONE >> FEW_BITS) - 1))
      return true;
  return false;
}

// Two jobs that each run on one thread, and need nothing of each other.
static void prepare(void *context, int64_t job, int worker) {
  (void)worker;
  rounder *self = context;
  const dr_part graph = *self->graph;
  if (job == 0) {
    self->branch_count = self->branches ? dr_span(self->draw, &graph, self->branches) : 0;
    return;
  }
  for (int64_t i = 0, *values = self->values; i < graph.count; i++)
    values[i] = graph.edges[i].value;
  dr_pairing_build(&self->pairing, self->draw, &graph, NULL, graph.count, &self->arena);
}

// Bring onto the grid the few edges that absorbing could not.
static void clear_low_bits(const rounder *self) {
  dr_arena arena = {0};
  uint32_t *list = dr_needed(self->draw, DR_TAKE(&arena, uint32_t, self->graph->count + 1));
  int64_t count = 0, floating = 0, low = ((int64_t)1 << self->grid) - 1;
  const int64_t *values = self->values;
  for (int64_t i = 0, end = list ? self->graph->count : 0; i < end; i++) {
    list[count] = (uint32_t)i;
    count += (values[i] & low) != 0;
    floating += dr_fraction_of((uint64_t)values[i]) != 0;
  }
  if (count) {
    dr_pairing pairing;
    dr_pairing_build(&pairing, self->draw, self->graph, list, count, &arena);
    dr_clear_bits(self->draw, self->graph, &pairing, self->values, self->grid, 0);
  }
  self->draw->spaces->floating[DR_STAGE_ABSORB] += floating;
  dr_arena_release(&arena);
}

static void decide(void *context, int64_t task, int worker) {
  const rounder self = *(rounder *)context;
  const dr_edge *edges = self.graph->edges;
  uint8_t *ups = self.draw->ups;
  int64_t floating = 0, end = dr_min((task + 1) * TASK_EDGES, self.graph->count);
  for (int64_t i = task * TASK_EDGES; i < end; i++) {
    dr_decide(ups, &edges[i], self.values[i] == DR_ONE);
    floating += dr_fraction_of((uint64_t)self.values[i]) != 0;
  }
  self.draw->spaces[worker].floating[DR_STAGE_BITS] += floating;
}

void dr_round_by_bits(const dr_draw *draw, const dr_part *graph) {
  rounder self = {.draw = draw, .graph = graph};
  dr_arena forest = {0};
  if (has_many_bits(graph))
    self.branches = dr_needed(draw, DR_TAKE(&forest, dr_branch, graph->rows + graph->cols));
  self.values = dr_needed(draw, DR_TAKE(&self.arena, int64_t, graph->count));
  if (!dr_draw_stopped(draw))
    dr_team_run(draw->team, 2, prepare, &self);
  if (self.branches && !dr_draw_stopped(draw))
    self.grid = dr_absorb_low_bits(draw, graph, self.branches, self.branch_count, self.values);
  dr_arena_release(&forest);
  if (self.grid && !dr_draw_stopped(draw)) {
    clear_low_bits(&self);
    dr_lap(draw->spaces, DR_STAGE_ABSORB);
  }
  dr_clear_bits(draw, graph, &self.pairing, self.values, DR_GRID_BITS, draw->problem->order_count);
  // A dense matrix's entries share their bytes of decisions.
  if (!dr_draw_stopped(draw))
    dr_team_share(dr_is_sparse(draw->problem) ? draw->team : NULL,
                  dr_round_up(graph->count, TASK_EDGES) / TASK_EDGES, decide, &self);
  dr_arena_release(&self.arena);
  dr_lap(draw->spaces, DR_STAGE_BITS);
}
