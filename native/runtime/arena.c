#include "runtime/arena.h"
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum {
  CACHE_LINE = 64,
  SMALL_BLOCK = 8192,
  HUGE_PAGE = 2 << 20,
  WORTH_A_HUGE_PAGE = HUGE_PAGE / 8
};

struct dr_arena_block {
  struct dr_arena_block *older;
};

static uintptr_t align_up(uintptr_t address, uintptr_t alignment) {
  return (address + alignment - 1) & ~(alignment - 1);
}

// Make a new block the one that arrays are cut from.
static bool add_block(dr_arena *arena, size_t bytes) {
  // Huge pages spare large arrays most of their page faults and TLB misses.
  bool huge = bytes >= WORTH_A_HUGE_PAGE;
  size_t alignment = huge ? HUGE_PAGE : CACHE_LINE;
  // Arrays that all began at a page's start would compete for the same cache sets.
  size_t stagger = huge ? arena->huge_blocks++ % 32 * 17 * CACHE_LINE : 0;
#ifndef __SANITIZE_ADDRESS__ // it needs each array in a block of its own size
  bytes = align_up(bytes + stagger, huge ? HUGE_PAGE : SMALL_BLOCK) - stagger;
#endif
  struct dr_arena_block *block = malloc(sizeof *block + alignment + stagger + bytes);
  if (!block)
    return false;
  block->older = arena->newest;
  arena->newest = block;
  char *start = (char *)align_up((uintptr_t)(block + 1), alignment);
#ifdef MADV_HUGEPAGE
  if (huge)
    madvise(start, stagger + bytes, MADV_HUGEPAGE);
#endif
  arena->spare = start + stagger;
  arena->spare_bytes = bytes;
  return true;
}

void *dr_arena_take(dr_arena *arena, size_t count, size_t size) {
  size_t bytes;
  arena->failed |= __builtin_mul_overflow(count, size, &bytes) || bytes >= SIZE_MAX / 2;
  bytes = align_up(bytes + !bytes, CACHE_LINE);
  if (!arena->failed && bytes > arena->spare_bytes)
    arena->failed = !add_block(arena, bytes);
  if (arena->failed)
    return NULL;
  char *array = arena->spare;
  arena->spare += bytes;
  arena->spare_bytes -= bytes;
  return array;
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
  *arena = (dr_arena){0};
}
