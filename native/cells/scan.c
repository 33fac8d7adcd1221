// Give each cell its kind and its value. A cell of up to seven bytes is read as one word, with no
// branch on its sign or its length, since neither can be predicted.
#include "cells/cell.h"
#include "runtime/job.h"
#include "runtime/team.h"
#include "text/number.h"

static const double POWERS[] = {1e0, 1e1, 1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15};
static const uint8_t PLAIN_KINDS[2][2] = {{DR_KIND_INTEGER, DR_KIND_CODE},
                                          {DR_KIND_DECIMAL, DR_KIND_DECIMAL}};

static inline uint64_t low_bytes(int count) {
  return (1ull << 8 * count) - 1;
}

static inline dr_reading plain_number(double value, bool zero_first, int whole, bool pointed,
                                      int fraction) {
  bool twofold = (fraction == 3) & (whole <= 3) & !zero_first;
  return (dr_reading){.kind = PLAIN_KINDS[pointed][zero_first & (whole > 1)],
                      .value = value,
                      .own_mark = pointed & !twofold,
                      .twofold = twofold};
}

// Such as 12 or -3.25, in the low `length` bytes.
static inline bool read_short_number(uint64_t word, int length, char decimal, dr_reading *reading) {
  int negative = (char)word == '-';
  length -= negative;
  word = ((word >> 8 * negative) ^ '0' * DR_EACH_BYTE) & low_bytes(length);
  uint64_t others = (word | (word + 0x76 * DR_EACH_BYTE)) & DR_HIGH_BITS;
  int whole = __builtin_ctzll(others | 0x80ull << 8 * length) >> 3;
  bool pointed = others != 0, zero_first = (uint8_t)word == 0;
  bool is_other_sign = pointed & ((char)(word >> 8 * whole) != (decimal ^ '0'));
  if ((whole == 0) | (others & (others - 1)) | is_other_sign)
    return false;
  int digits = length - pointed;
  word = ((word & low_bytes(whole)) | (word >> 8 & ~low_bytes(whole))) << 8 * (8 - digits);
  word = (word * 10 + (word >> 8)) & 0x00ff00ff00ff00ff;
  word = (word * 100 + (word >> 16)) & 0x0000ffff0000ffff;
  // Both numbers are exact, so their quotient is the nearest double.
  double scale = dr_from_bits(dr_bits_of(POWERS[digits - whole]) | (uint64_t)negative << 63);
  double value = (double)(uint32_t)(word * 10000 + (word >> 32)) / scale;
  *reading = plain_number(value, zero_first, whole, pointed, digits - whole);
  return true;
}

// The same at any length. Returns the end of the cell, or NULL if it is of another form.
static inline const char *read_long_number(const dr_splitter *split, const char *cell, char decimal,
                                           dr_reading *reading) {
  const char *first = cell + (cell < split->end && *cell == '-'), *at = first;
  uint64_t digits = 0;
  for (; at < split->end && (uint8_t)(*at - '0') < 10; at++)
    digits = 10 * digits + (uint64_t)(*at - '0');
  int64_t whole = at - first;
  if (!whole || whole > 15)
    return NULL;
  bool pointed = at < split->end && *at == decimal && decimal != split->delimiter;
  const char *point = at += pointed;
  for (; at < split->end && (uint8_t)(*at - '0') < 10; at++)
    digits = 10 * digits + (uint64_t)(*at - '0');
  int64_t fraction = at - point;
  bool is_exact = whole + fraction <= 15;
  if ((at < split->end && !dr_is_stop(split, *at)) || (!is_exact && decimal != '.'))
    return NULL;
  double size;
  if (is_exact)
    size = (double)(int64_t)digits / POWERS[fraction];
  else
    dr_read_double(first, at, &size);
  size = first > cell ? -size : size;
  *reading = plain_number(size, *first == '0', (int)whole, pointed, (int)fraction);
  return at;
}

// A label that needs no second look: no short mark, and no name of a number, starts so.
static inline bool is_short_word(uint64_t word, int length) {
  unsigned letter = (uint8_t)((word | 0x20) - 'a');
  unsigned doubtful =
      length == 1 ? 1 << ('s' - 'a') | 1 << ('x' - 'a') : 1 << ('i' - 'a') | 1 << ('n' - 'a');
  return letter < 26 && !(doubtful >> letter & 1) && length <= DR_SHORT_TEXT &&
         (char)(word >> 8 * (length - 1)) != ' ';
}

// The NaN that stands for a cell without a number: see cell.h.
static double carried(dr_span core, const char *line) {
  int64_t length = core.end - core.begin;
  if (length > DR_SHORT_TEXT || memchr(core.begin, 0, (size_t)length)) {
    length = length < DR_UNKNOWN_LENGTH ? length : DR_UNKNOWN_LENGTH;
    return dr_from_bits(DR_PLACE_NAN | (uint64_t)((core.begin - line) << DR_LENGTH_BITS | length));
  }
  uint64_t bytes = 0;
  for (const char *at = core.end; at > core.begin;)
    bytes = bytes << 8 | (uint8_t)*--at;
  return dr_from_bits(DR_SHORT_NAN | bytes);
}

// Returns the end of the cell.
static inline const char *read_cell(const dr_splitter *split, const char *line, const char *at,
                                    char decimal, dr_reading *reading) {
  if (split->end - at >= 8) {
    uint64_t word;
    memcpy(&word, at, 8);
    int length = dr_plain_bytes(split, word);
    if (length > 0 && length < 8 && dr_is_stop(split, at[length])) {
      if (is_short_word(word, length)) {
        double value = dr_from_bits(DR_SHORT_NAN | (word & low_bytes(length)));
        *reading = (dr_reading){.kind = DR_KIND_TEXT, .value = value};
        return at + length;
      }
      if (read_short_number(word, length, decimal, reading))
        return at + length;
    }
  }
  const char *end = read_long_number(split, at, decimal, reading);
  if (end)
    return end;
  end = dr_cell_end(split, at);
  dr_span core = dr_core((dr_span){at, end});
  *reading = dr_read_core(core, decimal);
  if (reading->kind < DR_KIND_NONFINITE)
    reading->value = carried(core, line);
  return end;
}

typedef struct {
  dr_job *job;
  dr_cells *cells;
} scanning;

static void scan_chunk(void *context, int64_t index, int worker) {
  (void)worker;
  const scanning *scan = context;
  const dr_cells cells = *scan->cells;
  const dr_splitter split = dr_splitter_of(&cells);
  dr_cells_chunk *chunk = &cells.chunks[index];
  dr_cells_evidence evidence = {.twofold = INT64_MAX};
  const char *at = cells.text + chunk->begin;
  int64_t lines = dr_job_cancelled(scan->job) ? 0 : chunk->lines;
  for (int64_t line = chunk->first_line; line < chunk->first_line + lines; line++) {
    const char *start = at;
    int64_t column = 0, cell = line * cells.line_stride;
    for (bool more = true; more; column++, cell += cells.column_stride) {
      dr_reading reading;
      const char *end = read_cell(&split, start, at, cells.decimal, &reading);
      cells.kinds[cell] = (uint8_t)reading.kind;
      cells.values[cell] = reading.value;
      evidence.own_mark += reading.own_mark;
      evidence.other_mark += reading.other_mark;
      evidence.decorated += reading.decorated;
      if (evidence.twofold == INT64_MAX && reading.twofold)
        evidence.twofold = at - cells.text;
      more = !dr_ends_line(&split, end);
      at = end + more;
    }
    at += at < split.end && *at == '\r';
    at += at < split.end && *at == '\n';
    cells.line_starts[line] = start - cells.text;
    cells.cell_counts[line] = (int32_t)column;
    for (; column < cells.width; column++, cell += cells.column_stride) {
      cells.kinds[cell] = DR_KIND_BLANK;
      cells.values[cell] = dr_from_bits(DR_SHORT_NAN);
    }
  }
  chunk->evidence = evidence;
}

dr_status dr_cells_scan(dr_job *job, dr_cells *cells) {
  dr_team *team = dr_team_start(cells->chunk_count > 1 ? job->threads : 1);
  // A stretch for each worker, so that they do not wait for each other's page faults.
  dr_team_share(team, cells->chunk_count, scan_chunk, &(scanning){job, cells});
  dr_team_stop(team);
  cells->line_starts[cells->lines] = cells->size;
  dr_cells_evidence all = {.twofold = INT64_MAX};
  for (int64_t index = 0; index < cells->chunk_count; index++) {
    const dr_cells_evidence *some = &cells->chunks[index].evidence;
    all.own_mark += some->own_mark;
    all.other_mark += some->other_mark;
    all.decorated += some->decorated;
    all.twofold = some->twofold < all.twofold ? some->twofold : all.twofold;
  }
  cells->evidence = all;
  return dr_job_cancelled(job) ? DR_CANCELLED : DR_OK;
}
