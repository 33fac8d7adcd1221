// Split text into lines and cells, as RFC 4180 does, but with any line end and delimiter.
#include <string.h>

#include "table/cell.h"
#include "text/number.h"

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

// The number of cells in a line that has no quote and no other line end in it, or else 0.
static int64_t count_plain_cells(dr_span line, char delimiter) {
  if (line.begin < line.end && line.end[-1] == '\r')
    line.end--;
  if (delimiter == ' ' || line.end - line.begin >= INT32_MAX)
    return 0;
  int32_t cells = 1;
  uint8_t special = 0;
  for (const char *at = line.begin; at < line.end; at++) {
    cells += *at == delimiter;
    special |= (*at == '"') | (*at == '\r');
  }
  return special ? 0 : cells;
}

// Move `at` to the end of its line and return the number of cells, or stop at a fault and return 0.
static int64_t count_cells(const splitter *split, const char **at) {
  const char *start = *at;
  for (int64_t cells = 1;; cells++) {
    const char *end = cell_end(split, *at);
    if (!end || end - start >= INT32_MAX)
      return 0;
    *at = end;
    if (ends_line(split, end))
      return cells;
    ++*at;
  }
}

int64_t dr_table_measure(dr_table *table) {
  splitter split = make_splitter(table);
  const char *newline = NULL;
  table->lines = table->width = table->cells_span_lines = 0;
  for (const char *at = table->text; at < split.end; at = next_line(&split, at), table->lines++) {
    const char *start = at;
    int64_t cells = 0;
    if (!newline || newline < at) {
      newline = memchr(at, '\n', (size_t)(split.end - at));
      newline = newline ? newline : split.end;
      cells = count_plain_cells((dr_span){at, newline}, table->delimiter);
    }
    if (cells)
      at = newline;
    else if ((cells = count_cells(&split, &at)))
      table->cells_span_lines |= at > newline || memchr(start, '\r', (size_t)(at - start));
    else
      return at - table->text;
    table->width = cells > table->width ? cells : table->width;
  }
  return -1;
}

// Read the commonest cells, such as 12 and -3.25, in one pass. Returns the end of the cell, or NULL
// if it is of another form.
static inline const char *read_plain(const splitter *split, const char *cell, char decimal,
                                     uint8_t *kind, double *value) {
  static const double POWERS[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                  1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
  const char *first = cell + (cell < split->end && *cell == '-'), *at = first;
  uint64_t digits = 0;
  for (; at < split->end && (uint8_t)(*at - '0') < 10; at++)
    digits = 10 * digits + (uint64_t)(*at - '0');
  int64_t whole = at - first, fraction = 0;
  if (!whole)
    return NULL;
  *kind = whole > 1 && *first == '0' ? DR_CELL_CODE : DR_CELL_INTEGER;
  if (at < split->end && *at == decimal && !split->stops[(uint8_t)decimal]) {
    for (at++; at < split->end && (uint8_t)(*at - '0') < 10; at++, fraction++)
      digits = 10 * digits + (uint64_t)(*at - '0');
    *kind = fraction == 3 && whole <= 3 && *first != '0' ? DR_CELL_TWOFOLD : DR_CELL_MARKED;
  }
  if (at < split->end && !split->stops[(uint8_t)*at])
    return NULL;
  if (whole + fraction > 15)
    return decimal == '.' && whole <= 15 ? dr_read_double(cell, at, value) : NULL;
  // Both numbers are exact, so their quotient is the nearest double.
  double size = fraction ? (double)(int64_t)digits / POWERS[fraction] : (double)(int64_t)digits;
  *value = first > cell ? -size : size;
  return at;
}

void dr_table_scan(const dr_table *table, uint8_t *kinds, double *values) {
  splitter split = make_splitter(table);
  const int64_t width = table->width;
  const char decimal = table->decimal, *at = table->text;
  for (int64_t line = 0; line < table->lines; line++) {
    const char *start = at, *end;
    int64_t first = line * width, cell = first;
    do {
      end = read_plain(&split, at, decimal, &kinds[cell], &values[cell]);
      if (!end) {
        end = cell_end(&split, at);
        values[cell] = 0;
        kinds[cell] = dr_cell_read(dr_cell_core((dr_span){at, end}), decimal, &values[cell]);
      }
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
