// A decimal is digits × 10^power = digits × 5^power × 2^power. While the digits and the power of
// five each fit 64 bits, one 128-bit product or quotient holds it exactly enough to round once.
// That covers nearly every number in a data file; the C library converts the rest.
#include "text/number.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef unsigned __int128 uint128;

enum {
  MAX_FIVE = 27,        // 5^27 < 2^63
  MAX_EXACT_TEN = 22,   // 10^22 is a double
  MAX_DIGITS = 19,      // 10^19 < 2^64
  DECIDING_DIGITS = 780 // no boundary between two doubles has more
};

// clang-format off
static const uint64_t FIVES[MAX_FIVE + 1] = {
    1, 5, 25, 125, 625, 3125, 15625, 78125, 390625, 1953125, 9765625, 48828125, 244140625,
    1220703125, 6103515625, 30517578125, 152587890625, 762939453125, 3814697265625, 19073486328125,
    95367431640625, 476837158203125, 2384185791015625, 11920928955078125, 59604644775390625,
    298023223876953125, 1490116119384765625, 7450580596923828125};
static const double TENS[MAX_EXACT_TEN + 1] = {
    1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16,
    1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
// clang-format on

static inline bool is_digit(char c) {
  return (unsigned char)(c - '0') < 10;
}

static inline double power_of_two(int exponent) {
  uint64_t bits = (uint64_t)(exponent + 1023) << 52;
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// The double nearest to digits × 10^power, for digits > 0 and |power| <= MAX_FIVE.
static inline double compose(uint64_t digits, int power) {
  if (digits <= 1ull << 53 && abs(power) <= MAX_EXACT_TEN)
    return power < 0 ? (double)digits / TENS[-power] : (double)digits * TENS[power];
  if (power >= 0)
    return (double)((uint128)digits * FIVES[power]) * power_of_two(power);
  int up = __builtin_clzll(digits), down = __builtin_clzll(FIVES[-power]);
  uint128 dividend = (uint128)(digits << up) << 62;
  uint64_t divisor = FIVES[-power] << down, quotient = (uint64_t)(dividend / divisor);
  // The quotient has at least 62 bits, so its lowest can stand for the remainder.
  quotient |= (uint128)quotient * divisor != dividend;
  return (double)(int64_t)quotient * power_of_two(power + down - up - 62);
}

// Any digits × 10^power. The copy has no decimal point, whose spelling depends on the locale.
static double compose_slowly(const char *at, const char *end, int64_t power) {
  char text[DECIDING_DIGITS + 1 + DR_NUMBER_BYTES + 2], *out = text;
  bool inexact = false;
  for (; at < end; at++) {
    if (*at == '.' || (*at == '0' && out == text))
      continue;
    if (out < text + DECIDING_DIGITS) {
      *out++ = *at;
    } else {
      inexact |= *at != '0';
      power++;
    }
  }
  *out++ = inexact ? '1' : '0';
  *out++ = 'e';
  *dr_write_int64(out, power - 1) = '\0';
  return strtod(text, NULL);
}

static inline const char *read_sign(const char *at, const char *end, bool *negative) {
  *negative = at < end && *at == '-';
  return at + (at < end && (*at == '-' || *at == '+'));
}

// Append a run of digits, modulo 2^64.
static inline const char *read_digits(const char *at, const char *end, uint64_t *digits) {
  uint64_t value = *digits;
  for (; at < end && is_digit(*at); at++)
    value = value * 10 + (uint64_t)(*at - '0');
  *digits = value;
  return at;
}

// The same for runs that are often long: eight at a time, merged in pairs within one word.
static inline const char *read_many_digits(const char *at, const char *end, uint64_t *digits) {
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
  const uint64_t each = 0x0101010101010101;
  for (uint64_t word; end - at >= 8; at += 8) {
    memcpy(&word, at, 8);
    word ^= '0' * each;
    if ((word | (word + 0x76 * each)) & 0x80 * each)
      break;
    word = (word * 10 + (word >> 8)) & 0x00ff00ff00ff00ff;
    word = (word * 100 + (word >> 16)) & 0x0000ffff0000ffff;
    *digits = *digits * 100000000 + (uint32_t)(word * 10000 + (word >> 32));
  }
#endif
  return read_digits(at, end, digits);
}

// Add the exponent that follows, if one does, to `power`.
static inline const char *read_exponent(const char *start, const char *end, bool fortran,
                                        bool has_point, int64_t *power) {
  if (start == end)
    return start;
  char letter = *start | 0x20;
  bool has_letter = letter == 'e' || (fortran && (letter == 'd' || letter == 'q')), negative;
  if (!has_letter && !(fortran && has_point && (*start == '-' || *start == '+')))
    return start;
  const char *first = read_sign(start + has_letter, end, &negative), *at = first;
  int64_t size = 0;
  for (; at < end && is_digit(*at); at++)
    size = size < INT64_MAX / 100 ? size * 10 + (*at - '0') : size;
  // Fortran drops the letter only to make room for a third digit.
  if (has_letter ? at == first : at - first != 3)
    return start;
  *power += negative ? -size : size;
  return at;
}

static inline int64_t significant_digits(const char *at, const char *end, int64_t count) {
  for (; count > MAX_DIGITS && at < end && (*at == '0' || *at == '.'); at++)
    count -= *at == '0';
  return count;
}

static inline __attribute__((always_inline)) const char *
read_decimal(const char *at, const char *end, bool fortran, double *value) {
  bool negative;
  uint64_t digits = 0;
  int64_t power = 0;
  const char *first = read_sign(at, end, &negative), *last = read_digits(first, end, &digits);
  bool has_point = last < end && *last == '.';
  if (has_point) {
    const char *fraction = last + 1;
    last = read_many_digits(fraction, end, &digits);
    power = fraction - last;
  }
  int64_t count = last - first - has_point;
  if (count == 0)
    return NULL;
  const char *stop = read_exponent(last, end, fortran, has_point, &power);
  double size;
  if (significant_digits(first, last, count) > MAX_DIGITS || llabs(power) > MAX_FIVE)
    size = compose_slowly(first, last, power);
  else
    size = digits ? compose(digits, (int)power) : 0;
  *value = negative ? -size : size;
  return stop;
}

const char *dr_read_double(const char *at, const char *end, double *value) {
  return read_decimal(at, end, false, value);
}

const char *dr_read_fortran_double(const char *at, const char *end, double *value) {
  return read_decimal(at, end, true, value);
}

const char *dr_read_int64(const char *at, const char *end, int64_t *value) {
  bool negative;
  uint64_t size = 0;
  const char *first = read_sign(at, end, &negative), *last = read_digits(first, end, &size);
  if (last == first || significant_digits(first, last, last - first) > MAX_DIGITS ||
      size > (uint64_t)INT64_MAX + negative)
    return NULL;
  *value = (int64_t)(negative ? -size : size);
  return last;
}

static inline int count_digits(uint64_t value) {
  int fewest = (64 - __builtin_clzll(value | 1)) * 1233 >> 12; // 1233/4096 is log10(2)
  return fewest + ((value | 1) >= FIVES[fewest] << fewest);
}

// The last `count` digits, with zeros in front if there are fewer.
static inline char *write_digits(char *out, uint64_t value, int count) {
  char *at = out + count;
  for (; at - out >= 2; value /= 100) {
    unsigned pair = (unsigned)(value % 100);
    *--at = (char)('0' + pair % 10);
    *--at = (char)('0' + pair / 10);
  }
  if (at > out)
    *out = (char)('0' + value % 10);
  return out + count;
}

char *dr_write_uint64(char *out, uint64_t value) {
  return write_digits(out, value, count_digits(value));
}

char *dr_write_int64(char *out, int64_t value) {
  *out = '-';
  return dr_write_uint64(out + (value < 0), value < 0 ? -(uint64_t)value : (uint64_t)value);
}

// digits × 10^-decimals, which is not whole, without trailing zeros.
static char *write_fraction(char *out, uint64_t digits, int decimals) {
  for (; digits % 10000 == 0; digits /= 10000)
    decimals -= 4;
  for (; digits % 10 == 0; digits /= 10)
    decimals--;
  int count = count_digits(digits), whole = count > decimals ? count - decimals : 1;
  char *end = write_digits(out + 1, digits, whole + decimals);
  memmove(out, out + 1, (size_t)whole);
  out[whole] = '.';
  return end;
}

static char *write_slowly(char *out, double size) {
  char text[2 * DR_NUMBER_BYTES], *end = out;
  for (int digits = 15; digits <= 17; digits++) {
    snprintf(text, sizeof text, "%.*g", digits, size);
    if (strtod(text, NULL) == size)
      break;
  }
  for (const char *at = text; *at; at++) {
    if (is_digit(*at) || strchr("e+-", *at))
      *end++ = *at;
    else if (end == out || end[-1] != '.') // the locale's decimal point, of any length
      *end++ = '.';
  }
  return end;
}

char *dr_write_double(char *out, double value) {
  *out = '-';
  out += value < 0;
  double size = fabs(value);
  if (!(size < 0x1p63) || (size > 0 && size < 1e-9))
    return write_slowly(out, size);
  if (size == (double)(int64_t)size)
    return dr_write_uint64(out, (uint64_t)size);
  uint64_t bits;
  memcpy(&bits, &size, sizeof bits);
  int exponent = (int)(bits >> 52) - 1023;
  uint64_t mantissa = (bits & ((1ull << 52) - 1)) | 1ull << 52;
  // Start from 14 or 15 significant digits; 17 always read back.
  int decimals = 13 - (exponent * 1233 >> 12);
  for (decimals = decimals < 1 ? 1 : decimals;; decimals++) {
    int shift = 52 - exponent - decimals;
    uint128 scaled = (uint128)mantissa * FIVES[decimals];
    uint64_t digits = (uint64_t)(shift > 0 ? ((scaled >> (shift - 1)) + 1) >> 1 : scaled << -shift);
    if (compose(digits, -decimals) == size)
      return write_fraction(out, digits, decimals);
  }
}
