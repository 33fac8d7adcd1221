// Scratch space that is used many times, and grows when it must.
#ifndef DR_RUNTIME_BUFFER_H
#define DR_RUNTIME_BUFFER_H

#include <stddef.h>
#include <stdlib.h>

// Start with {0}, and end with free(data).
typedef struct {
  void *data;
  size_t bytes;
} dr_buffer;

// Room for at least `bytes`, with the old contents. Returns NULL if memory runs out.
static inline void *dr_buffer_fit(dr_buffer *buffer, size_t bytes) {
  if (!buffer->data || bytes > buffer->bytes) {
    bytes += bytes / 4 + 64;
    void *data = realloc(buffer->data, bytes);
    if (!data)
      return NULL;
    *buffer = (dr_buffer){data, bytes};
  }
  return buffer->data;
}

#define DR_FIT(buffer, type, count) ((type *)dr_buffer_fit(buffer, (size_t)(count) * sizeof(type)))

#endif
