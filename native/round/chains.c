// Absorbing by slack: bring most entries onto a coarse grid by chains of pivotal steps.
//
// Two entries of one column, with the slack edges of their rows, are a cycle through the slack
// column. So a chain runs along each column, over the entries whose rows have room for them to go
// either way. What is left is chained along the rows, and then in one chain that leans on both ends
// of each entry. A line's sum is a random walk, so its room lasts for a very coarse grid.
#include "round/bits.h"
#include <string.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

enum { BATCH = 256, LOOK_AHEAD = 32, BOTH_SIDES = 2 };
// The grid is so fine that (1 / its unit)² is this many times the edges for each line with slack.
enum { SPREAD = 32 };
// From this many edges on, two threads take half of the columns each, and half of every row's room.
enum { WORTH_HALVING = 65536 };

// How far a line's sum may still move, whatever becomes of its entries that are in chains.
typedef struct {
  int64_t down, up;
} room;

typedef struct {
  int64_t value;
  int32_t lines[2];
  uint32_t edge;
} entry;

// An entry of a batch, and what it has beyond the grid.
typedef struct {
  int64_t place, part;
} link;

// The chains of one half of the columns. It has their rooms to itself, and a share of every row's.
typedef struct {
  _Alignas(64) const dr_job *job;
  dr_graph graph;
  int64_t first, end; // of its edges
  room *rooms[2];
  int64_t unit;
  uint64_t random;
  entry *left; // where the next entry goes that stays off the grid
  bool shuffles, failed;
} chainer;

// A chain along one side's lines moves the other side's sums.
#define EACH_MOVING_SIDE(side, along)                                                              \
  for (int side = 0; side < 2; side++)                                                             \
    if (side != (along))

// If there is room for the entry, set that aside. Returns whether it did.
ALWAYS_INLINE bool reserve(chainer *self, int along, entry own, int64_t is_entry) {
  int64_t part = own.value & (self->unit - 1), lack = is_entry - 1;
  EACH_MOVING_SIDE(side, along) {
    room spare = self->rooms[side][own.lines[side]];
    lack |= (spare.down - part) | (spare.up - self->unit + part);
  }
  int64_t fits = ~(lack >> 63);
  EACH_MOVING_SIDE(side, along) {
    self->rooms[side][own.lines[side]].down -= part & fits;
    self->rooms[side][own.lines[side]].up -= (self->unit - part) & fits;
  }
  *self->left = own;
  self->left += is_entry + fits;
  return fits;
}

ALWAYS_INLINE void settle(chainer *self, int along, entry own, int64_t part) {
  self->graph.values[own.edge] = own.value = (own.value & -self->unit) + part;
  EACH_MOVING_SIDE(side, along) {
    self->rooms[side][own.lines[side]].down += part;
    self->rooms[side][own.lines[side]].up += self->unit - part;
  }
  *self->left = own;
  self->left += (part & (self->unit - 1)) != 0;
}

// Settle all of a batch but one, which becomes its first. A line's last is settled as it is.
ALWAYS_INLINE void pivot(chainer *self, int along, entry *batch, int count) {
  link leaving[BATCH + 1], old = {0, batch->value & (self->unit - 1)};
  for (int i = 1; i < count; i++) {
    bool same_line =
        along == BOTH_SIDES || batch[i].lines[along % 2] == batch[i - 1].lines[along % 2];
    int64_t shared = old.part & -(int64_t)same_line, part = batch[i].value & (self->unit - 1);
    bool old_stays = dr_old_part_stays(shared, part, self->unit, &self->random);
    int64_t swap = (old.place ^ i) & -(int64_t)old_stays, sum = shared + part;
    leaving[i] = (link){old.place ^ swap, (sum & self->unit) + (old.part - shared)};
    old = (link){i ^ swap, sum & (self->unit - 1)};
  }
  for (int i = 1; i < count; i++)
    settle(self, along, batch[leaving[i].place], leaving[i].part);
  *batch = batch[old.place];
  batch->value = (batch->value & -self->unit) + old.part;
}

static inline entry entry_at(const dr_graph *graph, int64_t edge) {
  return (entry){
      graph->values[edge], {graph->lines[0][edge], graph->lines[1][edge]}, (uint32_t)edge};
}

// Chain the listed entries, or without a list all its own. Each line's must be together. It lists
// those that are left, and returns how many there are.
ALWAYS_INLINE int64_t run_chains(chainer *shared, int along, const entry *list, int64_t count,
                                 entry *left) {
  chainer self = *shared;
  const dr_graph graph = self.graph;
  entry batch[BATCH + 2], *end = batch;
  self.left = left;
  for (int64_t first = 0; first < count && !dr_job_cancelled(self.job); first += BATCH) {
    for (int64_t i = first, last = dr_min(first + BATCH, count); i < last; i++) {
      int64_t edge = self.first + i;
      entry own = along != DR_COL || list ? list[i] : entry_at(&graph, edge);
      if (along == DR_COL)
        __builtin_prefetch(
            &self.rooms[DR_ROW][graph.lines[DR_ROW][dr_min(edge + LOOK_AHEAD, self.end - 1)]]);
      else
        __builtin_prefetch(&graph.values[own.edge], 1);
      *end = own;
      end += reserve(&self, along, own, along != DR_COL || !graph.codes[own.edge]);
    }
    if (end > batch) {
      pivot(&self, along, batch, (int)(end - batch));
      end = batch + 1;
    }
  }
  if (end > batch)
    settle(&self, along, *batch, batch->value & (self.unit - 1));
  shared->random = self.random;
  return self.left - left;
}

static void sort_by_row(const entry *list, int64_t count, int32_t rows, uint32_t *starts,
                        entry *sorted) {
  for (int64_t i = 0; i < count; i++)
    starts[list[i].lines[DR_ROW] + 1]++;
  for (int32_t row = 0; row < rows; row++)
    starts[row + 1] += starts[row];
  for (int64_t i = 0; i < count; i++)
    sorted[starts[list[i].lines[DR_ROW]]++] = list[i];
}

// Two neighbours in a chain that add up to less than a unit cannot both go up. So for a sample,
// each line's entries first take a random order.
static void shuffle_lines(chainer *self, int along, entry *list, int64_t count) {
  uint64_t random = self->random;
  for (int64_t i = 1, earlier = 0; i < count; i++) {
    entry own = list[i];
    bool same_line = along == BOTH_SIDES || own.lines[along] == list[i - 1].lines[along];
    earlier = (earlier + 1) & -(int64_t)same_line;
    int64_t other = i - (int64_t)dr_random_below(&random, (uint64_t)earlier + 1);
    list[i] = list[other];
    list[other] = own;
  }
  self->random = random;
}

// The list of those that are left never overtakes the one that is read, so they can share room.
static int64_t chain_columns(chainer *self, entry *left) {
  int64_t count = self->end - self->first;
  if (!self->shuffles)
    return run_chains(self, DR_COL, NULL, count, left);
  entry *list = left + 1;
  for (int64_t i = 0; i < count; i++)
    list[i] = entry_at(&self->graph, self->first + i);
  shuffle_lines(self, DR_COL, list, count);
  return run_chains(self, DR_COL, list, count, left);
}

static void run_all_chains(chainer *self, dr_arena *arena) {
  entry *list = DR_TAKE(arena, entry, self->end - self->first + 1);
  int64_t count = list ? chain_columns(self, list) : 0;
  uint32_t *starts = DR_TAKE_ZEROED(arena, uint32_t, self->graph.rows + 1);
  entry *sorted = DR_TAKE(arena, entry, count + 1);
  if (!sorted)
    return;
  sort_by_row(list, count, self->graph.rows, starts, sorted);
  if (self->shuffles)
    shuffle_lines(self, DR_ROW, sorted, count);
  count = run_chains(self, DR_ROW, sorted, count, list);
  if (self->shuffles)
    shuffle_lines(self, BOTH_SIDES, list, count);
  run_chains(self, BOTH_SIDES, list, count, sorted);
}

static inline room room_of_slack(const dr_graph *graph, int64_t edge) {
  int64_t value = graph->values[edge],
          moves = -(int64_t)((graph->codes[edge] == DR_SLACK_FREE) & (value != 0));
  return (room){(DR_ONE - value) & moves, value & moves};
}

typedef struct {
  chainer halves[2];
  int count;
  int64_t first_of_rows; // their slack edges end the graph
} absorber;

static void chain_half(void *context, int64_t half, int worker) {
  (void)worker;
  absorber *all = context;
  chainer *self = &all->halves[half];
  const dr_graph graph = self->graph;
  memset(self->rooms[DR_ROW], 0, (size_t)graph.rows * sizeof(room));
  for (int64_t edge = all->first_of_rows; edge < graph.count; edge++) {
    room whole = room_of_slack(&graph, edge);
    room second = {whole.down / 2 * (all->count - 1), whole.up / 2 * (all->count - 1)};
    self->rooms[DR_ROW][graph.lines[DR_ROW][edge]] =
        half ? second : (room){whole.down - second.down, whole.up - second.up};
  }
  dr_arena arena = {0};
  uint32_t *slack = DR_TAKE(&arena, uint32_t, graph.cols + 1);
  int64_t count = 0;
#pragma GCC unroll 4
  for (int64_t edge = self->first, end = slack ? self->end : 0; edge < end; edge++) {
    slack[count] = (uint32_t)edge;
    count += graph.codes[edge] == DR_SLACK_FREE;
  }
  for (int64_t i = 0; i < count; i++)
    self->rooms[DR_COL][graph.lines[DR_COL][slack[i]]] = room_of_slack(&graph, slack[i]);
  run_all_chains(self, &arena);
  for (int64_t i = 0; i < count; i++)
    graph.values[slack[i]] = self->rooms[DR_COL][graph.lines[DR_COL][slack[i]]].up;
  self->failed = arena.failed;
  dr_arena_release(&arena);
}

// Each line that has slack takes up the errors of its share of the edges, which add up as their
// square root.
static int bits_for(int64_t edges, int64_t lines, int fewest) {
  int bits = (int)dr_max(fewest, 2);
  while (lines << 2 * bits < SPREAD * (edges - lines))
    bits++;
  return bits;
}

int dr_absorb_by_slack(const dr_draw *draw, const dr_graph *graph, int64_t loose_lines) {
  dr_arena arena = {0};
  const int32_t *cols = graph->lines[DR_COL];
  absorber self = {.count = graph->count >= WORTH_HALVING ? 2 : 1, .first_of_rows = graph->count};
  while (self.first_of_rows && cols[self.first_of_rows - 1] == graph->cols - 1)
    self.first_of_rows--;
  int64_t cuts[3] = {0, self.first_of_rows / self.count, self.first_of_rows};
  while (cuts[1] && cuts[1] < cuts[2] && cols[cuts[1]] == cols[cuts[1] - 1])
    cuts[1]++;
  int grid = DR_GRID_BITS - bits_for(graph->count, loose_lines, draw->problem->plan.fewest_bits);
  room *col_rooms = DR_TAKE_ZEROED(&arena, room, graph->cols);
  for (int half = 0; half < self.count; half++)
    self.halves[half] =
        (chainer){draw->job,
                  *graph,
                  cuts[half],
                  cuts[half + 1],
                  {DR_TAKE(&arena, room, graph->rows), col_rooms},
                  (int64_t)1 << grid,
                  .random = dr_subkey(dr_subkey(draw->key, DR_STAGE_ABSORB), (uint64_t)half),
                  .shuffles = draw->problem->plan.shuffles};
  if (!arena.failed)
    dr_team_share(draw->team, self.count, chain_half, &self);
  for (int64_t edge = self.first_of_rows; !arena.failed && edge < graph->count; edge++) {
    int32_t row = graph->lines[DR_ROW][edge];
    if (graph->codes[edge] == DR_SLACK_FREE)
      graph->values[edge] = self.halves[0].rooms[DR_ROW][row].up +
                            (self.count > 1 ? self.halves[1].rooms[DR_ROW][row].up : 0);
  }
  if (arena.failed || self.halves[0].failed || self.halves[1].failed)
    dr_needed(draw, NULL);
  dr_arena_release(&arena);
  return grid;
}
