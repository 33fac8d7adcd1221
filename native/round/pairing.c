#include "round/pairing.h"
#include <string.h>

enum { CHUNK_SLOTS = 8192, LOOK_AHEAD = 16 };

static void sort_by_row(const dr_pairing *shared, const dr_job *job, const dr_graph *graph,
                        uint32_t *starts) {
  const dr_pairing self = *shared;
  const int32_t *rows = graph->lines[DR_ROW];
  for (int64_t i = 0; i < self.count; i++)
    starts[rows[i] + 1]++;
  for (int32_t row = 0; row < graph->rows; row++)
    starts[row + 1] += starts[row];
  for (int64_t i = 0; i < self.count && !dr_job_cancelled_at(job, i); i++)
    self.slots[i] = starts[rows[i]]++;
  for (int64_t i = 0; i < self.count && !dr_job_cancelled_at(job, i); i++) {
    __builtin_prefetch(&self.row_slots[self.slots[dr_min(i + 4 * LOOK_AHEAD, self.count - 1)]], 1);
    self.row_slots[self.slots[i]] = (uint32_t)i;
  }
  // Each row's number goes to its first slot, and the largest so far to the others.
  memset(self.lines[1], 0, (size_t)self.count * sizeof(uint32_t));
  for (int32_t row = 0; row < graph->rows; row++)
    self.lines[1][starts[row]] = (uint32_t)row + 1;
  for (int64_t slot = 0, row = 0; slot < self.count; slot++)
    self.lines[1][slot] = (uint32_t)(row = dr_max(row, self.lines[1][slot]));
}

static void cut_into_chunks(dr_pairing *self, int side) {
  for (int64_t first = 0, end; first < self->count; first = end) {
    end = dr_min(first + CHUNK_SLOTS, self->count);
    while (end < self->count && self->lines[side][end] == self->lines[side][end - 1])
      end++;
    self->chunks[side][self->chunk_counts[side]++] =
        (dr_chunk){(uint32_t)first, (uint32_t)end, (uint32_t)self->place_count, 0};
    self->largest_chunk = dr_max(self->largest_chunk, end - first + 1);
    if (!side)
      self->place_count += dr_round_up(end - first, DR_PLACE_ALIGNMENT);
  }
}

void dr_pairing_build(dr_pairing *self, const dr_draw *draw, const dr_graph *graph,
                      dr_arena *arena) {
  int64_t count = graph->count;
  *self = (dr_pairing){.count = count};
  self->lines[0] = (uint32_t *)graph->lines[DR_COL];
  self->lines[1] = DR_TAKE(arena, uint32_t, count + 1);
  self->row_slots = DR_TAKE(arena, uint32_t, count);
  self->slots = DR_TAKE(arena, uint32_t, count);
  self->partners = DR_TAKE(arena, uint32_t, count);
  self->places = DR_TAKE(arena, uint32_t, count);
  uint32_t *starts = DR_TAKE_ZEROED(arena, uint32_t, graph->rows + 1);
  for (int side = 0; side < 2; side++)
    self->chunks[side] = DR_TAKE(arena, dr_chunk, count / CHUNK_SLOTS + 1);
  if (!dr_needed(draw, self->chunks[1]))
    return;
  sort_by_row(self, draw->job, graph, starts);
  if (dr_job_cancelled(draw->job))
    return;
  for (int side = 0; side < 2; side++)
    cut_into_chunks(self, side);
  self->mates = DR_TAKE(arena, uint32_t, self->place_count);
  int64_t room = 2 * self->largest_chunk * dr_team_size(draw->team);
  self->scratch = dr_needed(draw, DR_TAKE(arena, uint32_t, room));
}

typedef struct {
  dr_pairing *pairing;
  const uint64_t *active;
  uint64_t key;
} level;

// Items are in order of their lines. The second of each new pair takes a uniform partner among its
// line's items so far, and the first takes that partner's old place, so the pairing stays uniform
// as it grows.
static void shuffle_pairs(uint32_t *restrict items, uint32_t count, const uint32_t *restrict lines,
                          uint64_t random) {
  for (uint64_t i = 0, earlier = 0, last = UINT64_MAX; i < count; i += 2) {
    uint32_t item = items[i], line = lines[item];
    earlier = (earlier + 2) & -(uint64_t)(line == last);
    last = line;
    uint64_t other = i - dr_random_below(&random, earlier + 1);
    items[i] = items[other];
    items[other] = item;
  }
}

static inline uint32_t list_active(const uint64_t *active, dr_chunk chunk, uint32_t *items) {
  uint32_t count = 0;
  for (uint32_t base = chunk.first & ~63u; base < chunk.end; base += 64) {
    uint64_t word = active[base / 64];
    if (base < chunk.first)
      word &= UINT64_MAX << (chunk.first - base);
    if (chunk.end - base < 64)
      word &= ~(UINT64_MAX << (chunk.end - base));
    for (; word; word &= word - 1)
      items[count++] = base + (uint32_t)__builtin_ctzll(word);
  }
  return count;
}

static void pair_at_columns(void *context, int64_t index, int worker) {
  const level *self = context;
  const dr_pairing pairing = *self->pairing;
  dr_chunk chunk = pairing.chunks[0][index];
  uint32_t *restrict items = pairing.scratch + 2 * worker * pairing.largest_chunk;
  uint32_t *restrict mates = pairing.mates + chunk.first_place;
  uint32_t count = list_active(self->active, chunk, items);
  shuffle_pairs(items, count, pairing.lines[0], dr_subkey(self->key, 2 * (uint64_t)index));
#pragma GCC unroll 2
  for (uint32_t i = 0; i < count; i++) {
    pairing.places[items[i]] = chunk.first_place + i;
    mates[i] = pairing.slots[items[i]]; // until the rows are paired
  }
  pairing.chunks[0][index].places = count;
}

static void pair_at_rows(void *context, int64_t index, int worker) {
  const level *self = context;
  const dr_pairing pairing = *self->pairing;
  const uint64_t *active = self->active;
  dr_chunk chunk = pairing.chunks[1][index];
  uint32_t *restrict items = pairing.scratch + 2 * worker * pairing.largest_chunk;
  uint32_t *restrict places = items + pairing.largest_chunk;
  uint64_t count = 0;
#pragma GCC unroll 4
  for (uint64_t slot = chunk.first; slot < chunk.end; slot++) {
    uint32_t edge = pairing.row_slots[slot];
    items[count] = (uint32_t)slot;
    count += active[edge / 64] >> edge % 64 & 1;
  }
  shuffle_pairs(items, (uint32_t)count, pairing.lines[1],
                dr_subkey(self->key, 2 * (uint64_t)index + 1));
#pragma GCC unroll 4
  for (uint64_t i = 0; i < count; i++)
    places[i] = pairing.places[pairing.row_slots[items[i]]];
  for (uint64_t i = 0; i < count; i += 2) {
    pairing.partners[items[i]] = places[i + 1];
    pairing.partners[items[i + 1]] = places[i];
  }
}

// Fetched rather than sent: threads that wrote all over one array would fight for its cache lines.
static void fetch_mates(void *context, int64_t index, int worker) {
  (void)worker;
  const dr_pairing *pairing = ((level *)context)->pairing;
  dr_chunk chunk = pairing->chunks[0][index];
  uint32_t *restrict mates = pairing->mates + chunk.first_place;
  const uint32_t *restrict partners = pairing->partners;
  for (uint32_t i = 0; i < chunk.places; i++)
    mates[i] = partners[mates[i]];
}

void dr_pairing_draw(dr_pairing *pairing, dr_team *team, const uint64_t *active, uint64_t key) {
  level self = {pairing, active, key};
  dr_team_share(team, pairing->chunk_counts[0], pair_at_columns, &self);
  dr_team_share(team, pairing->chunk_counts[1], pair_at_rows, &self);
  dr_team_share(team, pairing->chunk_counts[0], fetch_mates, &self);
}
