// Number the distinct labels of a column, with an open-addressing hash table.
#include <stdlib.h>
#include <string.h>

#include "table/cell.h"

// A label of up to seven bytes is its own key, so most look-ups never touch the text.
enum { SHORT_LABEL = 7, FIRST_BITS = 10, BATCH = 32 };

typedef struct {
  uint64_t key; // 0 marks a free slot
  int64_t code;
} slot;

typedef struct {
  slot *slots;
  int bits;
} label_set;

static inline uint64_t key_of(dr_span label) {
  uint64_t key = 1;
  if (label.end - label.begin <= SHORT_LABEL) {
    for (const char *at = label.begin; at < label.end; at++)
      key = key << 8 | (uint8_t)*at;
    return key;
  }
  for (const char *at = label.begin; at < label.end; at += 8) {
    uint64_t word;
    memcpy(&word, label.end - at < 8 ? label.end - 8 : at, 8);
    key = (key ^ word) * 0xff51afd7ed558ccdu;
    key ^= key >> 32;
  }
  return key | 1ull << 63;
}

static inline uint64_t home(const label_set *set, uint64_t key) {
  return (key ^ key >> 29) * 0x9e3779b97f4a7c15u >> (64 - set->bits);
}

static inline uint64_t after(const label_set *set, uint64_t at) {
  return (at + 1) & ((1ull << set->bits) - 1);
}

static bool grow(label_set *set) {
  label_set larger = {calloc(2ull << set->bits, sizeof(slot)), set->bits + 1};
  if (!larger.slots)
    return false;
  for (uint64_t i = 0; set->slots && i < 1ull << set->bits; i++) {
    if (!set->slots[i].key)
      continue;
    uint64_t at = home(&larger, set->slots[i].key);
    while (larger.slots[at].key)
      at = after(&larger, at);
    larger.slots[at] = set->slots[i];
  }
  free(set->slots);
  *set = larger;
  return true;
}

static bool same_label(const dr_table *table, int64_t column, int64_t line, int64_t other) {
  dr_span a = dr_cell_core(dr_cell_at(table, line, column));
  dr_span b = dr_cell_core(dr_cell_at(table, other, column));
  return a.end - a.begin == b.end - b.begin && !memcmp(a.begin, b.begin, (size_t)(a.end - a.begin));
}

int64_t dr_table_encode(const dr_table *table, int64_t column, const int64_t *lines, int64_t count,
                        int64_t *codes, int64_t *firsts) {
  label_set set = {NULL, FIRST_BITS};
  int64_t distinct = 0;
  for (int64_t first = 0; first < count; first += BATCH) {
    if ((!set.slots || 2 * (distinct + BATCH) > 1ll << set.bits) && !grow(&set)) {
      free(set.slots);
      return -1;
    }
    int64_t size = count - first < BATCH ? count - first : BATCH;
    uint64_t keys[BATCH];
    for (int64_t i = 0; i < size; i++) {
      keys[i] = key_of(dr_cell_core(dr_cell_at(table, lines[first + i], column)));
      __builtin_prefetch(&set.slots[home(&set, keys[i])]);
    }
    for (int64_t i = 0; i < size; i++) {
      uint64_t key = keys[i], at = home(&set, key);
      int64_t line = lines[first + i];
      while (set.slots[at].key &&
             (set.slots[at].key != key ||
              (key >> 63 && !same_label(table, column, line, firsts[set.slots[at].code]))))
        at = after(&set, at);
      if (!set.slots[at].key) {
        firsts[distinct] = line;
        set.slots[at] = (slot){key, distinct++};
      }
      codes[first + i] = set.slots[at].code;
    }
  }
  free(set.slots);
  return distinct;
}
