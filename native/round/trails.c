// Clear the lowest bit of every edge at once, level after level.
//
// With all sums whole, the edges that have the bit (the active ones) meet every line an even number
// of times. Paired at each line, they chain into closed trails, and one coin for each trail moves
// its edges alternately up and down by that bit. The pairings must be fresh and uniform: with any
// fixed pairing, edges of one line can be positively correlated.
//
// A trail is a linked list in random memory order. To walk many pieces at once, every so many pairs
// is a post. A walk from one end of a post labels the pairs up to the next post with that end; the
// posts alone are then coloured, which is little work.
#include "round/bits.h"
#include <string.h>

enum { POST_SPACING = DR_PLACE_ALIGNMENT, WALKERS = 24, TASK_WORDS = 128 };
// A place's colour is colours[its pair's label ^ its parity]. Trails without a post use the labels
// of a dummy end that goes down, and its partner that goes up.
enum { DOWN, UP, UNCOLOURED };
#define NONE UINT32_MAX

typedef struct {
  const dr_draw *draw;
  const dr_part *graph;
  int64_t *values;
  dr_pairing pairing;
  int64_t words;
  int first_bit, end_bit, bit;
  uint64_t *planes; // the values' bits, one plane for each level
  uint64_t *active, *carries;
  uint64_t key;
  uint32_t *labels[2]; // of each pair, in either array: two threads then share no cache line
  uint32_t *links;     // from each end of a post to the end at which its walk arrives
  uint8_t *colours;    // of each end
  uint32_t dummy_end;
  // Only if some edges are pulled.
  int8_t *edge_pulls, *place_pulls;
  int32_t *end_pulls;
} trails;

// Two threads may walk one piece from its two ends. What they write then means the same.
static inline uint32_t peek(const uint32_t *at) {
  return __atomic_load_n(at, __ATOMIC_RELAXED);
}

static inline void poke(uint32_t *at, uint32_t value) {
  __atomic_store_n(at, value, __ATOMIC_RELAXED);
}

static inline uint32_t label_of(const trails *self, uint32_t place) {
  uint32_t first = peek(&self->labels[0][place / 2]), second = peek(&self->labels[1][place / 2]);
  return first < second ? first : second;
}

static inline uint32_t place_of(uint32_t end) {
  return end / 2 * POST_SPACING + end % 2;
}

static inline uint32_t end_of(uint32_t place) {
  return place / POST_SPACING * 2 + place % 2;
}

static inline uint32_t last_end(dr_chunk chunk) {
  return end_of((uint32_t)dr_round_up(chunk.first_place + chunk.places, POST_SPACING));
}

// One bit of each of 64 bytes. The product gathers eight of them in its top byte.
static inline uint64_t plane_of(const uint64_t bytes[8], int bit) {
  uint64_t plane = 0;
  for (int i = 0; i < 8; i++)
    plane |= (bytes[i] >> bit & 0x0101010101010101) * 0x0102040810204080 >> 56 << 8 * i;
  return plane;
}

static void slice_values(void *context, int64_t task, int worker) {
  (void)worker;
  const trails self = *(trails *)context;
  for (int64_t word = task * TASK_WORDS; word < dr_min((task + 1) * TASK_WORDS, self.words);
       word++) {
    for (int first = self.first_bit; first < self.end_bit; first += 8) {
      union {
        uint8_t bytes[64];
        uint64_t words[8]; // little-endian, as every supported processor is
      } block = {0};
      for (int64_t i = 0; i < dr_min(64, self.pairing.count - 64 * word); i++)
        block.bytes[i] = (uint8_t)(self.values[dr_listed(&self.pairing, 64 * word + i)] >> first);
      for (int bit = first; bit < dr_min(first + 8, self.end_bit); bit++)
        self.planes[(bit - self.first_bit) * self.words + word] =
            plane_of(block.words, bit - first);
    }
    self.active[word] = self.planes[word];
  }
}

static void clear_labels(void *context, int64_t index, int worker) {
  (void)worker;
  trails *self = context;
  dr_chunk chunk = self->pairing.chunks[0][index];
  for (int copy = 0; copy < 2; copy++)
    memset(self->labels[copy] + chunk.first_place / 2, 0xff, chunk.places / 2 * sizeof(uint32_t));
  for (uint32_t end = end_of(chunk.first_place); end < last_end(chunk); end++) {
    self->labels[0][place_of(end) / 2] = end & ~1u;
    self->links[end] = NONE;
    self->colours[end] = UNCOLOURED;
  }
}

static void walk_between_posts(void *context, int64_t index, int worker) {
  const trails *self = context;
  const uint32_t *mates = self->pairing.mates;
  uint32_t *labels = self->labels[worker % 2], *links = self->links;
  dr_chunk chunk = self->pairing.chunks[0][index];
  uint32_t next_end = end_of(chunk.first_place), end_limit = last_end(chunk);
  uint32_t origins[WALKERS], places[WALKERS];
  for (int walking = 0; !dr_job_cancelled(self->draw->job);) {
    for (; walking < WALKERS && next_end < end_limit; next_end++) {
      origins[walking] = next_end;
      places[walking] = mates[place_of(next_end)];
      walking += peek(&links[next_end]) == NONE;
    }
    if (!walking)
      return;
    for (int i = 0; i < walking; i++) {
      uint32_t place = places[i];
      if (__builtin_expect(place % POST_SPACING < 2, 0)) {
        poke(&links[origins[i]], end_of(place));
        poke(&links[end_of(place)], origins[i]);
        origins[i] = origins[--walking];
        places[i] = places[walking];
      } else {
        poke(&labels[place / 2], origins[i] ^ 1 ^ place % 2);
        places[i] = mates[place ^ 1];
      }
    }
  }
}

static void gather_pulls(trails *self) {
  memset(self->end_pulls, 0, self->dummy_end * sizeof *self->end_pulls);
  for (int64_t word = 0; word < self->words; word++)
    for (uint64_t rest = self->active[word]; rest; rest &= rest - 1) {
      int64_t edge = 64 * word + __builtin_ctzll(rest);
      uint32_t place = self->pairing.places[edge], label = label_of(self, place);
      self->place_pulls[place] = self->edge_pulls[edge];
      if (label != NONE)
        self->end_pulls[label ^ place % 2] += self->edge_pulls[edge];
    }
}

// The colour of a trail's lowest place. `slope` is how much the pulls want that place to go up.
static inline uint8_t toss(const trails *self, uint32_t lowest_place, int64_t slope) {
  return slope ? slope > 0 : dr_subkey(~self->key, lowest_place) & 1;
}

static void colour_trail(trails *self, uint32_t first) {
  int64_t slope = 0;
  uint32_t end = first;
  if (self->end_pulls)
    do
      slope += self->end_pulls[end] - self->end_pulls[end ^ 1];
    while ((end = self->links[end] ^ 1) != first);
  uint8_t colour = toss(self, place_of(first), slope);
  do {
    self->colours[end] = colour;
    self->colours[end ^ 1] = !colour;
  } while ((end = self->links[end] ^ 1) != first);
}

static void colour_posts(trails *self) {
  if (self->end_pulls)
    gather_pulls(self);
  for (int64_t index = 0; index < self->pairing.chunk_counts[0]; index++) {
    dr_chunk chunk = self->pairing.chunks[0][index];
    for (uint32_t end = end_of(chunk.first_place); end < last_end(chunk); end += 2)
      if (self->colours[end] == UNCOLOURED)
        colour_trail(self, end);
  }
}

// A trail that met no post. Its colours do not depend on where it is entered.
static uint32_t label_short_trail(const trails *self, uint32_t first) {
  const uint32_t *mates = self->pairing.mates;
  uint32_t lowest = first, place = first;
  int64_t slope = 0;
  do {
    lowest = place < lowest ? place : lowest;
    if (self->place_pulls)
      slope += self->place_pulls[place] - self->place_pulls[place ^ 1];
  } while ((place = mates[place ^ 1]) != first);
  uint32_t odd = lowest % 2, colour = toss(self, lowest ^ odd, odd ? -slope : slope) ^ odd;
  do
    poke(&self->labels[0][place / 2], self->dummy_end ^ colour ^ place % 2);
  while ((place = mates[place ^ 1]) != first);
  return self->dummy_end ^ colour ^ first % 2;
}

// The values are added to as in a bit-serial adder: an edge that goes up carries into the next bit.
static void move_edges(void *context, int64_t task, int worker) {
  (void)worker;
  const trails self = *(trails *)context;
  const uint64_t *plane = self.planes + (self.bit - self.first_bit) * self.words;
  for (int64_t word = task * TASK_WORDS; word < dr_min((task + 1) * TASK_WORDS, self.words);
       word++) {
    const uint32_t *places = self.pairing.places + 64 * word;
    uint64_t carries = self.carries[word] & plane[word];
    for (uint64_t rest = self.active[word]; rest; rest &= rest - 1) {
      int edge = __builtin_ctzll(rest);
      uint32_t place = places[edge], label = label_of(&self, place);
      if (__builtin_expect(label == NONE, 0))
        label = label_short_trail(context, place);
      carries |= (uint64_t)self.colours[label ^ place % 2] << edge;
    }
    self.carries[word] = carries;
    if (self.bit + 1 < self.end_bit)
      self.active[word] = plane[self.words + word] ^ carries;
  }
}

static void add_carries(void *context, int64_t task, int worker) {
  (void)worker;
  const trails self = *(trails *)context;
  int64_t end = dr_min(64 * TASK_WORDS * (task + 1), self.pairing.count);
  for (int64_t i = 64 * TASK_WORDS * task; i < end; i++) {
    int64_t *value = &self.values[dr_listed(&self.pairing, i)];
    int64_t carry = (int64_t)(self.carries[i / 64] >> i % 64 & 1);
    *value = ((*value >> self.end_bit) + carry) << self.end_bit;
  }
}

static void run_levels(trails *self, int64_t work) {
  const dr_draw *draw = self->draw;
  int64_t tasks = dr_round_up(self->words, TASK_WORDS) / TASK_WORDS;
  dr_team_share(draw->team, tasks, slice_values, self);
  for (self->bit = self->first_bit; self->bit < self->end_bit; self->bit++) {
    self->key = dr_subkey(dr_subkey(draw->key, DR_STAGE_BITS), (uint64_t)self->bit);
    dr_pairing_draw(&self->pairing, draw->team, self->active, self->key);
    dr_team_share(draw->team, self->pairing.chunk_counts[0], clear_labels, self);
    dr_team_share(draw->team, self->pairing.chunk_counts[0], walk_between_posts, self);
    if (dr_job_cancelled(draw->job))
      return;
    colour_posts(self);
    dr_team_share(draw->team, tasks, move_edges, self);
    dr_job_advance(draw->job, work / (self->end_bit - self->first_bit));
  }
  dr_team_share(draw->team, tasks, add_carries, self);
}

static void note_pulls(trails *self, dr_arena *arena) {
  bool any = false;
  for (int64_t i = 0; !any && i < self->pairing.count; i++)
    any = dr_is_pulled(&self->graph->edges[dr_listed(&self->pairing, i)]) &&
          dr_fraction_of((uint64_t)self->values[dr_listed(&self->pairing, i)]);
  if (!any)
    return;
  self->place_pulls = DR_TAKE(arena, int8_t, self->pairing.place_count);
  self->end_pulls = DR_TAKE(arena, int32_t, self->dummy_end);
  self->edge_pulls = DR_TAKE(arena, int8_t, self->pairing.count);
  for (int64_t i = 0; self->edge_pulls && i < self->pairing.count; i++)
    self->edge_pulls[i] = (int8_t)dr_pull_of(&self->graph->edges[dr_listed(&self->pairing, i)]);
}

static void prepare(trails *self, dr_arena *arena) {
  self->words = dr_round_up(self->pairing.count, 64) / 64;
  self->dummy_end = end_of((uint32_t)self->pairing.place_count);
  if (self->draw->spaces->miss)
    note_pulls(self, arena);
  self->planes = DR_TAKE(arena, uint64_t, (self->end_bit - self->first_bit) * self->words);
  self->active = DR_TAKE(arena, uint64_t, self->words);
  self->carries = DR_TAKE_ZEROED(arena, uint64_t, self->words);
  self->labels[0] = self->labels[1] = DR_TAKE(arena, uint32_t, self->pairing.place_count / 2);
  if (self->draw->team)
    self->labels[1] = DR_TAKE(arena, uint32_t, self->pairing.place_count / 2);
  self->links = DR_TAKE(arena, uint32_t, self->dummy_end);
  self->colours = dr_needed(self->draw, DR_TAKE(arena, uint8_t, self->dummy_end + 2));
  if (self->colours) {
    self->colours[self->dummy_end] = DOWN;
    self->colours[self->dummy_end + 1] = UP;
  }
}

void dr_clear_bits(const dr_draw *draw, const dr_part *graph, const dr_pairing *pairing,
                   int64_t *values, int end_bit, int64_t work) {
  if (dr_draw_stopped(draw))
    return;
  uint64_t all_bits = (uint64_t)1 << end_bit;
  for (int64_t i = 0; i < pairing->count; i++)
    all_bits |= (uint64_t)values[dr_listed(pairing, i)];
  trails self = {
      draw, graph, values, *pairing, .first_bit = __builtin_ctzll(all_bits), .end_bit = end_bit};
  if (self.first_bit == end_bit)
    return;
  dr_arena arena = {0};
  prepare(&self, &arena);
  if (!dr_draw_stopped(draw))
    run_levels(&self, work);
  dr_arena_release(&arena);
}
