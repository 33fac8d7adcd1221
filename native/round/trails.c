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
  const dr_graph *graph;
  dr_pairing pairing;
  int64_t words, floating;
  int first_bit, bit;
  uint64_t *planes; // the values' bits, one plane for each level and one for the whole part
  uint64_t *active, *carries;
  uint64_t key;
  uint32_t *labels[2]; // of each pair, in either array: two threads then share no cache line
  uint32_t *links;     // from each end of a post to the end at which its walk arrives
  uint8_t *colours;    // of each end
  uint32_t dummy_end;
  // Only if some edges are pulled.
  int8_t *place_pulls;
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
    for (int first = self.first_bit; first <= DR_GRID_BITS; first += 8) {
      union {
        uint8_t bytes[64];
        uint64_t words[8]; // little-endian, as every supported processor is
      } block = {0};
      const int64_t *values = self.graph->values + 64 * word;
      for (int64_t i = 0, count = dr_min(64, self.pairing.count - 64 * word); i < count; i++)
        block.bytes[i] = (uint8_t)((uint64_t)values[i] >> first);
      for (int bit = first; bit < dr_min(first + 8, DR_GRID_BITS + 1); bit++)
        self.planes[(bit - self.first_bit) * self.words + word] =
            plane_of(block.words, bit - first);
    }
    self.active[word] = self.planes[word];
    self.carries[word] = 0;
  }
}

static void count_floating(trails *self) {
  for (int64_t word = 0; word < self->words; word++) {
    uint64_t any = 0;
    for (int plane = 0; plane < DR_GRID_BITS - self->first_bit; plane++)
      any |= self->planes[plane * self->words + word];
    self->floating += __builtin_popcountll(any);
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
      self->place_pulls[place] = (int8_t)dr_pull_at(self->graph, edge);
      if (label != NONE)
        self->end_pulls[label ^ place % 2] += self->place_pulls[place];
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
// After the last level, the active edges are those that end at 1.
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
    self.active[word] = plane[self.words + word] ^ carries;
  }
}

static void run_levels(trails *self, int64_t work) {
  const dr_draw *draw = self->draw;
  int64_t tasks = dr_round_up(self->words, TASK_WORDS) / TASK_WORDS;
  dr_team_share(draw->team, tasks, slice_values, self);
  count_floating(self);
  for (self->bit = self->first_bit; self->bit < DR_GRID_BITS; self->bit++) {
    self->key = dr_subkey(dr_subkey(draw->key, DR_STAGE_BITS), (uint64_t)self->bit);
    dr_pairing_draw(&self->pairing, draw->team, self->active, self->key);
    dr_team_share(draw->team, self->pairing.chunk_counts[0], clear_labels, self);
    dr_team_share(draw->team, self->pairing.chunk_counts[0], walk_between_posts, self);
    if (dr_job_cancelled(draw->job))
      return;
    colour_posts(self);
    dr_team_share(draw->team, tasks, move_edges, self);
    dr_job_advance(draw->job, work / (DR_GRID_BITS - self->first_bit));
  }
}

static void note_pulls(trails *self, dr_arena *arena) {
  bool any = false;
  for (int64_t i = 0; !any && i < self->pairing.count; i++)
    any = dr_pull_at(self->graph, i) && dr_fraction_of((uint64_t)self->graph->values[i]);
  if (!any)
    return;
  self->place_pulls = DR_TAKE(arena, int8_t, self->pairing.place_count);
  self->end_pulls = DR_TAKE(arena, int32_t, self->dummy_end);
}

static void prepare(trails *self, dr_arena *arena) {
  self->words = dr_round_up(self->pairing.count, 64) / 64;
  self->dummy_end = end_of((uint32_t)self->pairing.place_count);
  if (self->draw->spaces->miss)
    note_pulls(self, arena);
  self->planes = DR_TAKE(arena, uint64_t, (DR_GRID_BITS + 1 - self->first_bit) * self->words);
  self->carries = DR_TAKE(arena, uint64_t, self->words);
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

int64_t dr_clear_bits(const dr_draw *draw, const dr_graph *graph, const dr_pairing *pairing,
                      int first_bit, uint64_t *ups, int64_t work) {
  trails self = {draw, graph, *pairing, .first_bit = first_bit, .active = ups};
  dr_arena arena = {0};
  prepare(&self, &arena);
  if (!dr_draw_stopped(draw))
    run_levels(&self, work);
  dr_arena_release(&arena);
  return self.floating;
}
