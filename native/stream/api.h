// Round a matrix that is shown a panel at a time, with the result that it has in memory.
//
// The caller transposes the matrix as dr_is_transposed says, and makes three passes over it: a
// census, the merge tree, and the output. Calls on different panels may run at once, on different
// threads.
#ifndef DR_STREAM_API_H
#define DR_STREAM_API_H

#include "round/api.h"

// Whole tiles of a dense matrix, or whole columns of a sparse one in order.
typedef struct {
  dr_array values;
  const int32_t *entry_rows, *entry_cols; // columns count from the panel's first
  int64_t first_row, first_col, cols;
  uint8_t *col_flags; // of its own columns, once the census has found them
  uint8_t *ups;       // its decisions: dr_panel_up_bytes of them, or one for each floating entry
} dr_panel;

// What dr_problem_plan will choose for a dense matrix, before any memory is taken for it.
dr_plan dr_dense_plan(const dr_plan *wanted, int64_t rows, int64_t cols);
// For a sparse problem, this must wait for the census.
dr_plan dr_problem_plan(dr_problem *problem);
int64_t dr_panel_up_bytes(const dr_problem *problem, int64_t rows, int64_t cols);

// Add to `census`, whose tallies are those of the panel's own rows and columns.
dr_status dr_panel_census(dr_job *job, const dr_problem *problem, const dr_panel *panel,
                          dr_census *census);

// Set a byte for each stored entry that is not whole, once noise is snapped.
dr_status dr_panel_floating(dr_job *job, const dr_problem *problem, const dr_panel *panel,
                            uint8_t *floats);

// One draw's merge tree. A sparse matrix has one tier, and a block for each strip.
typedef struct dr_tree dr_tree;

dr_status dr_tree_open(const dr_problem *problem, const dr_request *request, int64_t strips,
                       int64_t tiers, dr_tree **tree);
void dr_tree_release(dr_tree *tree);
int dr_tree_height(const dr_tree *tree);

typedef struct {
  // A sparse panel holds the floating entries of one block, or of all if the plan has no blocks.
  int64_t block;
  int64_t first_bit; // the number by which the caller knows the panel's first decision
  dr_outcome outcome;
  int64_t *risen; // out, for dr_growth_release: entries of any panel that went up above the leaves
  int64_t risen_count;
} dr_growth;

// Reduce the panel's leaves, and whatever nodes they complete.
dr_status dr_tree_grow(dr_job *job, dr_tree *tree, const dr_panel *panel, dr_growth *growth);
// Add a copy of another tree's forest. If it is not closed, the panel has its strip's flags.
dr_status dr_tree_graft(dr_job *job, dr_tree *tree, const dr_panel *panel, const dr_forest *forest,
                        dr_growth *growth);
void dr_growth_release(dr_growth *growth);
// Valid until the tree next changes.
const dr_forest *dr_tree_waiting(const dr_tree *tree, int64_t *count);
// Free the waiting forests whose home is before this leaf.
void dr_tree_prune(dr_tree *tree, int64_t first_leaf);

// The request is for one draw, and its output has the panel's shape.
dr_status dr_panel_write(dr_job *job, const dr_problem *problem, const dr_panel *panel,
                         const dr_request *request, dr_outcome *outcome);
dr_status dr_panel_compare(dr_job *job, const dr_problem *problem, const dr_panel *panel,
                           const dr_array *rounded, dr_comparison *comparison);

// Read or write `count` runs of `bytes`, which lie end to end in `data`, and in the file at the
// given offsets. Returns 0, an errno, or -1 if the file ends too soon.
int dr_file_transfer(int descriptor, bool writes, char *data, int64_t bytes, const int64_t *offsets,
                     int64_t count);
// Have the system start to read such runs.
void dr_file_expect(int descriptor, int64_t bytes, const int64_t *offsets, int64_t count);
// Have it set blocks aside, if it can, so that writing need not find them one by one.
void dr_file_reserve(int descriptor, int64_t offset, int64_t bytes);

// Map a stretch that starts with a page, for reading. Returns NULL if that cannot be done. Should
// the file later fail to give a page, the stretch reads as zeros, and `*failed` is set.
char *dr_file_map(int descriptor, int64_t offset, int64_t bytes, int *failed);
void dr_file_unmap(char *start);

#endif
