// Delimited text: split it into cells, number its labels, and write it back with new values.
// Text is handled as bytes, so every encoding that extends ASCII passes through unchanged.
#ifndef DR_CELLS_API_H
#define DR_CELLS_API_H

#include "dr.h"

// As Kind in drcli/table/base.py.
typedef enum {
  DR_KIND_BLANK,
  DR_KIND_MARK,
  DR_KIND_TEXT,
  DR_KIND_NONFINITE, // this kind and those after it are numbers
  DR_KIND_INTEGER,
  DR_KIND_CODE,
  DR_KIND_LONG,
  DR_KIND_DECIMAL,
  DR_KINDS
} dr_kind;

// What the cells show of the way that numbers are written.
typedef struct {
  int64_t own_mark;   // cells that are numbers only with this decimal mark: 1.5, 1,234,567
  int64_t other_mark; // only with the other
  int64_t decorated;  // numbers with a unit, a plus, a typographic minus or thousands separators
  int64_t twofold;    // the offset of the first like 1.234, which both marks read; or INT64_MAX
} dr_cells_evidence;

// Whole lines, which one thread reads.
typedef struct {
  int64_t begin, end;
  int64_t first_line, lines, width;
  int64_t fault;
  int cells_span_lines;
  dr_cells_evidence evidence;
} dr_cells_chunk;

typedef struct {
  const char *text;
  int64_t size;
  char delimiter; // a space stands for any run of blanks
  char decimal;
  int64_t chunk_count; // at least 1; the result does not depend on it
  dr_cells_chunk *chunks;

  // Set by dr_cells_measure.
  int64_t lines, width;
  int cells_span_lines; // whether a quoted cell holds a line end
  int64_t fault;        // -1, or the offset of an unclosed quote or of a line too long to index

  // Filled by dr_cells_scan. A cell is at line × line_stride + column × column_stride.
  int64_t line_stride, column_stride;
  int64_t *line_starts; // lines + 1
  int32_t *cell_counts; // lines
  uint8_t *kinds;
  double *values; // NaN where a cell is no number; cell.h says what such a NaN carries
  dr_cells_evidence evidence;
} dr_cells;

dr_status dr_cells_measure(dr_job *job, dr_cells *cells);
dr_status dr_cells_scan(dr_job *job, dr_cells *cells);

// Some lines: those listed, or without a list those from `first` on.
typedef struct {
  const int64_t *list;
  int64_t first, count;
} dr_cells_lines;

// Add the lines' cells to `counts`, width × DR_KINDS.
dr_status dr_cells_count_kinds(dr_job *job, const dr_cells *cells, const dr_cells_lines *lines,
                               int64_t *counts);

// Number the distinct texts of each column in order of appearance. For each column, `codes` gets
// one for each of the lines, and `firsts` has as much room, for where each text first appears.
dr_status dr_cells_encode(dr_job *job, const dr_cells *cells, const dr_cells_lines *lines,
                          const int64_t *columns, int64_t column_count, int32_t *codes,
                          int32_t *firsts, int64_t *distinct);

// Copy cells to `out` unless that is NULL, one for each pair of a line and a column, and say where
// each ends. A `core` is a cell without the blanks and quotes around it.
void dr_cells_copy(const dr_cells *cells, const int64_t *lines, const int64_t *columns,
                   int64_t count, int core, char *out, int64_t *ends);

// The decimals that each number is printed with, lines × columns.
void dr_cells_decimals(const dr_cells *cells, const dr_cells_lines *lines, const int64_t *columns,
                       int64_t column_count, uint8_t *decimals);

// The most bytes that a number takes, with its quotes and a delimiter but without its unit.
enum { DR_CELLS_NUMBER_BYTES = 36 };

// New columns. Line i gets row i of `values` or `integers`, or else text number codes[i].
typedef struct {
  int64_t width;
  const double *values; // NaN is a blank
  const int64_t *integers;
  int is_unsigned;
  int decimals; // at most 22; a number that needs more gets them
  const int32_t *codes;
  const char *text; // ready to write
  const int64_t *offsets;
} dr_cells_field;

// Lines to write: the first `leading` fields, the cells of a line that was read, the other fields.
typedef struct {
  int64_t count;
  char delimiter, decimal;
  const dr_cells_field *fields;
  int64_t field_count, leading;

  const dr_cells *cells; // NULL for fresh lines
  const int64_t *lines;
  const uint8_t *kept;     // for each column, whether it is written
  const int64_t *slots;    // for each column, its place in a row of `values`, or -1
  const uint8_t *decimals; // for each slot
  const double *values;    // count × value_width. NaN blanks a cell, and infinity leaves it
  int64_t value_width;
  int copies_gaps; // copy the lines between one that is listed and the next; one more is listed
} dr_cells_output;

// Returns the number of bytes.
int64_t dr_cells_write(const dr_cells_output *output, char *out);

#endif
