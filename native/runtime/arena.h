// Allocations that are checked once and released together. An arena belongs to one thread.
#ifndef DR_RUNTIME_ARENA_H
#define DR_RUNTIME_ARENA_H

#include <stdbool.h>
#include <stddef.h>

// Start with {0}. After any failure, `failed` stays set and every request returns NULL.
typedef struct {
  struct dr_arena_block *newest;
  char *spare; // the rest of the newest block
  size_t spare_bytes;
  unsigned huge_blocks;
  bool failed;
} dr_arena;

// Room for `count` items of `size` bytes, aligned to a cache line.
void *dr_arena_take(dr_arena *arena, size_t count, size_t size);
void *dr_arena_take_zeroed(dr_arena *arena, size_t count, size_t size);

// Free everything, and leave the arena ready for use.
void dr_arena_release(dr_arena *arena);

#define DR_TAKE(arena, type, count) ((type *)dr_arena_take(arena, (size_t)(count), sizeof(type)))
#define DR_TAKE_ZEROED(arena, type, count)                                                         \
  ((type *)dr_arena_take_zeroed(arena, (size_t)(count), sizeof(type)))

#endif
