// Numbers as people write them: either decimal mark, thousands separators, a typographic minus, a
// currency or percent sign. And the marks that stand for a value that is not given.
#include "cells/cell.h"

#include <math.h>
#include <strings.h>

#include "text/number.h"

enum { LONGEST_NUMBER = 400, LONGEST_BRACKETS = 24, EXACT_DIGITS = 16, MOST_DECIMALS = 22 };

// Each list has UTF-8 first, and then the Windows code pages.
// clang-format off
static const char *const WORD_MARKS[] = {
    "x", "s", "na", "n/a", "n.a.", "np", "n.p.", "null", "redacted", "suppressed", NULL};
static const char *const SIGN_MARKS[] = {
    "-", "--", "---", ".", "..", "...", ":", "*", "**", "***", "/", "?", "<na>", "\\n",
    "(d)", "(s)", "(x)", "(z)", "(na)",
    "\xe2\x80\x93", "\xe2\x80\x94", "\xe2\x80\xa6", "\xe2\x88\x92", "\x96", "\x97", "\x85", NULL};
static const char *const BELOW_SIGNS[] = {"<=", "<", "\xe2\x89\xa4", NULL};
static const char *const SPACES[] = {" ", "\xc2\xa0", "\xe2\x80\xaf", "\xe2\x80\x89", "\xa0", NULL};
static const char *const APOSTROPHES[] = {"'", "\xe2\x80\x99", "\x92", NULL};
static const char *const MINUS_SIGNS[] = {"-", "\xe2\x88\x92", "\xe2\x80\x93", "\x96", NULL};
static const char *const CURRENCIES[] = {
    "$", "\xe2\x82\xac", "\xc2\xa3", "\xc2\xa5", "\x80", "\xa3", "\xa5", NULL};
static const char *const NONFINITE_WORDS[] = {"nan", "inf", "infinity", NULL};
// clang-format on

static bool is_digit(char c) {
  return (uint8_t)(c - '0') < 10;
}

static bool is_letter(char c) {
  return (uint8_t)((c | 0x20) - 'a') < 26;
}

static bool is_one_of(dr_span text, const char *const *words) {
  size_t length = (size_t)(text.end - text.begin);
  for (; *words && length; words++)
    if ((**words | 0x20) == (*text.begin | 0x20) && strlen(*words) == length &&
        !strncasecmp(text.begin, *words, length))
      return true;
  return false;
}

// Step over the one of `words` that opens the text, if one does.
static bool skip(dr_span *text, const char *const *words) {
  for (; *words && text->begin < text->end; words++) {
    size_t length = **words == *text->begin ? strlen(*words) : 0;
    if (length && length <= (size_t)(text->end - text->begin) &&
        !memcmp(text->begin, *words, length)) {
      text->begin += length;
      return true;
    }
  }
  return false;
}

static bool skip_byte(dr_span *text, char c) {
  bool found = text->begin < text->end && *text->begin == c;
  text->begin += found;
  return found;
}

dr_number_text dr_take_apart(dr_span core) {
  dr_number_text number = {.negative = skip(&core, MINUS_SIGNS), .suffix = {core.end, core.end}};
  if (!number.negative)
    skip_byte(&core, '+');
  number.prefix.begin = core.begin;
  bool prefixed = skip(&core, CURRENCIES);
  if (prefixed)
    skip(&core, SPACES);
  number.prefix.end = core.begin;
  if (prefixed && !number.negative)
    number.negative = skip(&core, MINUS_SIGNS);
  const char *last = core.end;
  while (last > core.begin && !is_digit(last[-1]))
    last--;
  dr_span tail = {last, core.end};
  skip(&tail, SPACES);
  if (!prefixed && (skip_byte(&tail, '%') || skip(&tail, CURRENCIES)) && tail.begin == tail.end)
    number.suffix.begin = last;
  number.digits = (dr_span){core.begin, number.suffix.begin};
  return number;
}

// Moves a number's characters from a cell to the plain form that C reads.
typedef struct {
  dr_span rest;
  char *out;
} speller;

static inline int copy_digits(speller *s) {
  const char *first = s->rest.begin;
  while (s->rest.begin < s->rest.end && is_digit(*s->rest.begin))
    *s->out++ = *s->rest.begin++;
  return (int)(s->rest.begin - first);
}

// Copy the groups of digits that follow the first. Returns their count, or -1 if they are uneven.
// Groups of two may come before the last, as in the Indian 12,34,567.
static int copy_groups(speller *s, char separator, int leading_digits, bool *separated) {
  int groups = 0, digits = 3;
  for (;; groups++) {
    bool marked = skip_byte(&s->rest, separator);
    if (!marked && !skip(&s->rest, SPACES) && !skip(&s->rest, APOSTROPHES))
      return digits == 3 ? groups : -1;
    *separated |= marked;
    digits = copy_digits(s);
    if (digits != 3 && !(digits == 2 && leading_digits <= 2 && marked && separator == ','))
      return -1;
  }
}

static bool copy_exponent(speller *s, int64_t *exponent) {
  *s->out++ = 'e';
  const char *first = s->out;
  if (skip_byte(&s->rest, '-'))
    *s->out++ = '-';
  else
    skip_byte(&s->rest, '+');
  return copy_digits(s) > 0 && dr_read_int64(first, s->out, exponent);
}

static bool is_above_2_to_53(const char *digits, int64_t count) {
  for (; count && *digits == '0'; count--)
    digits++;
  return count > EXACT_DIGITS ||
         (count == EXACT_DIGITS && memcmp(digits, "9007199254740992", EXACT_DIGITS) > 0);
}

// Read a number without its sign and unit. The kind is DR_KIND_TEXT if it is none.
static dr_reading read_digits(dr_span digits, char decimal) {
  char plain[LONGEST_NUMBER];
  speller s = {digits, plain};
  bool separated = false;
  int whole = copy_digits(&s), groups = 0, fraction = 0;
  bool zero_first = whole && *plain == '0', may_group = whole >= 1 && whole <= 3 && !zero_first;
  if (may_group)
    groups = copy_groups(&s, decimal == '.' ? ',' : '.', whole, &separated);
  bool is_long = is_above_2_to_53(plain, s.out - plain), pointed = skip_byte(&s.rest, decimal);
  if (pointed) {
    *s.out++ = '.';
    fraction = copy_digits(&s);
  }
  int64_t exponent = 0;
  bool scaled = skip_byte(&s.rest, 'e') || skip_byte(&s.rest, 'E');
  if (groups < 0 || whole + fraction == 0 || (scaled && !copy_exponent(&s, &exponent)) ||
      s.rest.begin < s.rest.end)
    return (dr_reading){.kind = DR_KIND_TEXT};

  dr_reading reading = {.kind = DR_KIND_INTEGER, .decorated = groups > 0};
  dr_read_double(plain, s.out, &reading.value);
  reading.decimals = (int)fmax(0, fmin(MOST_DECIMALS, fraction - (double)exponent));
  reading.twofold =
      !scaled && (pointed ? may_group && !groups && fraction == 3 : separated && groups == 1);
  reading.own_mark = (pointed || separated) && !reading.twofold;
  if (!isfinite(reading.value))
    reading.kind = DR_KIND_NONFINITE;
  else if (zero_first && whole > 1 && !pointed && !scaled)
    reading.kind = DR_KIND_CODE;
  else if (is_long && !scaled)
    reading.kind = DR_KIND_LONG;
  else if (pointed || scaled)
    reading.kind = DR_KIND_DECIMAL;
  return reading;
}

// Such as [c] or [REDACTED], but not the interval [0, 5].
static bool is_bracketed_word(dr_span core) {
  if (*core.begin != '[' || core.end[-1] != ']' || core.end - core.begin > LONGEST_BRACKETS)
    return false;
  const char *at = core.begin + 1;
  while (is_letter(*at) || *at == ' ')
    at++;
  return at == core.end - 1;
}

// Such as <5 or <0.1%.
static bool is_bound(dr_span core) {
  if (!skip(&core, BELOW_SIGNS))
    return false;
  dr_span digits = dr_take_apart(dr_trim(core)).digits;
  return read_digits(digits, '.').kind != DR_KIND_TEXT ||
         read_digits(digits, ',').kind != DR_KIND_TEXT;
}

dr_reading dr_read_core(dr_span core, char decimal) {
  const dr_reading mark = {.kind = DR_KIND_MARK}, text = {.kind = DR_KIND_TEXT};
  const dr_reading nonfinite = {.kind = DR_KIND_NONFINITE, .value = NAN};
  if (core.begin == core.end)
    return (dr_reading){.kind = DR_KIND_BLANK};
  if (core.end - core.begin >= LONGEST_NUMBER)
    return text;
  if (is_letter(*core.begin)) {
    if (is_one_of(core, WORD_MARKS))
      return mark;
    return is_one_of(core, NONFINITE_WORDS) ? nonfinite : text;
  }
  dr_number_text number = dr_take_apart(core);
  dr_reading reading = read_digits(number.digits, decimal);
  if (reading.kind != DR_KIND_TEXT) {
    reading.value = number.negative ? -reading.value : reading.value;
    reading.decorated |= number.digits.begin > core.begin + (*core.begin == '-');
    reading.decorated |= number.digits.end < core.end;
    return reading;
  }
  if (is_one_of(core, SIGN_MARKS) || is_bracketed_word(core) || is_bound(core))
    return mark;
  if (is_one_of(number.digits, NONFINITE_WORDS))
    return nonfinite;
  reading.other_mark = read_digits(number.digits, decimal == '.' ? ',' : '.').kind != DR_KIND_TEXT;
  return reading;
}
