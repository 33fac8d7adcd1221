// What is asked of cells that were scanned: their kinds, their texts, and codes for those texts.
#include <stdlib.h>

#include "cells/cell.h"
#include "runtime/job.h"
#include "runtime/team.h"

enum { FIRST_BITS = 10, BATCH = 32, COUNTED_AT_ONCE = 255, MANY_CELLS = 1 << 16 };

// Finds cells by splitting their line again, and goes on from the last where it can.
typedef struct {
  const dr_cells *cells;
  dr_splitter split;
  int64_t line, column;
  const char *at;
} cursor;

static cursor cursor_on(const dr_cells *cells) {
  return (cursor){cells, dr_splitter_of(cells), -1, 0, NULL};
}

// A cell as written. Past the end of its line, a cell is empty.
static dr_span seek(cursor *c, int64_t line, int64_t column) {
  if (line != c->line || column < c->column)
    *c = (cursor){c->cells, c->split, line, 0, c->cells->text + c->cells->line_starts[line]};
  if (column >= c->cells->cell_counts[line])
    return (dr_span){c->at, c->at};
  for (; c->column < column; c->column++)
    c->at = dr_cell_end(&c->split, c->at) + 1;
  return (dr_span){c->at, dr_cell_end(&c->split, c->at)};
}

// A short core is left where it is: in its NaN.
static inline dr_span core_of(cursor *c, int64_t line, int64_t column) {
  const dr_cells *cells = c->cells;
  int64_t cell = dr_cell_index(cells, line, column);
  if (cells->kinds[cell] < DR_KIND_NONFINITE) {
    const char *bytes = (const char *)&cells->values[cell];
    uint64_t bits = dr_bits_of(cells->values[cell]);
    if (bits < DR_PLACE_NAN)
      return (dr_span){bytes, bytes + strnlen(bytes, DR_SHORT_TEXT)};
    int64_t place = (int64_t)(bits - DR_PLACE_NAN), length = place & DR_UNKNOWN_LENGTH;
    const char *begin = cells->text + cells->line_starts[line] + (place >> DR_LENGTH_BITS);
    if (length < DR_UNKNOWN_LENGTH)
      return (dr_span){begin, begin + length};
  }
  return dr_core(seek(c, line, column));
}

void dr_cells_copy(const dr_cells *cells, const int64_t *lines, const int64_t *columns,
                   int64_t count, int core, char *out, int64_t *ends) {
  cursor c = cursor_on(cells);
  for (int64_t i = 0, size = 0; i < count; i++) {
    dr_span text = core ? core_of(&c, lines[i], columns[i]) : seek(&c, lines[i], columns[i]);
    if (out)
      memcpy(out + size, text.begin, (size_t)(text.end - text.begin));
    ends[i] = size += text.end - text.begin;
  }
}

void dr_cells_decimals(const dr_cells *cells, const dr_cells_lines *lines, const int64_t *columns,
                       int64_t column_count, uint8_t *decimals) {
  cursor c = cursor_on(cells);
  for (int64_t i = 0; i < lines->count; i++)
    for (int64_t j = 0, line = dr_line_at(lines, i); j < column_count; j++, decimals++) {
      *decimals = 0;
      if (cells->kinds[dr_cell_index(cells, line, columns[j])] == DR_KIND_DECIMAL)
        *decimals = (uint8_t)dr_read_core(core_of(&c, line, columns[j]), cells->decimal).decimals;
    }
}

typedef struct {
  const dr_cells *cells;
  dr_cells_lines lines;
  int64_t *counts;
  int64_t parts;
} counting;

static void count_part(void *context, int64_t part, int worker) {
  (void)worker;
  const counting c = *(const counting *)context;
  const int64_t width = c.cells->width, stride = c.cells->line_stride;
  for (int64_t first = 0; first < c.lines.count; first += COUNTED_AT_ONCE) {
    int64_t end = first + COUNTED_AT_ONCE < c.lines.count ? first + COUNTED_AT_ONCE : c.lines.count;
    for (int64_t column = width * part / c.parts; column < width * (part + 1) / c.parts; column++) {
      const uint8_t *kinds = c.cells->kinds + column * c.cells->column_stride;
      uint64_t tally = 0; // a byte for each kind
      for (int64_t i = first; i < end; i++)
        tally += 1ull << 8 * kinds[dr_line_at(&c.lines, i) * stride];
      for (int kind = 0; kind < DR_KINDS; kind++)
        c.counts[column * DR_KINDS + kind] += (uint8_t)(tally >> 8 * kind);
    }
  }
}

dr_status dr_cells_count_kinds(dr_job *job, const dr_cells *cells, const dr_cells_lines *lines,
                               int64_t *counts) {
  dr_team *team = dr_team_start(lines->count * cells->width > MANY_CELLS ? job->threads : 1);
  int parts = dr_team_size(team);
  dr_team_run(team, parts, count_part, &(counting){cells, *lines, counts, parts});
  dr_team_stop(team);
  return DR_OK;
}

// An open-addressing hash table. A short text or a plain integer is its own key, and has no `text`.
typedef struct {
  uint64_t key;
  const char *text;
  int32_t length;
  int32_t number; // from 1; 0 marks a free slot
} slot;

typedef struct {
  slot *slots;
  int bits;
} text_set;

static inline slot slot_for(cursor *c, int64_t line, int64_t column) {
  int64_t cell = dr_cell_index(c->cells, line, column);
  uint8_t kind = c->cells->kinds[cell];
  uint64_t key = dr_bits_of(c->cells->values[cell]);
  if (kind < DR_KIND_NONFINITE ? key < DR_PLACE_NAN
                               : kind == DR_KIND_INTEGER && !c->cells->evidence.decorated)
    return (slot){.key = key};
  dr_span text = core_of(c, line, column);
  int32_t length = (int32_t)(text.end - text.begin);
  key = (uint64_t)length;
  for (const char *at = text.begin; at < text.end; at += length < 8 ? 1 : 8) {
    uint64_t word = (uint8_t)*at;
    if (length >= 8)
      memcpy(&word, text.end - at < 8 ? text.end - 8 : at, 8);
    key = (key ^ word) * 0xff51afd7ed558ccdu;
    key ^= key >> 32;
  }
  return (slot){key, text.begin, length, 0};
}

static inline uint64_t home(const text_set *set, uint64_t key) {
  return (key ^ key >> 29) * 0x9e3779b97f4a7c15u >> (64 - set->bits);
}

// The slot that holds this text, or the free one that it belongs in.
static inline slot *find(const text_set *set, const slot *wanted) {
  for (uint64_t at = home(set, wanted->key);; at = (at + 1) & ((1ull << set->bits) - 1)) {
    slot *s = &set->slots[at];
    if (!s->number || (s->key == wanted->key && s->length == wanted->length &&
                       (!s->length || !memcmp(s->text, wanted->text, (size_t)s->length))))
      return s;
  }
}

static bool grow(text_set *set) {
  text_set larger = {calloc(2ull << set->bits, sizeof(slot)), set->bits + 1};
  if (!larger.slots)
    return false;
  for (uint64_t i = 0; set->slots && i < 1ull << set->bits; i++)
    if (set->slots[i].number)
      *find(&larger, &set->slots[i]) = set->slots[i];
  free(set->slots);
  *set = larger;
  return true;
}

typedef struct {
  dr_job *job;
  const dr_cells *cells;
  dr_cells_lines lines;
  const int64_t *columns;
  int32_t *codes, *firsts;
  int64_t *distinct; // -1 where memory ran out
} encoding;

static void encode_column(void *context, int64_t index, int worker) {
  (void)worker;
  const encoding e = *(const encoding *)context;
  const dr_cells cells = *e.cells;
  const int64_t count = e.lines.count, column = e.columns[index];
  int32_t *codes = e.codes + index * count, *firsts = e.firsts + index * count, distinct = 0;
  cursor c = cursor_on(&cells);
  text_set set = {NULL, FIRST_BITS};
  for (int64_t first = 0; first < count && !dr_job_cancelled(e.job); first += BATCH) {
    // Few texts are spread thinly, since a collision is a branch that cannot be predicted.
    int64_t room = (set.bits < 14 ? 16 : 2) * ((int64_t)distinct + BATCH);
    if ((!set.slots || room > 1ll << set.bits) && !grow(&set)) {
      distinct = -1;
      break;
    }
    int64_t size = count - first < BATCH ? count - first : BATCH;
    slot wanted[BATCH];
    for (int64_t i = 0; i < size; i++) {
      wanted[i] = slot_for(&c, dr_line_at(&e.lines, first + i), column);
      __builtin_prefetch(&set.slots[home(&set, wanted[i].key)]);
    }
    for (int64_t i = 0; i < size; i++) {
      slot *s = find(&set, &wanted[i]);
      if (!s->number) {
        firsts[distinct] = (int32_t)(first + i);
        *s = wanted[i];
        s->number = ++distinct;
      }
      codes[first + i] = s->number - 1;
    }
  }
  free(set.slots);
  e.distinct[index] = distinct;
}

dr_status dr_cells_encode(dr_job *job, const dr_cells *cells, const dr_cells_lines *lines,
                          const int64_t *columns, int64_t column_count, int32_t *codes,
                          int32_t *firsts, int64_t *distinct) {
  bool is_large = column_count > 1 && lines->count * column_count > MANY_CELLS;
  dr_team *team = dr_team_start(is_large ? job->threads : 1);
  encoding work = {job, cells, *lines, columns, codes, firsts, distinct};
  dr_team_run(team, column_count, encode_column, &work);
  dr_team_stop(team);
  for (int64_t index = 0; index < column_count; index++)
    if (distinct[index] < 0)
      return DR_NO_MEMORY;
  return dr_job_cancelled(job) ? DR_CANCELLED : DR_OK;
}
