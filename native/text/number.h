// Decimal text to numbers and back: exact, fast, and the same in every locale.
#ifndef DR_TEXT_NUMBER_H
#define DR_TEXT_NUMBER_H

#include <stdint.h>

// The readers take the longest number that opens [at, end), and return where it stops, or NULL if
// there is none. They skip no blanks and never look at `end`.

// [sign] digits [. digits] [e [sign] digits], to the nearest double; infinity if it is too large.
const char *dr_read_double(const char *at, const char *end, double *value);

// The same, and the exponents that Fortran writes: 2.5D+02, 1Q0 and 0.1-100.
const char *dr_read_fortran_double(const char *at, const char *end, double *value);

// [sign] digits. NULL too if it does not fit.
const char *dr_read_int64(const char *at, const char *end, int64_t *value);

// The writers may use this many bytes at `out`. They return the end of the text, and add no NUL.
enum { DR_NUMBER_BYTES = 32 };

char *dr_write_uint64(char *out, uint64_t value);
char *dr_write_int64(char *out, int64_t value);

// Text that reads back as this finite value, and is as short as any of up to 15 digits that does.
char *dr_write_double(char *out, double value);

#endif
