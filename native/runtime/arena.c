#include "runtime/arena.h"
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20, WORTH_A_HUGE_PAGE = HUGE_PAGE / 4 };

struct dr_arena_block {
  struct dr_arena_block *older;
};

static uintptr_t align_up(uintptr_t address, uintptr_t alignment) {
  return (address + alignment - 1) & ~(alignment - 1);
}

void *dr_arena_take(dr_arena *arena, size_t count, size_t size) {
  size_t bytes;
  bool fits = !__builtin_mul_overflow(count, size, &bytes) && bytes < SIZE_MAX / 2;
  // Huge pages spare large arrays most of their page faults and TLB misses.
  bool huge = fits && bytes >= WORTH_A_HUGE_PAGE;
  size_t alignment = huge ? HUGE_PAGE : CACHE_LINE;
  // Arrays that all began at a page's start would compete for the same cache sets.
  size_t stagger = huge ? arena->huge_blocks++ % 32 * 17 * CACHE_LINE : 0;
  if (huge)
    bytes = align_up(bytes + stagger, HUGE_PAGE);
  struct dr_arena_block *block =
      fits && !arena->failed ? malloc(sizeof *block + alignment + bytes) : NULL;
  if (!block) {
    arena->failed = true;
    return NULL;
  }
  block->older = arena->newest;
  arena->newest = block;
  char *start = (char *)align_up((uintptr_t)(block + 1), alignment);
#ifdef MADV_HUGEPAGE
  if (huge)
    madvise(start, bytes, MADV_HUGEPAGE);
#endif
  return start + stagger;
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
