// Numbers as people write them: either decimal mark, thousands separators, a typographic minus.
#include "table/cell.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "text/number.h"

enum { LONGEST_NUMBER = 400 };

// clang-format off
static const char *const MISSING_MARKS[] = {
    "-", "--", "---", ".", "..", "...", ":", "*", "**", "***", "/", "x", "na", "n/a", "n.a.",
    "<na>", "null", "\\n", "[c]", "[x]", "[z]", "(d)", "(s)", "(x)", "(na)",
    "\xe2\x80\x93", "\xe2\x80\x94", "\xe2\x80\xa6", "\xe2\x88\x92", // dashes and dots in UTF-8
    "\x96", "\x97", "\x85", NULL};                                  // and in Windows code pages
static const char *const BLANK_SEPARATORS[] = {
    " ", "'", "\xa0", "\x92", "\xc2\xa0", "\xe2\x80\xaf", "\xe2\x80\x89", "\xe2\x80\x99", NULL};
static const char *const MINUS_SIGNS[] = {"-", "\xe2\x88\x92", "\xe2\x80\x93", "\x96", NULL};
static const char *const NONFINITE_WORDS[] = {"nan", "inf", "infinity", NULL};
// clang-format on

static bool is_one_of(dr_span text, const char *const *words) {
  size_t length = (size_t)(text.end - text.begin);
  for (; *words; words++)
    if ((**words | 0x20) == (*text.begin | 0x20) && strlen(*words) == length &&
        !strncasecmp(text.begin, *words, length))
      return true;
  return false;
}

// The length of the one of `words` that opens the text, or 0.
static size_t opening(dr_span text, const char *const *words) {
  for (; *words && text.begin < text.end; words++) {
    size_t length = **words == *text.begin ? strlen(*words) : 0;
    if (length && length <= (size_t)(text.end - text.begin) && !memcmp(text.begin, *words, length))
      return length;
  }
  return 0;
}

// Moves a number's characters from a cell to the plain form that C reads.
typedef struct {
  dr_span rest;
  char *out;
} speller;

static inline bool next_is(const speller *s, char c) {
  return s->rest.begin < s->rest.end && *s->rest.begin == c;
}

static inline int copy_digits(speller *s) {
  const char *at = s->rest.begin;
  char *out = s->out;
  while (at < s->rest.end && (uint8_t)(*at - '0') < 10)
    *out++ = *at++;
  int count = (int)(at - s->rest.begin);
  s->rest.begin = at;
  s->out = out;
  return count;
}

// Copy the groups of digits that follow the first. Returns their count, or -1 if they are uneven.
// Groups of two may come before the last, as in the Indian 12,34,567.
static int copy_groups(speller *s, char separator, int leading_digits, bool *separated) {
  int groups = 0, digits = 3;
  for (;; groups++) {
    bool marked = next_is(s, separator);
    size_t length = marked ? 1 : opening(s->rest, BLANK_SEPARATORS);
    if (!length)
      return digits == 3 ? groups : -1;
    *separated |= marked;
    s->rest.begin += length;
    digits = copy_digits(s);
    if (digits != 3 && !(digits == 2 && leading_digits <= 2 && marked && separator == ','))
      return -1;
  }
}

static bool copy_exponent(speller *s) {
  s->rest.begin++;
  *s->out++ = 'e';
  if (next_is(s, '-') || next_is(s, '+'))
    *s->out++ = *s->rest.begin++;
  return copy_digits(s) > 0;
}

// Spell an unsigned number plainly, and tell its kind: DR_CELL_TEXT if it is none.
static dr_cell_kind spell(speller *s, char decimal) {
  bool zero_first = next_is(s, '0'), separated = false;
  int whole = copy_digits(s), groups = 0, fraction = 0;
  bool may_group = whole >= 1 && whole <= 3 && !zero_first;
  if (may_group && !next_is(s, decimal))
    groups = copy_groups(s, decimal == '.' ? ',' : '.', whole, &separated);
  bool pointed = next_is(s, decimal);
  if (pointed) {
    s->rest.begin++;
    *s->out++ = '.';
    fraction = copy_digits(s);
  }
  bool scaled = next_is(s, 'e') || next_is(s, 'E');
  if (groups < 0 || whole + fraction == 0 || (scaled && !copy_exponent(s)) ||
      s->rest.begin < s->rest.end)
    return DR_CELL_TEXT;
  if (!scaled && (pointed ? may_group && !groups && fraction == 3 : separated && groups == 1))
    return DR_CELL_TWOFOLD;
  if (pointed || separated)
    return DR_CELL_MARKED;
  if (scaled || groups)
    return DR_CELL_PLAIN;
  return zero_first && whole > 1 ? DR_CELL_CODE : DR_CELL_INTEGER;
}

// Most labels start with a letter that opens no mark and no name of a number.
static bool is_word(dr_span core) {
  char letter = (char)(*core.begin | 0x20);
  return letter >= 'a' && letter <= 'z' && letter != 'i' && letter != 'n' && letter != 'x';
}

dr_cell_kind dr_cell_read(dr_span core, char decimal, double *value) {
  if (core.begin == core.end)
    return DR_CELL_EMPTY;
  if (core.end - core.begin >= LONGEST_NUMBER)
    return DR_CELL_TEXT;
  if (is_word(core))
    return DR_CELL_TEXT;
  size_t minus = opening(core, MINUS_SIGNS);
  dr_span digits = {core.begin + (minus ? minus : *core.begin == '+'), core.end};
  char plain[LONGEST_NUMBER];
  speller s = {digits, plain};
  dr_cell_kind kind = spell(&s, decimal);
  if (kind != DR_CELL_TEXT) {
    double size = 0;
    dr_read_double(plain, s.out, &size);
    *value = minus ? -size : size;
    return isfinite(size) ? kind : DR_CELL_NONFINITE;
  }
  if (is_one_of(core, MISSING_MARKS))
    return DR_CELL_MISSING;
  if (digits.begin < digits.end && is_one_of(digits, NONFINITE_WORDS)) {
    *value = NAN;
    return DR_CELL_NONFINITE;
  }
  s = (speller){digits, plain};
  return spell(&s, decimal == '.' ? ',' : '.') == DR_CELL_TEXT ? DR_CELL_TEXT : DR_CELL_FOREIGN;
}
