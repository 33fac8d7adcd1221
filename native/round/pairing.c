#include "round/pairing.h"

enum { CHUNK_SLOTS = 8192 };

#define FIRST_OF_ROW 0x80000000u

static void sort_by_row(dr_pairing *self, const dr_job *job, const dr_part *graph, uint32_t *rows,
                        uint32_t *starts) {
  for (int64_t i = 0; i < self->count; i++) {
    if (dr_job_cancelled_at(job, i))
      return;
    const dr_edge *edge = &graph->edges[dr_listed(self, i)];
    self->cols[i] = (uint32_t)edge->col;
    rows[i] = (uint32_t)edge->row;
    starts[rows[i] + 1]++;
  }
  for (int32_t row = 0; row < graph->rows; row++) {
    starts[row + 1] += starts[row] & ~FIRST_OF_ROW;
    starts[row] |= FIRST_OF_ROW;
  }
  for (int64_t i = 0; i < self->count && !dr_job_cancelled_at(job, i); i++) {
    uint32_t start = starts[rows[i]], slot = start & ~FIRST_OF_ROW;
    self->row_slots[slot] = (uint32_t)i | (start & FIRST_OF_ROW);
    starts[rows[i]] = slot + 1;
    self->slots[i] = slot;
  }
}

static void cut_into_chunks(dr_pairing *self, int side) {
  for (int64_t first = 0, end; first < self->count; first = end) {
    end = dr_min(first + CHUNK_SLOTS, self->count);
    while (end < self->count &&
           (side ? !(self->row_slots[end] & FIRST_OF_ROW) : self->cols[end] == self->cols[end - 1]))
      end++;
    self->chunks[side][self->chunk_counts[side]++] =
        (dr_chunk){(uint32_t)first, (uint32_t)end, (uint32_t)self->place_count, 0};
    self->largest_chunk = dr_max(self->largest_chunk, end - first + 1);
    if (!side)
      self->place_count += dr_round_up(end - first, DR_PLACE_ALIGNMENT);
  }
}

void dr_pairing_build(dr_pairing *self, const dr_draw *draw, const dr_part *graph,
                      const uint32_t *list, int64_t count, dr_arena *arena) {
  *self = (dr_pairing){.list = list, .count = count};
  self->cols = DR_TAKE(arena, uint32_t, count);
  self->row_slots = DR_TAKE(arena, uint32_t, count);
  self->slots = DR_TAKE(arena, uint32_t, count);
  self->partners = DR_TAKE(arena, uint32_t, count);
  self->places = DR_TAKE(arena, uint32_t, count);
  uint32_t *starts = DR_TAKE_ZEROED(arena, uint32_t, graph->rows + 1);
  for (int side = 0; side < 2; side++)
    self->chunks[side] = DR_TAKE(arena, dr_chunk, count / CHUNK_SLOTS + 1);
  if (!dr_needed(draw, self->chunks[1]))
    return;
  sort_by_row(self, draw->job, graph, self->places, starts);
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

// `starts` gives each item the first index of its line. The second of each new pair takes a uniform
// partner among the line's items so far, and the first takes that partner's old place, so the
// pairing stays uniform as it grows.
static void shuffle_pairs(uint32_t *restrict items, const uint32_t *restrict starts, uint32_t count,
                          uint64_t random) {
  for (uint32_t i = 0; i < count; i += 2) {
    uint32_t other = starts[i] + (uint32_t)dr_random_below(&random, i - starts[i] + 1);
    uint32_t item = items[i];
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
  uint32_t *restrict starts = items + pairing.largest_chunk;
  uint32_t count = list_active(self->active, chunk, items);
  for (uint32_t i = 0, start = 0, last = UINT32_MAX; i < count; i += 2) {
    uint32_t col = pairing.cols[items[i]];
    starts[i] = start += (i - start) & -(uint32_t)(col != last);
    last = col;
  }
  shuffle_pairs(items, starts, count, dr_subkey(self->key, 2 * (uint64_t)index));
  for (uint32_t i = 0; i < count; i++) {
    pairing.places[items[i]] = chunk.first_place + i;
    pairing.mates[chunk.first_place + i] = pairing.slots[items[i]]; // until the rows are paired
  }
  pairing.chunks[0][index].places = count;
}

static void pair_at_rows(void *context, int64_t index, int worker) {
  const level *self = context;
  const dr_pairing pairing = *self->pairing;
  const uint64_t *active = self->active;
  dr_chunk chunk = pairing.chunks[1][index];
  uint32_t *restrict items = pairing.scratch + 2 * worker * pairing.largest_chunk;
  uint32_t *restrict starts = items + pairing.largest_chunk;
  uint32_t count = 0;
  for (uint32_t slot = chunk.first, start = 0; slot < chunk.end; slot++) {
    uint32_t edge = pairing.row_slots[slot] & ~FIRST_OF_ROW;
    start += (count - start) & -(pairing.row_slots[slot] >> 31);
    starts[count] = start;
    items[count] = slot;
    count += active[edge / 64] >> edge % 64 & 1;
  }
  shuffle_pairs(items, starts, count, dr_subkey(self->key, 2 * (uint64_t)index + 1));
  uint32_t *places = starts;
  for (uint32_t i = 0; i < count; i++)
    places[i] = pairing.places[pairing.row_slots[items[i]] & ~FIRST_OF_ROW];
  for (uint32_t i = 0; i < count; i++)
    pairing.partners[items[i]] = places[i ^ 1];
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
  dr_team_run(team, pairing->chunk_counts[0], pair_at_columns, &self);
  dr_team_run(team, pairing->chunk_counts[1], pair_at_rows, &self);
  dr_team_run(team, pairing->chunk_counts[0], fetch_mates, &self);
}
