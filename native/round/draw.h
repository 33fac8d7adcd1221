// One draw in progress, and the stages that make it. Each entry has a decision bit, which is set if
// the entry goes up; the output is written from them at the end.
#ifndef DR_ROUND_DRAW_H
#define DR_ROUND_DRAW_H

#include "round/problem.h"
#include "runtime/buffer.h"
#include "runtime/random.h"

enum {
  DR_BUFFER_EDGES,
  DR_BUFFER_LEAF, // for whatever makes a leaf: a tile, a sparse block or a region
  DR_BUFFER_RISEN,
  DR_BUFFER_VERTICES,
  DR_BUFFER_PER_EDGE,
  DR_BUFFER_COUNT
};

// A worker's scratch space, and its share of the outcome.
typedef struct {
  _Alignas(64) dr_buffer buffers[DR_BUFFER_COUNT];
  double seconds[DR_STAGE_COUNT], lap_start;
  int64_t floating[DR_STAGE_COUNT];
  int64_t risen_count; // of the entries in DR_BUFFER_RISEN
  dr_wide miss;
  bool overflowed;
  dr_errors worst;
} dr_workspace;

typedef struct {
  dr_job *job;
  const dr_problem *problem;
  dr_team *team;
  dr_workspace *spaces; // one for each of the team's workers
  uint64_t key;
  uint8_t *ups;       // if NULL, cycles list the entries that go up as risen
  int *out_of_memory; // shared by all draws of a call
} dr_draw;

static inline bool dr_draw_stopped(const dr_draw *draw) {
  return dr_job_cancelled(draw->job) || __atomic_load_n(draw->out_of_memory, __ATOMIC_RELAXED);
}

static inline dr_status dr_draw_status(const dr_draw *draw) {
  return *draw->out_of_memory ? DR_NO_MEMORY : dr_job_cancelled(draw->job) ? DR_CANCELLED : DR_OK;
}

static inline uint64_t dr_draw_key(const dr_request *request, int64_t index) {
  return dr_subkey(dr_subkey(request->seed, request->stream),
                   request->first_draw + (uint64_t)index);
}

// Passes an allocation's result through, and stops the draw if it failed.
static inline void *dr_needed(const dr_draw *draw, void *room) {
  if (!room)
    __atomic_store_n(draw->out_of_memory, 1, __ATOMIC_RELAXED);
  return room;
}

#define DR_SCRATCH(draw, space, name, type, count)                                                 \
  ((type *)dr_needed(draw, DR_FIT(&(space)->buffers[DR_BUFFER_##name], type, count)))

// Charge a stage with the time since the last lap.
static inline void dr_lap(dr_workspace *space, dr_stage stage) {
  double now = dr_now();
  space->seconds[stage] += now - space->lap_start;
  space->lap_start = now;
}

static inline dr_decision_layout dr_layout_of(const dr_problem *problem) {
  int64_t block_words = dr_min(problem->rows, DR_SLAB_ROWS);
  return (dr_decision_layout){block_words, (problem->values.cols + 63) / 64 * block_words};
}

// A stored entry has a byte of its own, since neighbours may belong to different threads.
static inline int64_t dr_up_bytes(const dr_problem *problem) {
  if (dr_is_sparse(problem))
    return dr_round_up(problem->values.cols, 64);
  int64_t slabs = dr_round_up(problem->values.rows, DR_SLAB_ROWS) / DR_SLAB_ROWS;
  return slabs * dr_layout_of(problem).slab_words * 8;
}

static inline void dr_decide(uint8_t *ups, const dr_edge *edge, bool up) {
  if (edge->entry >= 0)
    ups[edge->entry >> 3] |= (uint8_t)(up << (edge->entry & 7));
}

// round.c: add up the workspaces' shares, and free their buffers.
dr_outcome dr_collect(dr_workspace *spaces, int workers, int64_t draws, double seconds);

// dense.c
void dr_plan_dense(dr_problem *problem);
void dr_draw_dense(const dr_draw *draw);

// blocks.c: dense input with groups.
int64_t dr_block_up_bytes(const dr_problem *problem);
void dr_draw_blocks(const dr_draw *draw, const dr_request *request, char *data);

// regions.c: round the blocks' network. Without forests, the problem lists all its entries.
typedef struct {
  const dr_edge *edges;  // between the rows and columns of the matrix
  const int64_t *starts; // of each block's
} dr_block_forests;
void dr_round_regions(const dr_draw *draw, const dr_block_forests *forests);

// network.c: add the slack of the groups' sums from `first_level` up, for which `edges` has room.
// The graph is sorted by column, and has no empty lines. `sums` are as for dr_group_miss.
bool dr_close_network(const dr_problem *problem, const uint64_t *sums, int first_level,
                      dr_part edges, dr_arena *arena, dr_part *graph, dr_wide *miss);
// Round a graph whose sums are all whole, and whose edges are sorted by column.
void dr_round_network(const dr_draw *draw, dr_part *graph);

// closest.c: the same, with the least total change.
void dr_round_closest(const dr_draw *draw, const dr_part *graph);

// order.c
dr_status dr_order_entries(const dr_job *job, dr_team *team, dr_problem *problem);
// The first place in the order, from this one on, at which a column begins or the order ends.
int64_t dr_column_start(const dr_problem *problem, int64_t place);

// short_cycles.c: append what is left of the columns from `first` in the order up to `end`, with
// their slack. Returns the place at which it stopped, since short cycles were too few.
int64_t dr_cancel_short_cycles(const dr_draw *draw, dr_workspace *space, uint64_t key,
                               int64_t first, int64_t end, dr_part *leaf);

// sparse.c
void dr_plan_sparse(dr_problem *problem);
void dr_draw_sparse(const dr_draw *draw, dr_method method);
// Its two ways: a leaf from a stretch of the order, and all entries as one graph.
bool dr_list_block(const dr_draw *draw, dr_workspace *space, int64_t block, int64_t first,
                   int64_t end, dr_part *leaf);
void dr_round_as_one_graph(const dr_draw *draw, dr_method method);

// tree.c: a maker builds its leaf in the workspace's edge buffer, and returns false if the draw
// stopped.
typedef bool dr_leaf_maker(const dr_draw *draw, dr_workspace *space, int64_t strip, int64_t tier,
                           dr_part *leaf);
dr_leaf_maker dr_make_tile;
void dr_merge_tree(const dr_draw *draw, int64_t strips, int64_t tiers, dr_leaf_maker *make_leaf);

// slack.c: these need room for one more edge for each line, and return the lines' total miss.
int64_t dr_add_slack_edge(dr_part *part, int32_t row, int32_t col, uint8_t flags, uint64_t sum);
dr_wide dr_close_columns(dr_part *part, const uint8_t *flags, uint64_t *sums);
dr_wide dr_close_rows(dr_part *part, const dr_problem *problem, uint64_t *sums);
// The same, given the sums of the rows.
dr_wide dr_add_row_slack(dr_part *part, const dr_problem *problem, const uint64_t *sums);

// forest.c: cancel cycles until the part is a forest. Returns false if the draw stopped.
bool dr_cancel_cycles(const dr_draw *draw, dr_workspace *space, uint64_t key, dr_part *part);

// output.c: a dense matrix without groups can have its errors measured as it is written.
static inline bool dr_measures(const dr_problem *problem, const dr_request *request) {
  return request->measures && !dr_is_sparse(problem) && !dr_has_groups(problem);
}

void dr_write_output(const dr_draw *draw, const dr_request *request, char *data);

#endif
