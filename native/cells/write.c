// Write numbers into the lines of a table that was read, or into fresh lines.
#include <math.h>

#include "cells/cell.h"
#include "text/number.h"

_Static_assert(DR_CELLS_NUMBER_BYTES >= DR_NUMBER_BYTES + 3, "a number, its quotes, a delimiter");

static const double SCALES[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

static const char FEED[] = "\n";

static inline char *put_span(char *out, dr_span text) {
  if (text.begin >= text.end)
    return out;
  memcpy(out, text.begin, (size_t)(text.end - text.begin));
  return out + (text.end - text.begin);
}

static char *put_shortest(char *out, double size, char decimal) {
  if (isinf(size))
    return (char *)memcpy(out, "inf", 3) + 3;
  char *end = dr_write_double(out, size);
  char *point = memchr(out, '.', (size_t)(end - out));
  if (point)
    *point = decimal;
  return end;
}

static inline char *put_digits(char *out, double size, int decimals, char decimal) {
  double scaled = size * SCALES[decimals];
  int64_t units = scaled < 0x1p52 ? (int64_t)(scaled + 0.5) : 0;
  if ((double)units / SCALES[decimals] != size)
    return put_shortest(out, size, decimal);
  char reversed[DR_CELLS_NUMBER_BYTES];
  int count = 0;
  for (; units || count <= decimals; units /= 10)
    reversed[count++] = (char)('0' + units % 10);
  while (count) {
    if (count == decimals)
      *out++ = decimal;
    *out++ = reversed[--count];
  }
  return out;
}

// With the prefix and suffix of `unit`. NaN is a blank, which blanks between cells would swallow.
static inline char *put_number(char *out, const dr_cells_output *output, double value, int decimals,
                               const dr_number_text *unit, bool is_quoted) {
  bool quote = output->delimiter == output->decimal && (decimals || value != rint(value));
  quote = !is_quoted && (isnan(value) ? output->delimiter == ' ' : quote);
  if (quote)
    *out++ = '"';
  if (!isnan(value)) {
    *out = '-';
    out = put_span(out + (value < 0), unit->prefix);
    out = put_span(put_digits(out, fabs(value), decimals, output->decimal), unit->suffix);
  }
  if (quote)
    *out++ = '"';
  return out;
}

// Each cell is followed by a delimiter.
static char *put_field(char *out, const dr_cells_output *output, const dr_cells_field *field,
                       int64_t row) {
  const dr_number_text no_unit = {0};
  for (int64_t cell = row * field->width; cell < (row + 1) * field->width; cell++) {
    if (field->values) {
      out = put_number(out, output, field->values[cell], field->decimals, &no_unit, false);
    } else if (field->codes) {
      const int64_t *offsets = field->offsets + field->codes[row];
      out = put_span(out, (dr_span){field->text + offsets[0], field->text + offsets[1]});
    } else if (field->is_unsigned) {
      out = dr_write_uint64(out, (uint64_t)field->integers[cell]);
    } else {
      out = dr_write_int64(out, field->integers[cell]);
    }
    *out++ = output->delimiter;
  }
  return out;
}

// Replace a cell's number, and keep the unit, the blanks and the quotes around it.
static inline char *put_changed(char *out, const dr_cells_output *output, dr_span cell,
                                bool has_unit, double value, int decimals) {
  dr_span core = dr_core(cell);
  dr_number_text unit = has_unit ? dr_take_apart(core) : (dr_number_text){0};
  bool is_quoted = core.end < cell.end && *dr_trim(cell).begin == '"';
  out = put_span(out, (dr_span){cell.begin, core.begin});
  out = put_number(out, output, value, decimals, &unit, is_quoted);
  return put_span(out, (dr_span){core.end, cell.end});
}

// Each cell is followed by a delimiter. Sets `end` to where the line's last cell ends.
static char *put_cells(char *out, const dr_cells_output *output, int64_t row, const char **end) {
  const dr_cells *cells = output->cells;
  const dr_splitter split = dr_splitter_of(cells);
  const int64_t line = output->lines[row], count = cells->cell_counts[line];
  const double *values = output->values + row * output->value_width;
  const char *at = cells->text + cells->line_starts[line];
  // A short line is filled up if more is to follow it.
  const int64_t width = output->field_count > output->leading ? cells->width : count;
  for (int64_t column = 0; column < width; column++) {
    dr_span cell = {at, column < count ? dr_cell_end(&split, at) : at};
    at = cell.end + (column + 1 < count);
    if (!output->kept[column])
      continue;
    int64_t slot = output->slots[column];
    if (slot < 0 || isinf(values[slot])) {
      out = put_span(out, cell);
    } else {
      bool has_unit = cells->evidence.decorated &&
                      cells->kinds[dr_cell_index(cells, line, column)] >= DR_KIND_NONFINITE;
      out = put_changed(out, output, cell, has_unit, values[slot], output->decimals[slot]);
    }
    *out++ = column + 1 < count ? *cell.end : output->delimiter;
  }
  *end = at;
  return out;
}

int64_t dr_cells_write(const dr_cells_output *original, char *out) {
  const dr_cells_output copy = *original, *output = &copy; // which `out` cannot alias
  char *at = out;
  for (int64_t row = 0; row < output->count; row++) {
    const char *start = at;
    dr_span ending = {FEED, FEED + 1};
    for (int64_t f = 0; f < output->leading; f++)
      at = put_field(at, output, &output->fields[f], row);
    if (output->cells) {
      at = put_cells(at, output, row, &ending.begin);
      int64_t next = output->copies_gaps ? output->lines[row + 1] : output->lines[row] + 1;
      ending.end = output->cells->text + output->cells->line_starts[next];
    }
    for (int64_t f = output->leading; f < output->field_count; f++)
      at = put_field(at, output, &output->fields[f], row);
    at = put_span(at - (at > start), ending);
  }
  return at - out;
}
