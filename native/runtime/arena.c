#include "runtime/arena.h"
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

struct dr_arena_block {
  struct dr_arena_block *older;
};

static uintptr_t align_up(uintptr_t address, uintptr_t alignment) {
  return (address + alignment - 1) & ~(alignment - 1);
}

// Huge pages spare large arrays most of their page faults and TLB misses.
static void prefer_huge_pages(uintptr_t start, size_t bytes) {
#ifdef MADV_HUGEPAGE
  uintptr_t first = align_up(start, HUGE_PAGE);
  uintptr_t last = (start + bytes) & ~(uintptr_t)(HUGE_PAGE - 1);
  if (first < last)
    madvise((void *)first, last - first, MADV_HUGEPAGE);
#else
  (void)start;
  (void)bytes;
#endif
}

void *dr_arena_take(dr_arena *arena, size_t count, size_t size) {
  size_t bytes;
  struct dr_arena_block *block = NULL;
  if (!arena->failed && !__builtin_mul_overflow(count, size, &bytes) && bytes < SIZE_MAX / 2)
    block = malloc(sizeof *block + CACHE_LINE + bytes);
  if (!block) {
    arena->failed = true;
    return NULL;
  }
  block->older = arena->newest;
  arena->newest = block;
  uintptr_t start = align_up((uintptr_t)(block + 1), CACHE_LINE);
  prefer_huge_pages(start, bytes);
  return (void *)start;
}

void *dr_arena_take_zeroed(dr_arena *arena, size_t count, size_t size) {
  void *room = dr_arena_take(arena, count, size);
  return room ? memset(room, 0, count * size) : NULL;
}

void dr_arena_release(dr_arena *arena) {
  while (arena->newest) {
    struct dr_arena_block *older = arena->newest->older;
    free(arena->newest);
    arena->newest = older;
  }
  arena->failed = false;
}
