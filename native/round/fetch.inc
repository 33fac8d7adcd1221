// Read entries of any type, byte order and memory order as doubles.

#define EACH_C_TYPE(X)                                                                             \
  X(DR_ENTRY_F64, double)                                                                          \
  X(DR_ENTRY_F32, float)                                                                           \
  X(DR_ENTRY_I8, int8_t)                                                                           \
  X(DR_ENTRY_I16, int16_t)                                                                         \
  X(DR_ENTRY_I32, int32_t)                                                                         \
  X(DR_ENTRY_I64, int64_t)                                                                         \
  X(DR_ENTRY_U8, uint8_t)                                                                          \
  X(DR_ENTRY_U16, uint16_t)                                                                        \
  X(DR_ENTRY_U32, uint32_t)                                                                        \
  X(DR_ENTRY_U64, uint64_t)

ALWAYS_INLINE int size_of(dr_entry_type type) {
  switch (type) {
#define CASE(name, c_type)                                                                         \
  case name:                                                                                       \
    return sizeof(c_type);
    EACH_C_TYPE(CASE)
#undef CASE
  default:
    return 2;
  }
}

ALWAYS_INLINE double read_half(const char *at) {
  uint16_t half;
  memcpy(&half, at, sizeof half);
  uint32_t exponent = half >> 10 & 31, mantissa = half & 1023;
  uint32_t power_bits = exponent == 31 ? 255 : (exponent ? exponent : 1) + 127 - 25;
  power_bits = power_bits << 23 | (uint32_t)(half >> 15) << 31;
  float power;
  memcpy(&power, &power_bits, sizeof power);
  return power * (float)(int32_t)(mantissa | (exponent ? 1024 : 0));
}

ALWAYS_INLINE double read_entry(const char *at, dr_entry_type type, bool swapped) {
  char reversed[8] = {0};
  if (swapped) {
    for (int byte = 0; byte < size_of(type); byte++)
      reversed[byte] = at[size_of(type) - 1 - byte];
    at = reversed;
  }
  switch (type) {
#define CASE(name, c_type)                                                                         \
  case name: {                                                                                     \
    c_type entry;                                                                                  \
    memcpy(&entry, at, sizeof entry);                                                              \
    return (double)entry;                                                                          \
  }
    EACH_C_TYPE(CASE)
#undef CASE
  default:
    return read_half(at);
  }
}

enum { PREFETCH_POSITIONS = 16 };

ALWAYS_INLINE void prefetch_ahead(const char *position, int64_t stride, int64_t size) {
  uintptr_t ahead = (uintptr_t)position + (uintptr_t)(PREFETCH_POSITIONS * stride);
  __builtin_prefetch((const char *)ahead);
  __builtin_prefetch((const char *)(ahead + (uintptr_t)(DR_PATCH_LINES * size - 1)));
}

// A patch whose lines lie across memory, as far as whole vectors go. Returns how far that is.
static int transpose_doubles(const char *first, int64_t stride, int count, double *to,
                             int64_t pitch) {
  int i = 0;
  for (; i + WIDTH <= count; i += WIDTH) {
#pragma GCC unroll 4
    for (int line = 0; line < DR_PATCH_LINES; line += 2) {
      char *pairs[WIDTH];
#pragma GCC unroll 8
      for (int lane = 0; lane < WIDTH; lane++) {
        pairs[lane] = (char *)first + (i + lane) * stride + line * sizeof(double);
        if (line == 0)
          prefetch_ahead(pairs[lane], stride, sizeof(double));
      }
      vec upper, lower;
      load_pairs(pairs, &upper, &lower);
      store(to + line * pitch + i, upper);
      store(to + (line + 1) * pitch + i, lower);
    }
  }
  return i;
}

ALWAYS_INLINE void convert(const dr_array *array, const char *restrict first, dr_window window,
                           dr_entry_type type, bool swapped, double *restrict to, int64_t pitch) {
  int64_t line_stride = array->row_stride, stride = array->col_stride, size = size_of(type);
  if (!swapped && stride == size) {
    for (int line = 0; line < window.lines; line++)
      for (int i = 0; i < window.count; i++)
        to[line * pitch + i] = read_entry(first + line * line_stride + i * size, type, false);
  } else if (!swapped && line_stride == size && window.lines == DR_PATCH_LINES) {
    int done = type == DR_ENTRY_F64 ? transpose_doubles(first, stride, window.count, to, pitch) : 0;
    for (int i = done; i < window.count; i++) {
      prefetch_ahead(first + i * stride, stride, size);
      for (int line = 0; line < DR_PATCH_LINES; line++)
        to[line * pitch + i] = read_entry(first + line * size + i * stride, type, false);
    }
  } else {
    for (int line = 0; line < window.lines; line++)
      for (int i = 0; i < window.count; i++)
        to[line * pitch + i] = read_entry(first + line * line_stride + i * stride, type, swapped);
  }
}

static dr_patch fetch(const dr_array *array, dr_window window, double *room) {
  const char *first =
      array->data + window.line * array->row_stride + window.position * array->col_stride;
  bool aligned = ((uintptr_t)first | (uintptr_t)array->row_stride) % 8 == 0;
  if (array->type == DR_ENTRY_F64 && !array->swapped && array->col_stride == 8 && aligned)
    return (dr_patch){(const double *)first, array->row_stride / 8};

  int64_t pitch = dr_patch_pitch(window.count);
  switch (array->type) {
#define CASE(name, c_type)                                                                         \
  case name:                                                                                       \
    convert(array, first, window, name, array->swapped, room, pitch);                              \
    break;
    EACH_C_TYPE(CASE)
    CASE(DR_ENTRY_F16, uint16_t)
#undef CASE
  }
  return (dr_patch){room, pitch};
}
