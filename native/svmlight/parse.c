#include "svmlight/api.h"
#include "text/number.h"
#include <math.h>
#include <stdbool.h>
#include <string.h>

static bool is_blank(char c) {
  return c == ' ' || c == '\t';
}

static bool ends_line(const char *at, const char *end) {
  return at == end || *at == '\n' || *at == '\r';
}

static bool ends_data(const char *at, const char *end) {
  return ends_line(at, end) || *at == '#';
}

static bool ends_field(const char *at, const char *end) {
  return ends_data(at, end) || is_blank(*at);
}

static const char *skip_blanks(const char *at, const char *end) {
  while (at < end && is_blank(*at))
    at++;
  return at;
}

// Each reader moves `*at` past its field, unless the field is at fault.
static dr_svmlight_fault read_label(const char **at, const char *end, double *label) {
  const char *after = dr_read_double(*at, end, label);
  if (after && after < end && *after == ':') {
    *label = NAN;
    return DR_SVMLIGHT_FINE;
  }
  if (!after || !ends_field(after, end) || !isfinite(*label))
    return DR_SVMLIGHT_BAD_LABEL;
  *at = after;
  return DR_SVMLIGHT_FINE;
}

static dr_svmlight_fault read_pair(const char **at, const char *end, dr_svmlight *found) {
  int64_t index;
  double value;
  bool is_query = end - *at > 4 && **at == 'q' && !memcmp(*at, "qid:", 4);
  const char *colon = is_query ? *at + 3 : dr_read_int64(*at, end, &index);
  if (!colon || colon == end || *colon != ':' ||
      (!is_query && (index < 0 || index >= INT32_MAX - 1)))
    return DR_SVMLIGHT_BAD_PAIR;
  const char *after = dr_read_double(colon + 1, end, &value);
  if (!after || !ends_field(after, end) || !isfinite(value))
    return DR_SVMLIGHT_BAD_VALUE;
  if (!is_query) {
    found->indices[found->entries] = (int32_t)index;
    found->values[found->entries++] = value;
  }
  *at = after;
  return DR_SVMLIGHT_FINE;
}

static dr_svmlight_fault read_row(const char **at, const char *end, dr_svmlight *found) {
  dr_svmlight_fault fault = read_label(at, end, &found->labels[found->rows]);
  while (!fault && !ends_data(*at = skip_blanks(*at, end), end))
    fault = read_pair(at, end, found);
  found->ends[found->rows++] = found->entries;
  return fault;
}

dr_status dr_read_svmlight(dr_job *job, const char *text, int64_t length, dr_svmlight *found) {
  (void)job;
  const char *at = text;
  const char *end = text + length;
  found->rows = found->entries = 0;
  found->fault = DR_SVMLIGHT_FINE;
  while (at < end) {
    at = skip_blanks(at, end);
    if (!ends_data(at, end) && (found->fault = read_row(&at, end, found)))
      break;
    while (!ends_line(at, end))
      at++;
    at += at < end;
  }
  found->offset = at - text;
  return DR_OK;
}
