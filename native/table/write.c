// Write numbers into the lines of a table that was read, or into fresh lines.
#include <math.h>
#include <string.h>

#include "table/cell.h"
#include "text/number.h"

_Static_assert(DR_TABLE_NUMBER_BYTES >= DR_NUMBER_BYTES + 3, "a number, its quotes, a delimiter");

static char *put_span(char *out, const char *begin, const char *end) {
  memcpy(out, begin, (size_t)(end - begin));
  return out + (end - begin);
}

static char *put_shortest(char *out, double value, char decimal) {
  char *end = dr_write_double(out, value);
  char *point = memchr(out, '.', (size_t)(end - out));
  if (point)
    *point = decimal;
  return end;
}

typedef struct {
  int decimals; // at most 22, so that the scale is exact
  double scale;
  char decimal;
} number_style;

static number_style make_style(int decimals, char decimal) {
  number_style style = {decimals, 1, decimal};
  while (decimals--)
    style.scale *= 10;
  return style;
}

static inline char *put_number(char *out, double value, const number_style *style) {
  double scaled = fabs(value) * style->scale;
  int64_t units = scaled < 0x1p52 ? (int64_t)(scaled + 0.5) : 0;
  if ((double)units / style->scale != fabs(value))
    return put_shortest(out, value, style->decimal);
  char reversed[DR_TABLE_NUMBER_BYTES];
  int count = 0;
  for (; units || count <= style->decimals; units /= 10)
    reversed[count++] = (char)('0' + units % 10);
  if (value < 0)
    *out++ = '-';
  while (count) {
    if (count == style->decimals)
      *out++ = style->decimal;
    *out++ = reversed[--count];
  }
  return out;
}

// Replace a cell's core, and keep the blanks and quotes around it.
static char *put_cell(char *out, dr_span cell, double value, const number_style *style,
                      char delimiter) {
  dr_span core = dr_cell_core(cell);
  bool quote = delimiter == style->decimal && (style->decimals || value != rint(value)) &&
               !memchr(cell.begin, '"', (size_t)(core.begin - cell.begin));
  if (cell.begin < core.begin)
    out = put_span(out, cell.begin, core.begin);
  if (quote)
    *out++ = '"';
  out = put_number(out, value, style);
  if (quote)
    *out++ = '"';
  return core.end < cell.end ? put_span(out, core.end, cell.end) : out;
}

// Copy a cell, and quote it if it is bare and holds the delimiter.
static char *put_quoted(char *out, dr_span cell, char delimiter) {
  if (!memchr(cell.begin, delimiter, (size_t)(cell.end - cell.begin)) || *cell.begin == '"')
    return put_span(out, cell.begin, cell.end);
  *out++ = '"';
  for (const char *at = cell.begin; at < cell.end; at++) {
    if (*at == '"')
      *out++ = '"';
    *out++ = *at;
  }
  *out++ = '"';
  return out;
}

int64_t dr_table_rewrite(const dr_table *table, const int64_t *lines, int64_t count,
                         const uint8_t *kept, const int64_t *slots, const double *values,
                         int64_t value_width, char delimiter, int decimals, char *out) {
  const number_style style = make_style(decimals, table->decimal);
  const bool converting = delimiter != table->delimiter;
  char *at = out;
  for (int64_t i = 0; i < count; i++, values += value_width) {
    const int64_t line = lines[i], cells = table->cell_counts[line];
    dr_span cell = {NULL, NULL};
    bool opened = false;
    for (int64_t column = 0; column < cells; column++) {
      cell = dr_cell_at(table, line, column);
      if (!kept[column])
        continue;
      if (opened)
        *at++ = converting ? delimiter : cell.begin[-1];
      opened = true;
      dr_span text = converting ? dr_trim(cell) : cell;
      if (slots[column] >= 0 && !isnan(values[slots[column]]))
        at = put_cell(at, text, values[slots[column]], &style, delimiter);
      else
        at = converting ? put_quoted(at, text, delimiter) : put_span(at, text.begin, text.end);
    }
    for (const char *end = cell.end; end < table->text + table->line_starts[line + 1]; end++)
      *at++ = *end;
  }
  return at - out;
}

int64_t dr_table_format(const dr_table_labels *labels, int label_width, const double *values,
                        int64_t count, int64_t value_width, char delimiter, int decimals,
                        char *out) {
  const number_style style = make_style(decimals, '.');
  char *at = out;
  for (int64_t i = 0; i < count; i++) {
    for (const dr_table_labels *column = labels; column < labels + label_width; column++) {
      if (column > labels)
        *at++ = delimiter;
      int64_t code = column->codes[i];
      if (column->text)
        at = put_span(at, column->text + column->offsets[code],
                      column->text + column->offsets[code + 1]);
      else
        at = put_number(at, (double)code, &(number_style){0, 1, '.'});
    }
    for (int64_t j = 0; j < value_width; j++) {
      if (j || label_width)
        *at++ = delimiter;
      at = put_number(at, *values++, &style);
    }
    *at++ = '\n';
  }
  return at - out;
}
