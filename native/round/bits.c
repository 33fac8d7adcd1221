// Round a graph bit by bit, from the lowest. The time is linear in the edges on every graph.
//
// Most bits are skipped by absorbing, which brings most edges onto a coarse grid. What the others
// have beyond the grid adds up to whole units at every line: it is a smaller graph of the same
// kind, and is rounded first.
#include "round/bits.h"

// The ways to absorb, cheapest first.
typedef enum { BY_SLACK, BY_FOREST, NOT_AT_ALL } absorbing;

// A way to absorb pays only if more bits than these are left to clear.
static const int FEW_BITS[] = {[BY_SLACK] = 7, [BY_FOREST] = 14};

typedef struct {
  const dr_draw *draw;
  const dr_graph *graph;
  absorbing way;
  int grid;            // the lowest bit that most edges still have
  dr_branch *branches; // of a spanning forest
  int32_t branch_count;
  dr_pairing pairing;
  dr_arena arena;
} rounder;

static const uint64_t *round_graph(const dr_draw *draw, const dr_graph *graph, absorbing way,
                                   int64_t work, dr_arena *arena);

// The lowest bit that any edge has, or else one that is low enough to be worth any absorbing.
static int lowest_bit(const dr_graph *graph, absorbing way) {
  int64_t all = DR_ONE, low = way == NOT_AT_ALL ? 1 : (DR_ONE >> FEW_BITS[BY_FOREST]) - 1;
  for (int64_t i = 0; i < graph->count && !(all & low); i++)
    all |= graph->values[i];
  return __builtin_ctzll((uint64_t)all);
}

// How many lines have slack that may move, or 0 unless most of either side do.
static int64_t count_loose(const dr_graph *graph) {
  int64_t first_of_rows = graph->count;
  int32_t rows = 0, cols = 0;
  while (first_of_rows && graph->lines[DR_COL][first_of_rows - 1] == graph->cols - 1)
    rows += graph->codes[--first_of_rows] == DR_SLACK_FREE;
  // A column's slack may be 0. A sample shows how often.
  int64_t stride = (first_of_rows >> 14) | 1;
  for (int64_t i = 0; i < first_of_rows; i += stride)
    cols += (graph->codes[i] == DR_SLACK_FREE) & (graph->values[i] != 0);
  cols = (int32_t)dr_min(cols * stride, graph->cols);
  return 2 * rows >= graph->rows || 2 * cols >= graph->cols ? rows + cols : 0;
}

static int64_t list_off_grid(const rounder *self, uint32_t *restrict list) {
  const int64_t *values = self->graph->values;
  int64_t count = 0, low = ((int64_t)1 << self->grid) - 1;
#pragma GCC unroll 4
  for (int64_t i = 0, end = self->graph->count; i < end; i++) {
    list[count] = (uint32_t)i;
    count += (values[i] & low) != 0;
  }
  return count;
}

// The low bits of the listed edges, scaled up. Lines that have none go, except for the last two.
static void fill_remainder(const rounder *self, const uint32_t *list, int32_t *row_numbers,
                           dr_graph *rest) {
  const dr_graph *graph = self->graph;
  row_numbers[graph->rows - 1] = 1;
  for (int64_t i = 0; i < rest->count; i++)
    row_numbers[graph->lines[DR_ROW][list[i]]] = 1;
  for (int32_t row = 0; row < graph->rows; row++)
    row_numbers[row] = rest->rows += row_numbers[row];
  int32_t last_col = -1;
  for (int64_t i = 0; i < rest->count; i++) {
    int32_t row = graph->lines[DR_ROW][list[i]], col = graph->lines[DR_COL][list[i]];
    rest->cols += col != last_col;
    last_col = col;
    uint64_t scaled = (uint64_t)graph->values[list[i]] << (DR_GRID_BITS - self->grid);
    dr_graph_put(rest, i,
                 (dr_edge){row_numbers[row] - 1, rest->cols - 1, dr_fraction_of(scaled),
                           graph->codes[list[i]]});
  }
  rest->cols += last_col != graph->cols - 1;
}

// Bring onto the grid the edges that absorbing could not.
static void round_remainder(const rounder *self) {
  const dr_graph *graph = self->graph;
  dr_arena arena = {0};
  dr_graph rest = {.has_hubs = graph->has_hubs};
  int32_t *row_numbers = DR_TAKE_ZEROED(&arena, int32_t, graph->rows);
  uint32_t *list = dr_needed(self->draw, DR_TAKE(&arena, uint32_t, graph->count + 1));
  rest.count = list ? list_off_grid(self, list) : 0;
  if (rest.count && dr_graph_fit(&rest, self->draw, &arena, rest.count)) {
    fill_remainder(self, list, row_numbers, &rest);
    dr_draw draw = *self->draw;
    draw.key = dr_subkey(draw.key, DR_STAGE_COUNT);
    draw.team = self->way == BY_SLACK ? NULL : draw.team; // it is busy
    absorbing way = self->way + (2 * rest.count > graph->count);
    const uint64_t *ups = round_graph(&draw, &rest, way, 0, &arena);
    for (int64_t i = 0; ups && i < rest.count; i++)
      graph->values[list[i]] = ((graph->values[list[i]] >> self->grid) + dr_bit_at(ups, i))
                               << self->grid;
  }
  dr_arena_release(&arena);
}

// Two tasks that each run on one thread, and need nothing of each other.
static void prepare(void *context, int64_t task, int worker) {
  (void)worker;
  rounder *self = context;
  if (task == 1)
    dr_pairing_build(&self->pairing, self->draw, self->graph, &self->arena);
  else if (self->way == BY_SLACK)
    round_remainder(self);
  else if (self->way == BY_FOREST)
    self->branch_count = dr_span(self->draw, self->graph, self->branches);
}

static const uint64_t *round_graph(const dr_draw *draw, const dr_graph *graph, absorbing way,
                                   int64_t work, dr_arena *arena) {
  int64_t loose = way == BY_SLACK && graph->has_hubs ? count_loose(graph) : 0;
  if (way == BY_SLACK && !loose)
    way = BY_FOREST;
  rounder self = {.draw = draw, .graph = graph, .way = way, .grid = lowest_bit(graph, way)};
  if (way != NOT_AT_ALL && self.grid >= DR_GRID_BITS - FEW_BITS[way])
    self.way = NOT_AT_ALL;
  dr_arena forest = {0};
  if (self.way == BY_FOREST)
    self.branches = dr_needed(draw, DR_TAKE(&forest, dr_branch, graph->rows + graph->cols));
  uint64_t *ups = dr_needed(draw, DR_TAKE(arena, uint64_t, graph->count / 64 + 1));
  if (self.way == BY_SLACK && !dr_draw_stopped(draw))
    self.grid = dr_absorb_by_slack(draw, graph, loose);
  if (!dr_draw_stopped(draw))
    dr_team_run(draw->team, 2, prepare, &self);
  if (self.way == BY_FOREST && !dr_draw_stopped(draw))
    self.grid = dr_absorb_by_forest(draw, graph, self.branches, self.branch_count);
  dr_arena_release(&forest);
  if (self.way == BY_FOREST && !dr_draw_stopped(draw))
    round_remainder(&self);
  if (self.way != NOT_AT_ALL)
    dr_lap(draw->spaces, DR_STAGE_ABSORB);
  if (!dr_draw_stopped(draw)) {
    int64_t floating = dr_clear_bits(draw, graph, &self.pairing, self.grid, ups, work);
    draw->spaces->floating[DR_STAGE_ABSORB] += work && self.way != NOT_AT_ALL ? floating : 0;
  }
  dr_arena_release(&self.arena);
  return dr_draw_stopped(draw) ? NULL : ups;
}

const uint64_t *dr_round_by_bits(const dr_draw *draw, const dr_graph *graph, dr_arena *arena) {
  return round_graph(draw, graph, BY_SLACK, draw->problem->order_count, arena);
}
