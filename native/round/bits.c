// Round a graph bit by bit, from the lowest. The time is linear in the edges on every graph.
#include "round/bits.h"

// Absorbing costs as much as a few bits do, and leaves at least this many.
enum { FEW_BITS = 14 };

typedef struct {
  const dr_draw *draw;
  const dr_part *graph;
  int64_t *values;
  int grid; // the lowest bit that most edges still have
  dr_pairing pairing;
  dr_arena arena;
} rounder;

static void absorb(rounder *self) {
  int64_t all_bits = 0;
  for (int64_t i = 0; i < self->graph->count; i++)
    all_bits |= self->values[i] = self->graph->edges[i].value;
  if (all_bits & ((DR_ONE >> FEW_BITS) - 1))
    self->grid = dr_absorb_low_bits(self->draw, self->graph, self->values);
}

// Two jobs that each run on one thread, and need nothing of each other.
static void prepare(void *context, int64_t job, int worker) {
  (void)worker;
  rounder *self = context;
  if (job == 0)
    absorb(self);
  else
    dr_pairing_build(&self->pairing, self->draw, self->graph, NULL, self->graph->count,
                     &self->arena);
}

// Bring onto the grid the few edges that absorbing could not.
static void clear_low_bits(const rounder *self) {
  dr_arena arena = {0};
  uint32_t *list = dr_needed(self->draw, DR_TAKE(&arena, uint32_t, self->graph->count + 1));
  int64_t count = 0, floating = 0, low = ((int64_t)1 << self->grid) - 1;
  for (int64_t i = 0; list && i < self->graph->count; i++) {
    list[count] = (uint32_t)i;
    count += (self->values[i] & low) != 0;
    floating += dr_fraction_of((uint64_t)self->values[i]) != 0;
  }
  if (count) {
    dr_pairing pairing;
    dr_pairing_build(&pairing, self->draw, self->graph, list, count, &arena);
    dr_clear_bits(self->draw, self->graph, &pairing, self->values, self->grid, 0);
  }
  self->draw->spaces->floating[DR_STAGE_ABSORB] += floating;
  dr_arena_release(&arena);
}

void dr_round_by_bits(const dr_draw *draw, const dr_part *graph) {
  dr_workspace *space = draw->spaces;
  rounder self = {.draw = draw, .graph = graph};
  int64_t *values = self.values = dr_needed(draw, DR_TAKE(&self.arena, int64_t, graph->count));
  if (!values)
    return;
  dr_team_run(draw->team, 2, prepare, &self);
  if (self.grid && !dr_draw_stopped(draw)) {
    clear_low_bits(&self);
    dr_lap(space, DR_STAGE_ABSORB);
  }
  dr_clear_bits(draw, graph, &self.pairing, values, DR_GRID_BITS, draw->problem->order_count);
  int64_t floating = 0;
  for (int64_t i = 0; i < graph->count && !dr_job_cancelled_at(draw->job, i); i++) {
    dr_decide(draw->ups, &graph->edges[i], values[i] == DR_ONE);
    floating += dr_fraction_of((uint64_t)values[i]) != 0;
  }
  space->floating[DR_STAGE_BITS] += floating;
  dr_arena_release(&self.arena);
  dr_lap(space, DR_STAGE_BITS);
}
