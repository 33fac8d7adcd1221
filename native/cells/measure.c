// Count lines and cells, on several threads. Each chunk starts after a line feed, on the guess that
// no quoted cell spans it. Where the chunk before runs on past that point, it is measured again.
#include "cells/cell.h"
#include "runtime/job.h"
#include "runtime/team.h"

// Text may follow the closing quote, except after a quote that spans lines: that is far more
// likely a stray one that has swallowed rows.
const char *dr_quoted_cell_end(const dr_splitter *split, const char *quote) {
  const char *at = quote;
  do {
    at = memchr(at + 1, '"', (size_t)(split->end - at - 1));
    if (!at)
      return NULL;
    at++;
  } while (at < split->end && *at == '"');
  const char *end = dr_next_stop(split, at);
  size_t length = (size_t)(at - quote);
  bool trailed = dr_trim((dr_span){at, end}).begin < end;
  return trailed && (memchr(quote, '\n', length) || memchr(quote, '\r', length)) ? NULL : end;
}

typedef uint8_t bytes16 __attribute__((vector_size(16)));

// The number of cells in a line that has no quote and no other line end in it, or else 0.
static int64_t count_plain_cells(const dr_splitter *split, dr_span line) {
  if (line.begin < line.end && line.end[-1] == '\r')
    line.end--;
  if (split->delimiter == ' ' || line.end - line.begin >= INT32_MAX || split->end - line.end < 16)
    return 0;
  const bytes16 places = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  uint64_t cells = 1, halves[2];
  bytes16 special = {0}, some;
  for (const char *at = line.begin; at < line.end; at += 16) {
    memcpy(&some, at, 16);
    some &= (bytes16)(places < (uint8_t)(line.end - at < 16 ? line.end - at : 16));
    special |= (bytes16)((some == '"') | (some == '\r'));
    some = (bytes16)(some == (uint8_t)split->delimiter) & 1;
    memcpy(halves, &some, 16);
    cells += (halves[0] + halves[1]) * DR_EACH_BYTE >> 56;
  }
  memcpy(halves, &special, 16);
  return halves[0] | halves[1] ? 0 : (int64_t)cells;
}

// Move `at` to the end of its line and return the number of cells, or stop at a fault and return 0.
static int64_t count_cells(const dr_splitter *split, const char **at) {
  const char *start = *at;
  for (int64_t cells = 1;; cells++) {
    const char *end = dr_cell_end(split, *at);
    if (!end || end - start >= INT32_MAX)
      return 0;
    *at = end;
    if (dr_ends_line(split, end))
      return cells;
    ++*at;
  }
}

// Measure the lines that start from `begin` on and before `end`. The chunk ends with the last.
static void measure_from(const dr_cells *cells, dr_cells_chunk *chunk, int64_t begin, int64_t end) {
  const dr_splitter split = dr_splitter_of(cells);
  const char *at = cells->text + begin, *feed = NULL;
  dr_cells_chunk found = {.begin = begin, .fault = -1};
  for (; at < cells->text + end; found.lines++) {
    const char *start = at;
    int64_t count = 0;
    if (!feed || feed < at) {
      feed = memchr(at, '\n', (size_t)(split.end - at));
      feed = feed ? feed : split.end;
      count = count_plain_cells(&split, (dr_span){at, feed});
    }
    if (count) {
      at = feed;
    } else if ((count = count_cells(&split, &at))) {
      found.cells_span_lines |= at > feed || memchr(start, '\r', (size_t)(at - start));
    } else {
      found.fault = at - cells->text;
      break;
    }
    found.width = count > found.width ? count : found.width;
    at += at < split.end && *at == '\r';
    at += at < split.end && *at == '\n';
  }
  found.end = at - cells->text;
  *chunk = found;
}

static int64_t share_end(const dr_cells *cells, int64_t index) {
  return index + 1 == cells->chunk_count ? cells->size
                                         : cells->size / cells->chunk_count * (index + 1);
}

static void measure_by_guess(void *context, int64_t index, int worker) {
  (void)worker;
  const dr_cells *cells = context;
  int64_t begin = index ? share_end(cells, index - 1) : 0, end = share_end(cells, index);
  if (begin) {
    const char *feed = memchr(cells->text + begin - 1, '\n', (size_t)(end - begin));
    begin = feed ? feed + 1 - cells->text : end;
  }
  measure_from(cells, &cells->chunks[index], begin, end);
}

dr_status dr_cells_measure(dr_job *job, dr_cells *cells) {
  dr_team *team = dr_team_start(cells->chunk_count > 1 ? job->threads : 1);
  dr_team_run(team, cells->chunk_count, measure_by_guess, cells);
  dr_team_stop(team);
  cells->lines = cells->width = cells->cells_span_lines = 0;
  cells->fault = -1;
  for (int64_t index = 0, begin = 0; index < cells->chunk_count && cells->fault < 0; index++) {
    dr_cells_chunk *chunk = &cells->chunks[index];
    if (chunk->begin != begin)
      measure_from(cells, chunk, begin, share_end(cells, index));
    begin = chunk->end;
    chunk->first_line = cells->lines;
    cells->lines += chunk->lines;
    cells->width = chunk->width > cells->width ? chunk->width : cells->width;
    cells->cells_span_lines |= chunk->cells_span_lines;
    cells->fault = chunk->fault;
  }
  return dr_job_cancelled(job) ? DR_CANCELLED : DR_OK;
}
