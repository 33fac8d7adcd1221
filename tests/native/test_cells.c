// Random text splits alike in one chunk and in many, in either memory order, and comes back whole.
// It runs under the sanitizers, and with failing allocations.
#include "cells/api.h"
#include "faults.h"
#include <math.h>
#include <string.h>

enum { TEXTS = 3000, MOST_PIECES = 60, CHUNKS = 7, MOST_BYTES = MOST_PIECES * 24 };
enum { LONG_LINES = 40000 };

static uint32_t next_random(void) {
  static uint64_t state = 1;
  state = state * 6364136223846793005u + 1442695040888963407u;
  return (uint32_t)(state >> 33);
}

static int64_t make_text(char *text) {
  // clang-format off
  static const char *const PIECES[] = {
      ",", ",", ",", "\n", "\n", "\r\n", "\r", "\"", "\"a,\nb\"", " ", "\t", "-", ".", "0", "12",
      "345", "9007199254740993", "e", "1e999", "$", "%", "<", "[", "]", "NA", "label", "\xe2\x82\xac"};
  // clang-format on
  char *at = text;
  for (uint32_t count = next_random() % MOST_PIECES; count--;)
    at = stpcpy(at, PIECES[next_random() % (sizeof PIECES / sizeof *PIECES)]);
  return at - text;
}

// Every array has its exact size, so that the sanitizer sees a step past its end.
static dr_cells scanned(const char *text, int64_t size, char delimiter, int chunks) {
  dr_job job = {.threads = chunks > 1 ? 3 : 1};
  dr_cells cells = {.text = text, .size = size, .delimiter = delimiter, .decimal = '.'};
  cells.chunk_count = chunks;
  cells.chunks = calloc((size_t)chunks, sizeof *cells.chunks);
  REQUIRE(dr_cells_measure(&job, &cells) == DR_OK);
  if (cells.fault >= 0)
    return cells;
  size_t lines = (size_t)cells.lines, count = lines * (size_t)cells.width;
  cells.line_stride = chunks > 1 ? 1 : cells.width;
  cells.column_stride = chunks > 1 ? cells.lines : 1;
  cells.line_starts = malloc((lines + 1) * sizeof(int64_t));
  cells.cell_counts = malloc(lines * sizeof(int32_t));
  cells.kinds = malloc(count);
  cells.values = malloc(count * sizeof(double));
  REQUIRE(dr_cells_scan(&job, &cells) == DR_OK);
  return cells;
}

static void release(dr_cells *cells) {
  free(cells->chunks);
  free(cells->line_starts);
  free(cells->cell_counts);
  free(cells->kinds);
  free(cells->values);
}

static void require_alike(const dr_cells *one, const dr_cells *many) {
  REQUIRE(one->lines == many->lines && one->width == many->width);
  REQUIRE(!memcmp(&one->evidence, &many->evidence, sizeof one->evidence));
  for (int64_t line = 0; line < one->lines; line++)
    for (int64_t column = 0; column < one->width; column++) {
      int64_t a = line * one->width + column, b = line + column * many->lines, size;
      REQUIRE(one->kinds[a] == many->kinds[b] && !memcmp(&one->values[a], &many->values[b], 8));
      char core[MOST_BYTES], whole[MOST_BYTES];
      dr_cells_copy(many, &line, &column, 1, true, core, &size);
      core[size] = 0;
      dr_cells_copy(one, &line, &column, 1, false, whole, &size);
      whole[size] = 0;
      REQUIRE(strstr(whole, core));
    }
}

// Returns the size of the text with `value` in every first cell.
static int64_t rewritten(const dr_cells *cells, double value, char *out) {
  int64_t lines[MOST_BYTES], slots[MOST_BYTES];
  double values[MOST_BYTES];
  uint8_t kept[MOST_BYTES], decimals = 2;
  for (int i = 0; i < MOST_BYTES; i++) {
    lines[i] = i;
    slots[i] = i ? -1 : 0;
    values[i] = value;
    kept[i] = 1;
  }
  dr_cells_output output = {.count = cells->lines, .delimiter = cells->delimiter, .decimal = '.'};
  output.cells = cells;
  output.lines = lines;
  output.kept = kept;
  output.slots = slots;
  output.decimals = &decimals;
  output.values = values;
  output.value_width = 1;
  return dr_cells_write(&output, out);
}

static void test_random_texts(void) {
  int64_t written = 0;
  for (int i = 0; i < TEXTS; i++) {
    char made[MOST_BYTES + 1], out[4 * MOST_BYTES], delimiter = i % 4 ? ',' : ' ';
    int64_t size = make_text(made);
    char *text = memcpy(malloc((size_t)size + !size), made, (size_t)size);
    dr_cells one = scanned(text, size, delimiter, 1), many = scanned(text, size, delimiter, CHUNKS);
    REQUIRE(one.fault == many.fault);
    if (one.fault < 0) {
      require_alike(&one, &many);
      REQUIRE(rewritten(&many, INFINITY, out) == size && !memcmp(out, text, (size_t)size));
      written += rewritten(&one, -2.5, out) + rewritten(&one, NAN, out);
    }
    release(&one);
    release(&many);
    free(text);
  }
  REQUIRE(written > 10 * TEXTS);
  printf("%lld bytes written\n", (long long)written);
}

static void test_codes_with_failing_allocations(void) {
  static char text[LONG_LINES * 24];
  static int32_t codes[2][LONG_LINES], firsts[2][LONG_LINES];
  char *at = text;
  for (int line = 0; line < LONG_LINES; line++)
    at += sprintf(at, "v%d,long name %d\n", line % 7, line % 5000);
  dr_cells cells = scanned(text, at - text, ',', CHUNKS);
  const dr_cells_lines lines = {NULL, 0, LONG_LINES};
  int64_t columns[] = {0, 1}, distinct[2], counts[2][DR_KINDS] = {0};
  dr_job job = {.threads = 2};
  for (int nth = 1, fired = true; fired; nth++) {
    fail_nth_allocation(nth);
    dr_status status = dr_cells_encode(&job, &cells, &lines, columns, 2, *codes, *firsts, distinct);
    fired = fault_fired();
    REQUIRE(status == DR_OK || (fired && status == DR_NO_MEMORY));
    for (int line = 0; status == DR_OK && line < LONG_LINES; line++)
      REQUIRE(codes[0][line] == line % 7 && codes[1][line] == line % 5000);
  }
  fail_nth_allocation(0);
  REQUIRE(distinct[0] == 7 && distinct[1] == 5000 && firsts[1][4999] == 4999);
  REQUIRE(dr_cells_count_kinds(&job, &cells, &lines, *counts) == DR_OK);
  REQUIRE(counts[0][DR_KIND_TEXT] == LONG_LINES && counts[1][DR_KIND_TEXT] == LONG_LINES);
  release(&cells);
}

int main(void) {
  test_random_texts();
  test_codes_with_failing_allocations();
  return 0;
}
