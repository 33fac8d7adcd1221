// One cell: where its text lies, and what it holds.
#ifndef DR_CELLS_CELL_H
#define DR_CELLS_CELL_H

#include <stdbool.h>
#include <string.h>

#include "cells/api.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a word's low byte comes first in text");

#define DR_EACH_BYTE 0x0101010101010101ull
#define DR_HIGH_BITS 0x8080808080808080ull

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
static inline dr_span dr_core(dr_span cell) {
  cell = dr_trim(cell);
  if (cell.end - cell.begin >= 2 && *cell.begin == '"' && cell.end[-1] == '"')
    cell = dr_trim((dr_span){cell.begin + 1, cell.end - 1});
  return cell;
}

static inline int64_t dr_line_at(const dr_cells_lines *lines, int64_t i) {
  return lines->list ? lines->list[i] : lines->first + i;
}

static inline int64_t dr_cell_index(const dr_cells *cells, int64_t line, int64_t column) {
  return line * cells->line_stride + column * cells->column_stride;
}

// Splitting, as RFC 4180 does it, but with any line end and delimiter.
typedef struct {
  const char *end;
  char delimiter;
  uint64_t delimiters; // in each byte
} dr_splitter;

static inline dr_splitter dr_splitter_of(const dr_cells *cells) {
  uint64_t delimiters = (uint8_t)cells->delimiter * DR_EACH_BYTE;
  return (dr_splitter){cells->text + cells->size, cells->delimiter, delimiters};
}

static inline bool dr_is_stop(const dr_splitter *split, char c) {
  return c == split->delimiter || c == '\n' || c == '\r' || (c == '\t' && split->delimiter == ' ');
}

// How many of a word's eight bytes come before a delimiter or a control character up to CR.
static inline int dr_plain_bytes(const dr_splitter *split, uint64_t word) {
  uint64_t other = word ^ split->delimiters;
  uint64_t found = ((other - DR_EACH_BYTE) & ~other) | ((word - ('\r' + 1) * DR_EACH_BYTE) & ~word);
  return found & DR_HIGH_BITS ? __builtin_ctzll(found & DR_HIGH_BITS) >> 3 : 8;
}

static inline const char *dr_next_stop(const dr_splitter *split, const char *at) {
  for (uint64_t word; split->end - at >= 8;) {
    memcpy(&word, at, 8);
    int plain = dr_plain_bytes(split, word);
    at += plain;
    if (plain < 8)
      break;
  }
  while (at < split->end && !dr_is_stop(split, *at))
    at++;
  return at;
}

const char *dr_quoted_cell_end(const dr_splitter *split, const char *quote);

// Returns NULL if the cell opens a quote and does not close it.
static inline const char *dr_cell_end(const dr_splitter *split, const char *at) {
  while (at < split->end && (*at == ' ' || (*at == '\t' && split->delimiter == ' ')))
    at++;
  return at < split->end && *at == '"' ? dr_quoted_cell_end(split, at) : dr_next_stop(split, at);
}

static inline bool dr_ends_line(const dr_splitter *split, const char *at) {
  return at == split->end || *at == '\n' || *at == '\r';
}

// No positions are kept for cells. The NaN of a cell without a number carries its core instead: the
// bytes of a short one, and of a longer one its place in the line and its length, if that fits.
enum { DR_SHORT_TEXT = 6, DR_LENGTH_BITS = 18 };
#define DR_SHORT_NAN 0x7ff8000000000000ull
#define DR_PLACE_NAN 0x7ffc000000000000ull
#define DR_UNKNOWN_LENGTH ((1ll << DR_LENGTH_BITS) - 1)

static inline uint64_t dr_bits_of(double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

static inline double dr_from_bits(uint64_t bits) {
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// A number's text in its parts: -$1,200.50 or 12 %.
typedef struct {
  bool negative;
  dr_span prefix, digits, suffix;
} dr_number_text;

dr_number_text dr_take_apart(dr_span core);

typedef struct {
  dr_kind kind;
  double value; // of a number
  int decimals;
  bool own_mark, other_mark, twofold, decorated; // see dr_cells_evidence
} dr_reading;

dr_reading dr_read_core(dr_span core, char decimal);

#endif
