// Lines of numbers, as in the body of a Matrix Market file: up to two indices, then a value.
#ifndef DR_TEXT_API_H
#define DR_TEXT_API_H

#include "dr.h"

typedef enum { DR_VALUE_NONE, DR_VALUE_INT64, DR_VALUE_UINT64, DR_VALUE_DOUBLE } dr_value_type;

// Indices count from 1 in the text, and from 0 here.
typedef struct {
  int index_count;
  int index_bytes; // 4 or 8
  int64_t index_limits[2];
  void *indices[2];
  dr_value_type value_type;
  void *values;
  int64_t count; // the length of each array
} dr_entries;

typedef enum {
  DR_ENTRY_FINE,
  DR_ENTRY_SURPLUS, // the arrays are too short
  DR_ENTRY_TOO_FEW_FIELDS,
  DR_ENTRY_TOO_MANY_FIELDS,
  DR_ENTRY_BAD_INDEX,
  DR_ENTRY_BAD_VALUE,
} dr_entry_fault;

typedef struct {
  int64_t count;        // lines that are neither blank nor a % comment
  dr_entry_fault fault; // the first one
  int64_t offset;       // where in the text its field starts
} dr_entries_read;

// Parse whole lines, which end in LF, CR or the text's end. Values are none, int64 or double.
dr_status dr_read_entries(dr_job *job, const char *text, int64_t length, const dr_entries *entries,
                          dr_entries_read *result);

// The room that dr_write_entries needs for each entry.
enum { DR_ENTRY_BYTES = 80 };

// Returns the length of the text.
int64_t dr_write_entries(const dr_entries *entries, char *text);

#endif
