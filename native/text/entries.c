// The text is cut into pieces at line ends. One parallel pass counts each piece's entries, which
// tells where they go, and a second parses them.
#include "text/api.h"

#include "runtime/team.h"
#include "text/number.h"
#include <math.h>
#include <stdbool.h>
#include <string.h>
#include <strings.h>

enum { MAX_PIECES = 64, MIN_PIECE_BYTES = 1 << 16 };

typedef struct {
  const char *begin, *end;
  int64_t first, count;
  dr_entry_fault fault;
  const char *fault_at;
} piece;

typedef struct {
  const dr_entries *entries;
  piece pieces[MAX_PIECES];
} reading;

static inline bool is_blank(char c) {
  return c == ' ' || c == '\t';
}

static inline bool is_line_end(char c) {
  return c == '\n' || c == '\r';
}

static inline const char *skip_blanks(const char *at, const char *end) {
  while (at < end && is_blank(*at))
    at++;
  return at;
}

static inline const char *find_line_end(const char *at, const char *end) {
  while (at < end && !is_line_end(*at))
    at++;
  return at;
}

static inline bool ends_entry(const char *at, const char *end) {
  return at == end || is_line_end(*at) || *at == '%';
}

static inline bool ends_field(const char *at, const char *end) {
  return at && (at == end || is_blank(*at) || ends_entry(at, end));
}

// Past blank lines and comments, to the first field of an entry or to `end`.
static inline const char *find_entry(const char *at, const char *end) {
  for (;; at = find_line_end(at, end)) {
    while (at < end && (is_blank(*at) || is_line_end(*at)))
      at++;
    if (at == end || *at != '%')
      return at;
  }
}

static void count_piece(void *context, int64_t index, int worker) {
  (void)worker;
  piece *own = &((reading *)context)->pieces[index];
  const char *at = own->begin, *end = own->end;
  bool only_lf = !memchr(at, '\r', (size_t)(end - at));
  int64_t count = 0;
  for (; at && (at = find_entry(at, end)) < end; count++)
    at = only_lf ? memchr(at, '\n', (size_t)(end - at)) : find_line_end(at, end);
  own->count = count;
}

static const char *read_nonfinite(const char *at, const char *end, double *value) {
  static const char *const words[] = {"infinity", "inf", "nan"};
  bool negative = *at == '-';
  at += negative || *at == '+';
  for (int i = 0; i < 3; i++) {
    size_t length = strlen(words[i]);
    if ((size_t)(end - at) >= length && !strncasecmp(at, words[i], length)) {
      *value = i == 2 ? NAN : negative ? -INFINITY : INFINITY;
      return at + length;
    }
  }
  return NULL;
}

// R writes 100000 as 1e+05, and MATLAB writes every number with a point.
static inline const char *read_whole(const char *at, const char *end, int64_t *value) {
  const char *stop = dr_read_int64(at, end, value);
  if (ends_field(stop, end))
    return stop;
  double real;
  stop = dr_read_fortran_double(at, end, &real);
  if (!ends_field(stop, end) || !(fabs(real) < 0x1p53) || real != trunc(real))
    return NULL;
  *value = (int64_t)real;
  return stop;
}

static inline const char *read_value(const char *at, const char *end, const dr_entries *entries,
                                     int64_t place) {
  if (entries->value_type == DR_VALUE_INT64)
    return read_whole(at, end, (int64_t *)entries->values + place);
  double *value = (double *)entries->values + place;
  const char *stop = dr_read_fortran_double(at, end, value);
  stop = stop ? stop : read_nonfinite(at, end, value);
  return ends_field(stop, end) ? stop : NULL;
}

// Leaves `*cursor` after the entry, or at the field that is at fault.
static inline dr_entry_fault read_entry(const char **cursor, const char *end,
                                        const dr_entries *entries, int64_t place) {
  for (int axis = 0; axis < entries->index_count; axis++) {
    int64_t index;
    const char *stop = read_whole(*cursor, end, &index);
    if (!stop || index < 1 || index > entries->index_limits[axis])
      return ends_entry(*cursor, end) ? DR_ENTRY_TOO_FEW_FIELDS : DR_ENTRY_BAD_INDEX;
    if (entries->index_bytes == 4)
      ((int32_t *)entries->indices[axis])[place] = (int32_t)(index - 1);
    else
      ((int64_t *)entries->indices[axis])[place] = index - 1;
    *cursor = skip_blanks(stop, end);
  }
  if (entries->value_type != DR_VALUE_NONE) {
    if (ends_entry(*cursor, end))
      return DR_ENTRY_TOO_FEW_FIELDS;
    const char *stop = read_value(*cursor, end, entries, place);
    if (!stop)
      return DR_ENTRY_BAD_VALUE;
    *cursor = skip_blanks(stop, end);
  }
  return ends_entry(*cursor, end) ? DR_ENTRY_FINE : DR_ENTRY_TOO_MANY_FIELDS;
}

static void parse_piece(void *context, int64_t index, int worker) {
  (void)worker;
  piece *own = &((reading *)context)->pieces[index];
  const dr_entries entries = *((reading *)context)->entries;
  const char *at = own->begin, *end = own->end;
  dr_entry_fault fault = DR_ENTRY_FINE;
  for (int64_t place = own->first; !fault && (at = find_entry(at, end)) < end; place++)
    fault = place < entries.count ? read_entry(&at, end, &entries, place) : DR_ENTRY_SURPLUS;
  own->fault = fault;
  own->fault_at = at;
}

dr_status dr_read_entries(dr_job *job, const char *text, int64_t length, const dr_entries *entries,
                          dr_entries_read *result) {
  reading work = {.entries = entries};
  int count = length / MIN_PIECE_BYTES < MAX_PIECES ? length / MIN_PIECE_BYTES + 1 : MAX_PIECES;
  const char *begin = text;
  for (int i = 0; i < count; i++) {
    const char *share = text + length * (i + 1) / count;
    const char *end = share > begin ? find_line_end(share, text + length) : begin;
    work.pieces[i] = (piece){.begin = begin, .end = end};
    begin = end;
  }
  dr_team *team = dr_team_start(job->threads < count ? job->threads : count);
  dr_team_run(team, count, count_piece, &work);
  *result = (dr_entries_read){0};
  for (int i = 0; i < count; i++) {
    work.pieces[i].first = result->count;
    result->count += work.pieces[i].count;
  }
  dr_team_run(team, count, parse_piece, &work);
  dr_team_stop(team);
  for (int i = 0; i < count && !result->fault; i++) {
    result->fault = work.pieces[i].fault;
    result->offset = work.pieces[i].fault_at - text;
  }
  return DR_OK;
}

int64_t dr_write_entries(const dr_entries *entries, char *text) {
  const dr_entries from = *entries;
  char *out = text;
  for (int64_t place = 0; place < from.count; place++) {
    for (int axis = 0; axis < from.index_count; axis++) {
      int64_t index = from.index_bytes == 4 ? ((const int32_t *)from.indices[axis])[place]
                                            : ((const int64_t *)from.indices[axis])[place];
      out = dr_write_uint64(out, (uint64_t)index + 1);
      *out++ = ' ';
    }
    if (from.value_type == DR_VALUE_INT64)
      out = dr_write_int64(out, ((const int64_t *)from.values)[place]);
    else if (from.value_type == DR_VALUE_UINT64)
      out = dr_write_uint64(out, ((const uint64_t *)from.values)[place]);
    else
      out = dr_write_double(out, ((const double *)from.values)[place]);
    *out++ = '\n';
  }
  return out - text;
}
