// Reading samples in the type that they came in.
#ifndef DR_SGD_ROWS_H
#define DR_SGD_ROWS_H

#include "sgd/api.h"
#include <stddef.h>

// For functions that are specialised by their constant arguments.
#define DR_SPECIALISED static inline __attribute__((always_inline))

// Call function(type, ...) with the type as a constant.
#define DR_WITH_TYPE(type, function, ...)                                                          \
  ((type) == DR_NUMBERS_U8    ? function(DR_NUMBERS_U8, __VA_ARGS__)                               \
   : (type) == DR_NUMBERS_F32 ? function(DR_NUMBERS_F32, __VA_ARGS__)                              \
                              : function(DR_NUMBERS_F64, __VA_ARGS__))

typedef struct {
  const void *values;
  const int32_t *columns; // NULL in a dense row
  int64_t length;
  const int32_t *codes;
  int64_t code_count;
} dr_row;

DR_SPECIALISED size_t dr_number_size(dr_number_type type) {
  return type == DR_NUMBERS_U8 ? 1 : type == DR_NUMBERS_F32 ? sizeof(float) : sizeof(double);
}

DR_SPECIALISED double dr_number(dr_number_type type, const void *data, int64_t index) {
  if (type == DR_NUMBERS_U8)
    return ((const uint8_t *)data)[index];
  return type == DR_NUMBERS_F32 ? ((const float *)data)[index] : ((const double *)data)[index];
}

DR_SPECIALISED int64_t dr_row_number(const dr_samples *samples, int64_t sample) {
  return samples->picked ? samples->picked[sample] : sample;
}

DR_SPECIALISED dr_row dr_row_of(const dr_samples *samples, int64_t sample) {
  int64_t row = dr_row_number(samples, sample);
  int64_t start = samples->starts ? samples->starts[row] : row * samples->dense_width;
  const char *values = samples->values.data;
  values += (size_t)start * dr_number_size(samples->values.type);
  if (samples->starts)
    return (dr_row){values, samples->columns + start, samples->starts[row + 1] - start, NULL, 0};
  const int32_t *codes = samples->codes ? samples->codes + row * samples->code_width : NULL;
  return (dr_row){values, NULL, samples->dense_width, codes, samples->code_width};
}

// An entry of an array that may be NULL for all ones.
DR_SPECIALISED double dr_factor(const double *factors, int64_t index) {
  return factors ? factors[index] : 1;
}

DR_SPECIALISED double dr_target_of(const dr_sgd_problem *problem, int64_t sample) {
  int64_t row = dr_row_number(&problem->samples, sample);
  return dr_number(problem->targets.type, problem->targets.data, row);
}

// The processor follows a longer run by itself.
DR_SPECIALISED void dr_prefetch_bytes(const void *start, size_t bytes) {
  enum { LINE = 64, LONGEST = 2048 };
  uintptr_t end = (uintptr_t)start + (bytes < LONGEST ? bytes : LONGEST);
  for (uintptr_t line = (uintptr_t)start & ~(uintptr_t)(LINE - 1); line < end; line += LINE)
    __builtin_prefetch((const void *)line);
}

DR_SPECIALISED void dr_prefetch_target(const dr_sgd_problem *problem, int64_t sample) {
  const dr_samples *samples = &problem->samples;
  size_t offset = (size_t)dr_row_number(samples, sample) * dr_number_size(problem->targets.type);
  if (problem->targets.data)
    __builtin_prefetch((const char *)problem->targets.data + offset);
}

DR_SPECIALISED void dr_prefetch_sample(const dr_sgd_problem *problem, int64_t sample) {
  const dr_samples *samples = &problem->samples;
  dr_row row = dr_row_of(samples, sample);
  dr_prefetch_bytes(row.values, (size_t)row.length * dr_number_size(samples->values.type));
  if (row.columns)
    dr_prefetch_bytes(row.columns, (size_t)row.length * sizeof *row.columns);
  if (row.codes)
    dr_prefetch_bytes(row.codes, (size_t)row.code_count * sizeof *row.codes);
  dr_prefetch_target(problem, sample);
}

// Where part `part` starts when `count` items are cut into `parts`, the larger parts first.
static inline int64_t dr_part_start(int64_t count, int64_t parts, int64_t part) {
  int64_t larger = count % parts;
  return part * (count / parts) + (part < larger ? part : larger);
}

static inline int64_t dr_part_size(int64_t count, int64_t parts, int64_t part) {
  return count / parts + (part < count % parts);
}

#endif
