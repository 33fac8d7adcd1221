// One cell of a table: where its text lies, and what it holds.
#ifndef DR_TABLE_CELL_H
#define DR_TABLE_CELL_H

#include <stdbool.h>

#include "table/api.h"

typedef struct {
  const char *begin;
  const char *end;
} dr_span;

static inline bool dr_is_blank(char c) {
  return c == ' ' || c == '\t';
}

static inline dr_span dr_trim(dr_span span) {
  while (span.begin < span.end && dr_is_blank(*span.begin))
    span.begin++;
  while (span.begin < span.end && dr_is_blank(span.end[-1]))
    span.end--;
  return span;
}

// A cell without the blanks and quotes around it.
static inline dr_span dr_cell_core(dr_span cell) {
  cell = dr_trim(cell);
  if (cell.end - cell.begin >= 2 && *cell.begin == '"' && cell.end[-1] == '"')
    cell = dr_trim((dr_span){cell.begin + 1, cell.end - 1});
  return cell;
}

// A cell as written. Past the end of its line, a cell is empty.
static inline dr_span dr_cell_at(const dr_table *table, int64_t line, int64_t column) {
  const char *start = table->text + table->line_starts[line];
  const uint32_t *ends = table->cell_ends + line * table->width;
  if (column >= table->cell_counts[line])
    return (dr_span){start, start};
  return (dr_span){start + (column ? ends[column - 1] + 1 : 0), start + ends[column]};
}

// Tell what a cell's core holds. Sets `value` only for a number.
dr_cell_kind dr_cell_read(dr_span core, char decimal, double *value);

#endif
