// Round a graph bit by bit, from the lowest. The time is linear in the edges on every graph.
#include "round/bits.h"

// Absorbing costs as much as a few bits do, and leaves at least this many.
enum { FEW_BITS = 14 };

static int64_t count_floating(const int64_t *values, int64_t count) {
  int64_t floating = 0;
  for (int64_t i = 0; i < count; i++)
    floating += dr_fraction_of((uint64_t)values[i]) != 0;
  return floating;
}

void dr_round_by_bits(const dr_draw *draw, const dr_part *graph) {
  dr_workspace *space = draw->spaces;
  dr_arena arena = {0};
  int64_t *values = dr_needed(draw, DR_TAKE(&arena, int64_t, graph->count));
  if (!values)
    return;
  int64_t all_bits = 0;
  for (int64_t i = 0; i < graph->count; i++)
    all_bits |= values[i] = graph->edges[i].value;
  if (all_bits & ((DR_ONE >> FEW_BITS) - 1)) {
    dr_clear_bits(draw, graph, values, dr_absorb_low_bits(draw, graph, values), 0);
    space->floating[DR_STAGE_ABSORB] += count_floating(values, graph->count);
    dr_lap(space, DR_STAGE_ABSORB);
  }
  dr_clear_bits(draw, graph, values, DR_GRID_BITS,
                dr_is_sparse(draw->problem) ? draw->problem->order_count : 0);
  int64_t floating = 0;
  for (int64_t i = 0; i < graph->count && !dr_job_cancelled_at(draw->job, i); i++) {
    dr_decide(draw->ups, &graph->edges[i], values[i] == DR_ONE);
    floating += dr_fraction_of((uint64_t)values[i]) != 0;
  }
  space->floating[DR_STAGE_BITS] += floating;
  dr_arena_release(&arena);
  dr_lap(space, DR_STAGE_BITS);
}
