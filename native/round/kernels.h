// The vector kernels of rounding. Every instruction set gives the same bits.
// They read runs of doubles, and what they fill needs room up to a multiple of DR_LANES.
#ifndef DR_ROUND_KERNELS_H
#define DR_ROUND_KERNELS_H

#include "round/rules.h"
#include "runtime/dispatch.h"
#include <stdlib.h>
#include <string.h>

enum {
  DR_LANES = 16,      // a constant rather than the register width, so that results agree
  DR_PATCH_LINES = 8, // lines read at once: a cache line of doubles, if they lie across memory
  DR_RUN = 512,       // the longest run in the passes that survey, write and compare
  DR_SLAB_ROWS = 64,  // rows whose decisions lie together: see dr_decision_bit
  DR_MAX_TILE_COLS = 4096,
  DR_MAX_BAND_ROWS = 64
};

static inline int64_t dr_round_up(int64_t count, int64_t multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

static inline int64_t dr_min(int64_t a, int64_t b) {
  return a < b ? a : b;
}

static inline int64_t dr_max(int64_t a, int64_t b) {
  return a > b ? a : b;
}

// Eight bytes that are each 0 or 1, as bits.
static inline uint8_t dr_pack_bytes(const uint8_t *bytes) {
  uint64_t word;
  memcpy(&word, bytes, sizeof word);
  return (uint8_t)(word * 0x0102040810204080 >> 56);
}

// A step, and the precision of the entries that it measures.
typedef struct {
  dr_step step;
  double relative_error; // an entry this near a multiple, over the power of two below it, is whole
  double least_normal;
  double farthest; // from its multiple that a whole entry may be, whatever its precision
} dr_scale;

// A rectangle of an array: at most DR_PATCH_LINES lines of `count` entries.
typedef struct {
  int64_t line, position;
  int lines, count;
} dr_window;

typedef struct {
  const double *first;
  int64_t pitch;
} dr_patch;

// The extra cache line keeps a patch's lines out of each other's cache sets.
static inline int64_t dr_patch_pitch(int count) {
  return dr_round_up(count, DR_LANES) + 8;
}

// Doubles that a patch needs.
#define DR_PATCH_ROOM(count) (DR_PATCH_LINES * ((count) + DR_LANES + 8))

// The fields of dr_tally, each as an array.
typedef struct {
  uint64_t *sum;
  double *distance, *noise;
} dr_tallies;

typedef struct {
  double least, most;
  int64_t floating;
} dr_extremes;

// Each entry's error is added to its position's.
typedef struct {
  double *positions;
  int64_t next_run, next_out; // in bytes from these, to prefetch: measuring goes across memory
  double sum;                 // out
} dr_run_errors;

// The decisions of a dense matrix go slab by slab. A slab goes by blocks of 64 columns, and a block
// has one word for each of the slab's rows.
typedef struct {
  int64_t block_words, slab_words;
} dr_decision_layout;

static inline int64_t dr_decision_bit(dr_decision_layout layout, int64_t row, int64_t col) {
  uint64_t down = (uint64_t)row, across = (uint64_t)col;
  uint64_t word = down / DR_SLAB_ROWS * (uint64_t)layout.slab_words +
                  across / 64 * (uint64_t)layout.block_words + down % DR_SLAB_ROWS;
  return (int64_t)(word * 64 + across % 64);
}

// A rectangle of a matrix to round with butterflies. It starts at multiples of 64.
typedef struct {
  const dr_array *matrix;
  const dr_scale *scale;
  const uint8_t *row_flags, *col_flags; // of the matrix's own lines
  double snap_within;                   // negative if nothing is snapped
  int64_t first_row, first_col;
  int rows, cols;
  int band_rows, thinned_band_rows; // the second is no higher, and serves if the tile is thinned
  bool closes_columns;              // it has every row, so it adds a row of the columns' slack
  uint64_t key;
  dr_decision_layout layout;
  uint64_t *ups;  // of the whole matrix
  char *room;     // dr_round_kernels.tile_bytes of it
  dr_edge *edges; // out: what still floats, numbered within the tile
  int64_t edge_count;
  int64_t miss; // out: of the columns that it closed
} dr_tile;

// A band leaves a head in each column, and a wedge of each type from each of its merges.
static inline int64_t dr_most_edges(const dr_tile *tile) {
  int64_t height = tile->band_rows, bands = tile->rows / tile->thinned_band_rows + 2;
  return dr_min(bands * (tile->cols + height * height / 2 + 3 * height),
                (tile->rows + (int64_t)1) * tile->cols) +
         1;
}

typedef struct {
  // Convert a window to doubles, in `room` unless the array can be read where it is.
  dr_patch (*fetch)(const dr_array *array, dr_window window, double *room);
  // Fractional parts, from 0 to 1 inclusive.
  void (*fractions)(const double *run, int count, const dr_scale *scale, double *fractions);
  // Add each entry to its position's tally, and return the tally of them all. The next run is
  // expected `pitch` entries further on.
  dr_tally (*tally)(const double *run, int64_t pitch, int count, const dr_scale *scale,
                    double tolerance, dr_tallies positions, dr_extremes *extremes);
  // Store each entry's floor, or its ceiling where its bit in `ups` is set. Returns false, and
  // stores nothing, if a number of steps is outside the request's range. `errors` may be NULL.
  bool (*finish)(const double *run, int count, const dr_scale *scale, const uint8_t *ups,
                 const dr_request *request, char *out, int64_t stride, dr_run_errors *errors);
  // Pack one bit of each of up to 64 words into eight bytes.
  void (*pick_bits)(const uint64_t *words, int count, int bit, uint8_t *ups);
  // Set the bits of the entries whose nearest multiple, or the even one of two, is the ceiling.
  void (*nearest)(const double *run, int count, const dr_scale *scale, uint8_t *ups);
  // Errors in steps. `faults` gets 0 for a valid entry, and else the magnitude of its error.
  // Returns whether any entry is not valid.
  bool (*compare)(const double *run, const double *rounded, int count, const dr_scale scales[2],
                  double *errors, double *faults);
  // Add each error to its position's, and return their sum.
  double (*add_errors)(const double *errors, int count, double *positions);
  size_t (*tile_bytes)(const dr_tile *tile);
  void (*butterflies)(dr_tile *tile);
} dr_round_kernels;

DR_DECLARE_PER_ISA(dr_round_kernels, dr_round_kernels);

#endif
