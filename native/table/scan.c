// Split text into lines and cells, as RFC 4180 does, but with any line end and delimiter.
#include <string.h>

#include "table/cell.h"

typedef struct {
  const char *end;
  bool stops[256]; // the bytes that end a cell
  bool blanks_delimit;
} splitter;

static splitter make_splitter(const dr_table *table) {
  splitter split = {.end = table->text + table->size, .blanks_delimit = table->delimiter == ' '};
  split.stops['\n'] = split.stops['\r'] = split.stops[(uint8_t)table->delimiter] = true;
  split.stops['\t'] |= split.blanks_delimit;
  return split;
}

static inline const char *next_stop(const splitter *split, const char *at) {
  while (at < split->end && !split->stops[(uint8_t)*at])
    at++;
  return at;
}

// Text may follow the closing quote, except after a quote that spans lines: that is far more
// likely a stray one that has swallowed rows.
static const char *quoted_cell_end(const splitter *split, const char *quote) {
  const char *at = quote;
  do {
    at = memchr(at + 1, '"', (size_t)(split->end - at - 1));
    if (!at)
      return NULL;
    at++;
  } while (at < split->end && *at == '"');
  const char *end = next_stop(split, at);
  size_t length = (size_t)(at - quote);
  bool trailed = dr_trim((dr_span){at, end}).begin < end;
  return trailed && (memchr(quote, '\n', length) || memchr(quote, '\r', length)) ? NULL : end;
}

// Returns NULL if the cell opens a quote and does not close it.
static inline const char *cell_end(const splitter *split, const char *at) {
  while (at < split->end && (*at == ' ' || (*at == '\t' && split->blanks_delimit)))
    at++;
  return at < split->end && *at == '"' ? quoted_cell_end(split, at) : next_stop(split, at);
}

static inline bool ends_line(const splitter *split, const char *at) {
  return at == split->end || *at == '\n' || *at == '\r';
}

static inline const char *next_line(const splitter *split, const char *at) {
  if (at < split->end && *at == '\r')
    at++;
  return at < split->end && *at == '\n' ? at + 1 : at;
}

int64_t dr_table_measure(dr_table *table) {
  splitter split = make_splitter(table);
  int64_t lines = 0, width = 0;
  for (const char *at = table->text; at < split.end; lines++) {
    const char *start = at;
    for (int64_t cells = 1;; cells++) {
      const char *end = cell_end(&split, at);
      if (!end || end - start >= INT32_MAX)
        return at - table->text;
      if (ends_line(&split, end)) {
        width = cells > width ? cells : width;
        at = next_line(&split, end);
        break;
      }
      at = end + 1;
    }
  }
  table->lines = lines;
  table->width = width;
  return -1;
}

// Most cells of most tables are short whole numbers.
static inline dr_cell_kind read_cell(dr_span cell, char decimal, double *value) {
  int64_t length = cell.end - cell.begin, whole = 0;
  const char *at = cell.begin;
  if (length <= 15)
    for (; at < cell.end && (uint8_t)(*at - '0') < 10; at++)
      whole = 10 * whole + (*at - '0');
  *value = 0;
  if (at < cell.end || length == 0)
    return dr_cell_read(dr_cell_core(cell), decimal, value);
  *value = (double)whole;
  return length > 1 && *cell.begin == '0' ? DR_CELL_CODE : DR_CELL_INTEGER;
}

void dr_table_scan(const dr_table *table, uint8_t *kinds, double *values) {
  splitter split = make_splitter(table);
  const int64_t width = table->width;
  const char *at = table->text;
  for (int64_t line = 0; line < table->lines; line++) {
    const char *start = at, *end;
    int64_t first = line * width, cell = first;
    do {
      end = cell_end(&split, at);
      kinds[cell] = (uint8_t)read_cell((dr_span){at, end}, table->decimal, &values[cell]);
      table->cell_ends[cell++] = (uint32_t)(end - start);
      at = ends_line(&split, end) ? next_line(&split, end) : end + 1;
    } while (!ends_line(&split, end));
    table->line_starts[line] = start - table->text;
    table->cell_counts[line] = (int32_t)(cell - first);
    for (; cell < first + width; cell++) {
      kinds[cell] = DR_CELL_EMPTY;
      values[cell] = 0;
      table->cell_ends[cell] = (uint32_t)(end - start);
    }
  }
  table->line_starts[table->lines] = table->size;
}

void dr_table_count_kinds(const dr_table *table, const uint8_t *kinds, const int64_t *lines,
                          int64_t count, int64_t *counts) {
  const int64_t width = table->width;
  for (int64_t i = 0; i < count; i++) {
    const uint8_t *line = kinds + lines[i] * width;
    for (int64_t column = 0; column < width; column++)
      counts[column * DR_CELL_KINDS + line[column]]++;
  }
}

void dr_table_find_kinds(const dr_table *table, const uint8_t *kinds, const int64_t *columns,
                         int64_t count, uint16_t *found) {
  for (int64_t line = 0; line < table->lines; line++, kinds += table->width) {
    unsigned bits = 0;
    for (int64_t i = 0; i < count; i++)
      bits |= 1u << kinds[columns[i]];
    found[line] = (uint16_t)bits;
  }
}
