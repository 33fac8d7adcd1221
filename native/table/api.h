// Delimited text: split it into cells, number its labels, and write it back with new values.
// Text is handled as bytes, so every encoding that extends ASCII passes through unchanged.
#ifndef DR_TABLE_API_H
#define DR_TABLE_API_H

#include "dr.h"

typedef enum {
  DR_CELL_EMPTY,
  DR_CELL_MISSING, // a mark for "no value", such as - or NA
  DR_CELL_TEXT,
  DR_CELL_FOREIGN,   // a number only with the other decimal mark
  DR_CELL_NONFINITE, // this kind and those below are numbers
  DR_CELL_INTEGER,   // digits alone, perhaps signed
  DR_CELL_CODE,      // digits with a leading zero
  DR_CELL_PLAIN,     // any other number that both decimal marks read alike: 1e5, 1 234
  DR_CELL_MARKED,    // a number only with this decimal mark: 1.5, 1,234,567
  DR_CELL_TWOFOLD,   // another number with the other decimal mark: 1.234, 1,234
  DR_CELL_KINDS
} dr_cell_kind;

typedef struct {
  const char *text;
  int64_t size;
  char delimiter; // a space stands for any run of blanks
  char decimal;
  int64_t lines;
  int64_t width;
  int cells_span_lines; // whether a quoted cell holds a line end
  int64_t *line_starts; // lines + 1
  int32_t *cell_counts; // lines
  uint32_t *cell_ends;  // lines × width, from the start of the line
} dr_table;

// Set `lines`, `width` and `cells_span_lines`. Returns -1, or the offset of a quote that is never
// properly closed or of a line too long to index.
int64_t dr_table_measure(dr_table *table);

// Fill the table's arrays, and each cell's kind and value (0 unless it is a number).
void dr_table_scan(const dr_table *table, uint8_t *kinds, double *values);

// Add the cells of the given lines to `counts`, width × DR_CELL_KINDS.
void dr_table_count_kinds(const dr_table *table, const uint8_t *kinds, const int64_t *lines,
                          int64_t count, int64_t *counts);

// For every line, set bit k of `found` if one of the given columns holds a cell of kind k.
void dr_table_find_kinds(const dr_table *table, const uint8_t *kinds, const int64_t *columns,
                         int64_t count, uint16_t *found);

// Number the distinct texts of one column in order of appearance, over the given lines. `firsts`
// gets the line on which each first appears. Returns their count, or -1 if memory runs out.
int64_t dr_table_encode(const dr_table *table, int64_t column, const int64_t *lines, int64_t count,
                        int64_t *codes, int64_t *firsts);

// The most bytes that a number takes, with its quotes and a delimiter.
enum { DR_TABLE_NUMBER_BYTES = 36 };

// Copy the given lines to `out`, and return the number of bytes. `values` has a row for each line
// and `slots[column]` says where in it a column's new value is; a cell whose slot is negative or
// whose value is NaN is copied. Only columns with `kept` set are written. Numbers get `decimals`
// places, or all that they need where those are too few. With another delimiter than the table's,
// a copied cell may grow to twice its size and two quotes.
int64_t dr_table_rewrite(const dr_table *table, const int64_t *lines, int64_t count,
                         const uint8_t *kept, const int64_t *slots, const double *values,
                         int64_t value_width, char delimiter, int decimals, char *out);

// Ready-made cells that open each line of a fresh table: line i gets text number codes[i], or that
// number itself if `text` is NULL.
typedef struct {
  const char *text;
  const int64_t *offsets;
  const int64_t *codes;
} dr_table_labels;

// Write `count` fresh lines of labels and numbers to `out`, and return the number of bytes.
int64_t dr_table_format(const dr_table_labels *labels, int label_width, const double *values,
                        int64_t count, int64_t value_width, char delimiter, int decimals,
                        char *out);

#endif
