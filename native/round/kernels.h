// The vector kernels of rounding. Every instruction set gives the same bits.
// They work on runs of doubles that are padded with zeros to a multiple of DR_LANES.
#ifndef DR_ROUND_KERNELS_H
#define DR_ROUND_KERNELS_H

#include "round/rules.h"
#include "runtime/dispatch.h"

enum {
  DR_LANES = 16,      // a constant rather than the register width, so that results agree
  DR_PATCH_LINES = 8, // lines read at once: a cache line of doubles, if they lie across memory
  DR_RUN = 512,       // the longest run in the passes that survey, write and compare
  DR_SLAB_ROWS = 64,  // rows whose decisions share a word
  DR_MAX_TILE_COLS = 4096,
  DR_MAX_TYPES = DR_SLAB_ROWS * DR_SLAB_ROWS / 4,
  DR_BAND_DEPTH = 7,
  DR_GENERATORS = 8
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

// Doubles that a patch needs. The extra cache line keeps its lines out of each other's cache sets.
#define DR_PATCH_ROOM(count) (DR_PATCH_LINES * ((count) + DR_LANES + 8))

typedef struct {
  uint64_t *sum;
  double *distance, *noise;
} dr_tallies;

typedef struct {
  double least, most;
  int64_t floating;
} dr_extremes;

// How far a wedge can fall and rise: see chains.inc.
typedef struct {
  double down, up;
} dr_wedge;

// Up to DR_SLAB_ROWS rows of one tile, and the room to round them. Arrays hold `cols` items,
// padded.
typedef struct {
  const dr_array *matrix;
  const dr_scale *scale;
  const uint8_t *row_flags, *col_flags; // of the matrix's own lines
  double snap_within;                   // negative if nothing is snapped
  int64_t first_row, first_col;
  int rows, cols;
  int band_rows;
  bool closes_columns; // its tile has every row, and it is the last: it adds the columns' slack
  uint64_t key;

  uint64_t *ups;  // out: for each column, the rows that go up
  dr_edge *edges; // out: what still floats; rows count from the slab, and `entry` is 0 or a code
  int64_t edge_count;
  int64_t earlier_edges; // of its tile, which end where its own begin
  dr_wide miss;          // out: of the columns that it closed

  double *patch_room;
  double *heads[DR_BAND_DEPTH];
  int64_t *head_rows[DR_BAND_DEPTH];
  double *positions;
  int64_t *types;
  dr_wedge *wedges;
} dr_slab;

typedef struct {
  // Convert a window to doubles, in `room` unless the array can be read where it is.
  dr_patch (*fetch)(const dr_array *array, dr_window window, double *room);
  // Fractional parts, from 0 to 1 inclusive.
  void (*fractions)(const double *run, int count, const dr_scale *scale, double *fractions);
  // Add each entry to its position's tally, and return the tally of them all. The next run is
  // expected `pitch` entries further on.
  dr_tally (*tally)(const double *run, int64_t pitch, int count, const dr_scale *scale,
                    double tolerance, dr_tallies positions, dr_extremes *extremes);
  // Store each entry's floor, or its ceiling where bit `shift` of its word is set. Returns false,
  // and stores nothing, if a number of steps is outside the request's range.
  bool (*finish)(const double *run, int count, const dr_scale *scale, const uint64_t *words,
                 int shift, const dr_request *request, char *out, int64_t stride);
  // Give each entry a word of its own, from words that hold `width` bits for each. It may fill
  // `out` up to a multiple of 64.
  void (*spread)(const uint64_t *words, int width, int count, uint64_t *out);
  // Set each word to 1 where the nearest multiple, or the even one of two, is the ceiling.
  void (*nearest)(const double *run, int count, const dr_scale *scale, uint64_t *words);
  // Errors in steps. `faults` gets 0 for a valid entry, else its size; returns whether any is not
  // 0.
  bool (*compare)(const double *run, const double *rounded, int count, const dr_scale scales[2],
                  double *errors, double *faults);
  // Add each error to its position's, and return their sum.
  double (*add_errors)(const double *errors, int count, double *positions);
  void (*butterflies)(dr_slab *slab);
} dr_round_kernels;

DR_DECLARE_PER_ISA(dr_round_kernels, dr_round_kernels);

#endif
