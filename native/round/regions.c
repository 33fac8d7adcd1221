// Dense input with groups has a vertex for each line of each block: a part. Where blocks are small,
// that network is as large as the matrix. So it is cut into regions, which are rectangles of whole
// blocks, and each is reduced to a forest with its paths contracted. Regions share only the sums
// above their parts, so little is left to be rounded as a whole.
#include "round/contraction.h"
#include <string.h>

// A region ends at this many groups or lines. With few blocks, it has few cycles to cancel.
enum { MOST_GROUPS = 64, MOST_LINES = 512, FEWEST_BLOCKS = 16 };

// A region's extent along the rows or the columns. The parts of its lines are numbered by the group
// that they cross, and then by line.
typedef struct {
  int64_t first_group, groups, first_line, lines;
} extent;

typedef struct {
  dr_edge *edges; // what is left, between the network's vertices
  int64_t count;
  dr_ties ties;
} remainder_of_region;

typedef struct {
  const dr_draw *draw;
  const dr_block_forests *forests;
  extent *extents[2];
  int64_t counts[2];
  uint64_t *sums; // of all parts, the rows' first
  remainder_of_region *remainders;
} network;

// On each side of its graph come the parts, and then the sums above the other side's parts.
typedef struct {
  const network *whole;
  extent extents[2];
  int32_t parts[2];
  dr_part graph;
  uint64_t *sums[2];
  int32_t *outer[2]; // the network's numbers for the vertices after the parts
  uint64_t random;
  const double *fractions;
  uint8_t *ups;
  int32_t *parents; // of each line's latest part
} region;

static inline int64_t line_count(const dr_groups *groups, int side) {
  return groups->block_starts[side][groups->block_counts[side]];
}

// Where the parts that cross a region's `group` begin among their family's sums.
static int64_t first_sum(const region *self, int side, int64_t group) {
  int64_t lines = line_count(&self->whole->draw->problem->groups, side);
  return (self->extents[!side].first_group + group) * lines + self->extents[side].first_line;
}

static inline void add_edge(region *self, dr_edge edge) {
  self->sums[0][edge.row] += (uint64_t)edge.value;
  self->sums[1][edge.col] += (uint64_t)edge.value;
  self->graph.edges[self->graph.count] = edge;
  self->graph.count += dr_fraction_of((uint64_t)edge.value) != 0;
}

static inline void add_entry(region *self, int32_t row, int32_t col, int64_t entry, int64_t value) {
  self->ups[entry] = (uint8_t)(value >> DR_GRID_BITS);
  add_edge(self, (dr_edge){row, col, value, 8 * entry});
}

// Up to 2 × 2 entries of a tiny block. Four are a cycle, whose step costs least here.
static inline void add_entries(region *self, dr_edge first, bool two_rows, bool two_cols,
                               int64_t width) {
  const double *top = self->fractions + first.entry, *bottom = top + two_rows * width;
  int64_t a = dr_on_grid(top[0]), b = dr_on_grid(top[two_cols]);
  int64_t c = dr_on_grid(bottom[0]), d = dr_on_grid(bottom[two_cols]), move = 0;
  if (two_rows && two_cols) {
    int64_t rise = dr_min(DR_ONE - dr_max(a, d), dr_min(b, c));
    int64_t fall = dr_min(DR_ONE - dr_max(b, c), dr_min(a, d));
    bool rises = (int64_t)dr_random_below(&self->random, (uint64_t)(rise + fall)) < fall;
    move = ((rise + fall) & -(int64_t)rises) - fall;
    add_entry(self, first.row + 1, first.col + 1, first.entry + width + 1, d + move);
  }
  add_entry(self, first.row, first.col, first.entry, a + move);
  if (two_rows)
    add_entry(self, first.row + 1, first.col, first.entry + width, c - move);
  if (two_cols)
    add_entry(self, first.row, first.col + 1, first.entry + 1, b - move);
}

// The entries of one row of blocks, or else their forests.
static void add_blocks(region *shared, int64_t down) {
  region self = *shared;
  const dr_problem *problem = self.whole->draw->problem;
  const dr_block_forests *forests = self.whole->forests;
  extent rows = self.extents[0], cols = self.extents[1];
  const int64_t *tops = problem->groups.block_starts[0] + rows.first_group + down;
  const int64_t *lefts = problem->groups.block_starts[1] + cols.first_group;
  int64_t width = line_count(&problem->groups, 1);
  int64_t block = (rows.first_group + down) * problem->groups.block_counts[1] + cols.first_group;
  for (int64_t across = 0; across < cols.groups; across++, block++) {
    int32_t to_row = (int32_t)(across * rows.lines - rows.first_line);
    int32_t to_col = (int32_t)(down * cols.lines - cols.first_line);
    if (forests) {
      for (int64_t i = forests->starts[block]; i < forests->starts[block + 1]; i++) {
        dr_edge edge = forests->edges[i];
        add_edge(&self, (dr_edge){edge.row + to_row, edge.col + to_col, edge.value, edge.entry});
      }
      continue;
    }
    for (int32_t col = (int32_t)lefts[across]; col < lefts[across + 1]; col += 2)
      for (int32_t row = (int32_t)tops[0]; row < tops[1]; row += 2) {
        dr_edge corner = {row + to_row, col + to_col, 0, row * width + col};
        add_entries(&self, corner, row + 1 < tops[1], col + 1 < lefts[across + 1], width);
      }
  }
  shared->graph.count = self.graph.count;
  shared->random = self.random;
}

// Neighbouring parts that have one parent share its vertex. Others may each get a copy of it.
static void add_slack(region *self, int side) {
  const dr_problem *problem = self->whole->draw->problem;
  const dr_groups *groups = &problem->groups;
  const dr_tally *tallies = side ? problem->col_tallies : problem->row_tallies;
  const int32_t *parents = groups->parents[side];
  int64_t lines = self->extents[side].lines, pitch = line_count(groups, side);
  int32_t *vertices = side ? &self->graph.rows : &self->graph.cols, part = 0;
  dr_edge *edge = self->graph.edges + self->graph.count;
  for (int64_t group = 0; group < self->extents[!side].groups; group++) {
    int64_t sum = first_sum(self, side, group);
    memcpy(self->whole->sums + side * problem->rows + sum, self->sums[side] + part,
           (size_t)lines * sizeof(uint64_t));
    for (int64_t line = 0; line < lines; line++, sum++, part++) {
      if (!group || parents[sum] != parents[sum - pitch]) {
        bool is_new = !line || parents[sum] != parents[sum - 1];
        self->parents[line] = is_new ? (*vertices)++ : self->parents[line - 1];
        self->outer[!side][self->parents[line] - self->parts[!side]] =
            (int32_t)(parents[sum] + dr_vertex_shift(groups, side, 1));
      }
      uint64_t snapped = self->sums[side][part];
      dr_wide miss = dr_total_miss(tallies[sum], problem->tolerance,
                                   dr_offset_from_whole(snapped - tallies[sum].sum));
      *edge = (dr_edge){side ? self->parents[line] : part, side ? part : self->parents[line],
                        dr_fraction_of(-snapped), dr_slack_code(miss)};
      edge += edge->value != 0;
    }
  }
  self->graph.count = edge - self->graph.edges;
}

static int32_t vertex_in_network(const region *self, int side, int32_t vertex) {
  int32_t lines = (int32_t)self->extents[side].lines;
  if (vertex >= self->parts[side])
    return self->outer[side][vertex - self->parts[side]];
  return (int32_t)first_sum(self, side, vertex / lines) + vertex % lines;
}

static bool give_room(region *self, dr_workspace *space) {
  const network *whole = self->whole;
  extent rows = self->extents[0], cols = self->extents[1];
  self->graph.rows = self->parts[0] = (int32_t)(rows.lines * cols.groups);
  self->graph.cols = self->parts[1] = (int32_t)(cols.lines * rows.groups);
  int64_t parts = (int64_t)self->parts[0] + self->parts[1];
  int64_t edges = whole->forests ? 0 : rows.lines * cols.lines;
  for (int64_t down = 0; whole->forests && down < rows.groups; down++) {
    const int64_t *starts =
        whole->forests->starts + cols.first_group +
        (rows.first_group + down) * whole->draw->problem->groups.block_counts[1];
    edges += starts[cols.groups] - starts[0];
  }
  self->graph.edges = DR_SCRATCH(whole->draw, space, EDGES, dr_edge, edges + parts + 1);
  self->sums[0] = DR_SCRATCH(whole->draw, space, LEAF, uint64_t, 2 * parts);
  if (!self->graph.edges || !self->sums[0])
    return false;
  memset(self->sums[0], 0, (size_t)parts * sizeof(uint64_t));
  self->sums[1] = self->sums[0] + self->parts[0];
  self->outer[0] = (int32_t *)(self->sums[0] + parts);
  self->outer[1] = self->outer[0] + self->parts[1];
  self->parents = self->outer[0] + parts;
  return true;
}

// Without the rows' slack, cycles stay within a column of blocks and are short. What they leave
// is mostly paths.
static bool reduce(region *self, dr_workspace *space, uint64_t key, dr_ties *ties) {
  const dr_draw *draw = self->whole->draw;
  dr_part *graph = &self->graph;
  bool pays = self->extents[0].groups * self->extents[1].groups >= FEWEST_BLOCKS;
  add_slack(self, 1);
  if (pays && !dr_cancel_cycles(draw, space, dr_subkey(key, 0), graph))
    return false;
  add_slack(self, 0);
  return !pays || (dr_contract(draw, space, graph, self->parts, ties) &&
                   dr_cancel_cycles(draw, space, dr_subkey(key, 1), graph) &&
                   dr_contract(draw, space, graph, self->parts, ties));
}

static void reduce_region(void *context, int64_t index, int worker) {
  const network *whole = context;
  const dr_draw *draw = whole->draw;
  dr_workspace *space = &draw->spaces[worker];
  remainder_of_region *rest = &whole->remainders[index];
  region self = {whole, .extents = {whole->extents[0][index / whole->counts[1]],
                                    whole->extents[1][index % whole->counts[1]]}};
  uint64_t key = dr_subkey(dr_subkey(draw->key, DR_STAGE_CYCLES), (uint64_t)index);
  self.random = dr_subkey(key, 2);
  self.fractions = draw->problem->fractions;
  self.ups = draw->ups;
  space->lap_start = dr_now();
  if (dr_draw_stopped(draw) || !give_room(&self, space))
    return;
  for (int64_t down = 0; down < self.extents[0].groups; down++)
    add_blocks(&self, down);
  if (!reduce(&self, space, key, &rest->ties))
    return;
  rest->edges = dr_needed(draw, malloc((size_t)self.graph.count * sizeof(dr_edge) + 1));
  for (; rest->edges && rest->count < self.graph.count; rest->count++) {
    dr_edge edge = self.graph.edges[rest->count];
    rest->edges[rest->count] =
        (dr_edge){vertex_in_network(&self, 0, edge.row), vertex_in_network(&self, 1, edge.col),
                  edge.value, edge.entry};
  }
  space->floating[DR_STAGE_CYCLES] += rest->count;
  if (!whole->forests)
    dr_job_advance(draw->job, self.extents[0].lines * self.extents[1].lines);
  dr_lap(space, DR_STAGE_CYCLES);
}

static int64_t cut(const dr_groups *groups, int side, extent *extents) {
  const int64_t *starts = groups->block_starts[side];
  int64_t count = 0;
  for (int64_t first = 0, end = 1; end <= groups->block_counts[side]; end++) {
    int64_t lines = starts[end] - starts[first];
    if (end - first == MOST_GROUPS || lines >= MOST_LINES || end == groups->block_counts[side]) {
      extents[count++] = (extent){first, end - first, starts[first], lines};
      first = end;
    }
  }
  return count;
}

static void round_remainders(const network *self, int64_t regions, dr_arena *arena) {
  const dr_draw *draw = self->draw;
  int64_t room = dr_sums_from(&draw->problem->groups, 1);
  for (int64_t index = 0; index < regions; index++)
    room += self->remainders[index].count;
  dr_part all = {.edges = DR_TAKE(arena, dr_edge, room)}, graph;
  for (int64_t index = 0; all.edges && index < regions; index++) {
    const remainder_of_region *rest = &self->remainders[index];
    memcpy(all.edges + all.count, rest->edges, (size_t)rest->count * sizeof *rest->edges);
    all.count += rest->count;
  }
  draw->spaces->lap_start = dr_now();
  if (all.edges &&
      dr_close_network(draw->problem, self->sums, 1, all, arena, &graph, &draw->spaces->miss))
    dr_round_network(draw, &graph);
  else
    dr_needed(draw, NULL);
}

static void follow_ties(void *context, int64_t index, int worker) {
  (void)worker;
  const network *self = context;
  remainder_of_region *rest = &self->remainders[index];
  if (!dr_draw_stopped(self->draw))
    dr_follow_ties(&rest->ties, self->draw->ups);
  free(rest->ties.list.data);
  free(rest->edges);
}

void dr_round_regions(const dr_draw *draw, const dr_block_forests *forests) {
  const dr_problem *problem = draw->problem;
  dr_arena arena = {0};
  network self = {.draw = draw, .forests = forests};
  for (int side = 0; side < 2; side++)
    if ((self.extents[side] = DR_TAKE(&arena, extent, problem->groups.block_counts[side])))
      self.counts[side] = cut(&problem->groups, side, self.extents[side]);
  int64_t regions = self.counts[0] * self.counts[1];
  self.sums = DR_TAKE(&arena, uint64_t, problem->rows + problem->cols);
  self.remainders = dr_needed(draw, DR_TAKE_ZEROED(&arena, remainder_of_region, regions));
  if (self.remainders) {
    dr_team_run(draw->team, regions, reduce_region, &self);
    if (!dr_draw_stopped(draw))
      round_remainders(&self, regions, &arena);
    dr_team_run(draw->team, regions, follow_ties, &self);
  }
  dr_arena_release(&arena);
}
