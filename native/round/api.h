// Dependent rounding: survey a matrix once, then draw roundings of it or compare one with it.
#ifndef DR_ROUND_API_H
#define DR_ROUND_API_H

#include "dr.h"
#include <stdbool.h>
#include <stdint.h>

typedef enum {
  DR_ENTRY_F64,
  DR_ENTRY_F32,
  DR_ENTRY_F16, // read only
  DR_ENTRY_I8,
  DR_ENTRY_I16,
  DR_ENTRY_I32,
  DR_ENTRY_I64, // read as the nearest double, like U64
  DR_ENTRY_U8,
  DR_ENTRY_U16,
  DR_ENTRY_U32,
  DR_ENTRY_U64
} dr_entry_type;

typedef struct {
  char *data;
  dr_entry_type type;
  bool swapped; // in the other byte order; read only
  int64_t rows, cols;
  int64_t row_stride, col_stride; // in bytes
} dr_array;

// The step and its reciprocal, each the sum of a double and a much smaller one.
typedef struct {
  double size, size_tail;
  double inverse, inverse_tail;
  uint64_t whole; // the step if it is a whole number, else 0
} dr_step;

typedef enum { DR_SPARSE_AUTOMATIC, DR_SPARSE_BLOCKS, DR_SPARSE_BITS } dr_sparse_method;

// A sparse matrix goes by blocks if its rows are few, or if they are at most DR_MAX_BLOCK_ROWS and
// have DR_MIN_EDGES_PER_ROW floating entries on average.
enum { DR_FEW_ROWS = 256, DR_MAX_BLOCK_ROWS = 65536, DR_MIN_EDGES_PER_ROW = 48 };
// A block has this many floating entries for each row, or DR_MIN_BLOCK_EDGES if that is more.
enum { DR_BLOCK_EDGES_PER_ROW = 64, DR_MIN_BLOCK_EDGES = 65536 };

// How the work is cut up. A zero is replaced by a choice that depends on the input alone; tests
// set other values to reach every path with a small matrix.
typedef struct {
  int tile_rows, tile_cols; // multiples of 64
  int band_rows;            // a power of two, at most 64
  int fan_in;               // at most 64
  int64_t block_entries;
  dr_sparse_method sparse_method;
  int fewest_bits; // that rounding bit by bit leaves to its random pairs
  bool shuffles;   // each line's entries, before they are brought onto the grid of those bits
} dr_plan;

// Nested sums to keep. One family is: a row's part in a group of columns, the row, a group of rows,
// the total. The other is its transpose. Each numbers its sums level by level, smallest first.
typedef struct {
  int depth;                      // levels below the total, or 0 without groups
  int line_levels[2];             // where the rows are, and the columns
  const int64_t *level_starts[2]; // depth + 2 of them
  const int32_t *parents[2];
  // A dense matrix has each smallest group's lines together. With R rows, the part of row r in the
  // q-th of the groups of columns is sum qR + r, and likewise for columns. Where the blocks are
  // tiny, it comes as a list of all its entries, row by row.
  const int64_t *block_starts[2];
  int64_t block_counts[2];
} dr_groups;

// The arrays that an input points to must outlive its problem.
typedef struct {
  dr_array values; // the matrix, or one row of stored entries if `entry_rows` is set
  const int32_t *entry_rows, *entry_cols;
  int64_t rows, cols; // with groups, these and the entries' lines are the families' smallest sums
  dr_step step;
  double tolerance;
  dr_plan plan;
  dr_groups groups;
} dr_input;

typedef struct dr_problem dr_problem;

// What the rules on noise and mass say about one sum.
enum {
  DR_SUM_NOT_ABOVE = 1, // within the tolerance of a whole number, and not above it
  DR_SUM_NOT_BELOW = 2,
  DR_SUM_PINNED = 4,
  DR_SUM_SNAPS = 8 // its nearly whole entries are few enough to be noise
};

typedef struct {
  bool finite;        // if not, nothing else here holds, and the problem can only be released
  double least, most; // of the entries and 0
  int64_t floating;   // entries that are not whole
  bool pins_hold, snaps;
  bool needs_snapping;                  // a second census must tell whether noise can be snapped
  const uint8_t *row_flags, *col_flags; // with groups, for the whole of each family
  uint8_t total_flags;
  double seconds;
} dr_survey;

// On success the caller owns `*problem`.
dr_status dr_problem_survey(dr_job *job, const dr_input *input, dr_problem **problem,
                            dr_survey *survey);
void dr_problem_release(dr_problem *problem);

// What a set of entries adds up to. Only small distances matter, so the order of adding does not.
typedef struct {
  uint64_t sum;    // of their fractional parts, in units of 2^-52, modulo 2^52
  double distance; // of each from a whole number
  double noise;    // the same, over those within the tolerance
} dr_tally;

// What one pass over a matrix finds. The passes over its parts add up to it.
typedef struct {
  bool snapping; // it takes the entries with noise snapped, and leaves the flags as they are
  dr_tally *rows, *cols;
  double least, most;
  int64_t floating;
  int64_t miss; // of the columns that are closed, up to one step
} dr_census;

// The steps of a survey, for a matrix that is not in memory (see stream/api.h).
bool dr_is_transposed(int64_t rows, int64_t cols, bool sparse);
// Of the input's values, only the type and the shape count. End with dr_problem_release.
dr_status dr_problem_open(dr_job *job, const dr_input *input, bool sparse, dr_problem **problem);
// Flag columns from their complete tallies, unless it is snapping, and add to the census's miss.
void dr_census_close(const dr_problem *problem, dr_census *census, const dr_tally *cols,
                     uint8_t *flags, int64_t count);
// Given every row's tallies. If `survey->needs_snapping`, take that census and conclude again.
dr_status dr_problem_conclude(dr_problem *problem, const dr_census *census, dr_survey *survey);

typedef enum {
  DR_METHOD_DEPENDENT,
  DR_METHOD_CLOSEST, // for stored entries only
  DR_METHOD_STOCHASTIC,
  DR_METHOD_NEAREST,
  DR_METHOD_GIVEN // the caller has made the decisions, and only the output is written
} dr_method;

typedef struct {
  dr_method method;
  uint64_t seed, stream;
  uint64_t first_draw;
  int64_t draws;
  const uint8_t *given; // for DR_METHOD_GIVEN: 1 for each stored entry that goes up
  dr_array output;      // of the first draw, in the shape of the input's values
  int64_t draw_stride;  // in bytes
  double least, most;   // the numbers of steps that the output's type can hold, or both infinite
  bool measures;        // the errors of a dense matrix without groups, as it is written
  double *row_errors, *col_errors; // of a panel that is measured: filled, unless NULL
} dr_request;

typedef enum {
  DR_STAGE_BUTTERFLIES,
  DR_STAGE_CYCLES,
  DR_STAGE_FOREST,
  DR_STAGE_ABSORB,
  DR_STAGE_BITS,
  DR_STAGE_FLOW,
  DR_STAGE_OUTPUT,
  DR_STAGE_COUNT
} dr_stage;

// The largest error of a row, of a column and of the total in any draw, in steps.
typedef struct {
  double row, col, total;
} dr_errors;

typedef struct {
  double seconds[DR_STAGE_COUNT];   // 0 for a stage that did not run
  int64_t floating[DR_STAGE_COUNT]; // edges left after it, over all draws
  double miss;                      // how far the sums started from their allowed ranges, in all
  bool overflowed;                  // a result was outside least..most, and is not in the output
  bool measured;
  dr_errors worst;
} dr_outcome;

dr_status dr_problem_round(dr_job *job, dr_problem *problem, const dr_request *request,
                           dr_outcome *outcome);

// Survey and round a matrix of floats in C order, to int32 for a whole step and else to doubles.
// Returns false if it is not finite, or the result might not fit. It cannot be cancelled.
bool dr_round_small(dr_isa isa, int threads, char *values, bool is_double, int64_t rows,
                    int64_t cols, const dr_step *step, double tolerance, uint64_t seed,
                    char *rounded);

// An edge of the bipartite graph of rows and columns. Its value is a fractional part, in units of
// 2^-52. Slack edges make every vertex's sum whole.
typedef struct {
  int32_t row, col;
  int64_t value;
  int64_t entry; // the index of its decision bit, or for a slack edge one of the codes below
} dr_edge;

// Where a slack edge should end. One that is not free is pulled: its sum is outside its range.
enum { DR_SLACK_DOWN = -3, DR_SLACK_FREE = -2, DR_SLACK_UP = -1 };

// A node of the merge tree that is done, and waits for its siblings.
typedef struct {
  int64_t node;
  int64_t home; // the first leaf below its parent
  dr_edge *edges;
  int64_t count;
  int32_t rows, cols;
  bool closed;
} dr_forest;

// The graph of a sparse problem, slack included. Stored entry i has decision bit 8i.
dr_status dr_problem_edges(dr_job *job, dr_problem *problem, const dr_edge **edges, int64_t *count);

enum { DR_WORST_KEPT = 10 };

typedef struct {
  int64_t row, col; // in the input's values
  double error;
} dr_bad_entry;

// Errors are rounded minus original, in steps.
typedef struct {
  double *row_errors, *col_errors; // filled, unless NULL
  double max_row_error, max_col_error, total_error;
  int64_t bad_entries; // at neither their floor nor their ceiling
  dr_bad_entry worst[DR_WORST_KEPT];
} dr_comparison;

// A dense problem must have no groups.
dr_status dr_problem_compare(dr_job *job, const dr_problem *problem, const dr_array *rounded,
                             dr_comparison *comparison);

// Whether stored entries are sorted by their major line and then their minor one.
bool dr_are_in_order(const int32_t *major, const int32_t *minor, int64_t count, bool strictly);

// An array with an item for each stored entry, and where those of the result go.
typedef struct {
  const char *from;
  char *to;
  int item_size; // 1, 2, 4 or 8
} dr_compression;

// Copy the items of each array that are `kept`, out of `count`.
dr_status dr_compress(dr_job *job, const bool *kept, int64_t count, const dr_compression *arrays,
                      int array_count);
// Replace each of these rising places by the number of items kept before it.
void dr_count_kept(const bool *kept, int64_t *places, int64_t count);

// Find each of `some` among `all`, which are rows and columns of stored entries. Returns false
// unless they are all there, in the same order.
bool dr_find_entries(const int32_t *all_rows, const int32_t *all_cols, int64_t all,
                     const int32_t *rows, const int32_t *cols, int64_t some, int64_t *places);

// Raise the three errors in `worst` to the largest magnitudes in any of a request's draws.
dr_status dr_problem_measure(dr_job *job, const dr_problem *problem, const dr_request *request,
                             dr_comparison *worst);

#endif
