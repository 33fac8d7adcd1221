// svmlight text: each line is a label, perhaps qid:N, then index:value pairs, and perhaps a # note.
#ifndef DR_SVMLIGHT_API_H
#define DR_SVMLIGHT_API_H

#include "dr.h"

typedef enum {
  DR_SVMLIGHT_FINE,
  DR_SVMLIGHT_BAD_LABEL,
  DR_SVMLIGHT_BAD_PAIR,
  DR_SVMLIGHT_BAD_VALUE,
} dr_svmlight_fault;

// The caller makes room for a row for each line of the text, and an entry for each colon.
typedef struct {
  double *labels; // NaN for a line that starts with a pair
  int64_t *ends;  // entries up to the end of each row
  int32_t *indices;
  double *values;
  int64_t rows;
  int64_t entries;
  dr_svmlight_fault fault;
  int64_t offset; // where in the text the faulty field starts
} dr_svmlight;

// Parse whole lines, which end in LF, CR or the text's end, up to the first fault.
dr_status dr_read_svmlight(dr_job *job, const char *text, int64_t length, dr_svmlight *found);

#endif
