// Cancel the short cycles of a block of sparse columns as it is read, without any search.
//
// Each row has a head, its latest floating entry. The row's next entry and the head are a wedge: a
// path between their two columns. Two wedges from one column to the same earlier one are a cycle of
// four edges. The wedge that survives those is joined to the one that the earlier column holds, and
// two such paths to the same third column are a cycle of eight. A row is in one wedge at most, so
// no cycle meets a line twice. Whatever finds no cycle is left to the forest.
#include "round/draw.h"
#include <string.h>

enum { NO_HEAD = -1, IN_WEDGE = -2, NO_WEDGE = -1 };
// Heads and wedges are kept for this many of the usual gaps between a row's entries.
enum { WINDOW_GAPS = 7, MAX_WINDOW = 4096 };
// It gives up when, of this many entries, over three quarters were left.
enum { TRIAL_ENTRIES = 16384 };

typedef struct {
  int64_t value;
  uint32_t entry;
  int32_t col;
} head;

typedef struct {
  head ends[2]; // the older first
  int32_t row;
} wedge;

// How far a path can move. Going up raises the sum of its newer column.
typedef struct {
  int64_t down, up;
} room;

// The path that waits in a chain, or path 0 with no room.
typedef struct {
  room room;
  int64_t path;
} chain;

// Lists are for one column, and count from 1.
typedef struct {
  dr_part left;
  uint8_t *ups;
  head *heads;   // of each row
  wedge *held;   // by each column in the window
  chain *chains; // towards each column in the window
  int32_t window, mask;
  wedge *wedges;
  room *rooms;
  int64_t *downs; // the room down that each path ends with
  int32_t *targets, *alive, *dead;
  uint64_t random;
} canceller;

static inline room room_of(const wedge *own) {
  int64_t older = own->ends[0].value, newer = own->ends[1].value;
  return (room){dr_min(newer, DR_ONE - older), dr_min(DR_ONE - newer, older)};
}

static inline bool can_move(room own) {
  return dr_min(own.down, own.up) > 0;
}

static inline void move(wedge *own, int64_t amount) {
  own->ends[0].value -= amount;
  own->ends[1].value += amount;
}

static inline void leave(canceller *self, int32_t row, head entry) {
  self->left.edges[self->left.count++] =
      (dr_edge){row, entry.col, entry.value, 8 * (int64_t)entry.entry};
}

// The newest of its entries that floats becomes the row's head.
static inline void dissolve(canceller *self, const wedge *own) {
  head older = own->ends[0], newer = own->ends[1], *of_row = &self->heads[own->row];
  bool older_floats = older.value & (DR_ONE - 1), newer_floats = newer.value & (DR_ONE - 1);
  *of_row = own->ends[newer_floats];
  if (older_floats == newer_floats) {
    if (older_floats)
      leave(self, own->row, older);
    else
      of_row->col = NO_HEAD;
  }
  self->ups[older.entry] = (uint8_t)(older.value >> DR_GRID_BITS);
  self->ups[newer.entry] = (uint8_t)(newer.value >> DR_GRID_BITS);
}

static inline void let_go(canceller *self, wedge *held) {
  if (held->row != NO_WEDGE)
    dissolve(self, held);
  held->row = NO_WEDGE;
}

// Pivotal sampling among the paths that have the same target, which leaves one of them at most.
static void run_chains(canceller *self, int32_t count) {
  const room *rooms = self->rooms;
  const int32_t *targets = self->targets;
  int64_t *restrict downs = self->downs;
  chain *restrict chains = self->chains;
  uint64_t random = self->random;
  for (int64_t i = 1; i <= count; i++) {
    chain *own = &chains[targets[i]];
    room old = own->room, next = rooms[i];
    int64_t rise = dr_min(old.up, next.down), fall = dr_min(old.down, next.up);
    bool rises = (int64_t)dr_random_below(&random, (uint64_t)(rise + fall)) < fall;
    int64_t amount = ((rise + fall) & -(int64_t)rises) - fall;
    old = (room){old.down + amount, old.up - amount};
    next = (room){next.down - amount, next.up + amount};
    int64_t stays = -(int64_t)can_move(next);
    int64_t swap_path = (own->path ^ i) & stays, swap_down = (old.down ^ next.down) & stays;
    downs[i ^ swap_path] = next.down ^ swap_down;
    own->room.down = old.down ^ swap_down;
    own->room.up = old.up ^ ((old.up ^ next.up) & stays);
    own->path ^= swap_path;
  }
  for (int32_t i = 1; i <= count; i++) {
    downs[chains[targets[i]].path] = chains[targets[i]].room.down;
    chains[targets[i]] = (chain){0};
  }
  self->random = random;
}

// Make wedges of a column's entries, and return how many. `sum` gets the entries' sum.
static int32_t list_wedges(canceller *shared, const dr_problem *problem, int64_t first, int64_t end,
                           uint64_t *sum) {
  canceller self = *shared;
  const uint32_t *order = problem->order;
  const int32_t *rows = problem->entry_rows;
  const double *fractions = problem->fractions;
  int32_t count = 0, col = self.left.cols, oldest = (int32_t)dr_max(col - self.window + 1, 0);
  uint64_t total = 0;
  for (int64_t i = first; i < end; i++) {
    int32_t row = rows[order[i]];
    head newer = {dr_on_grid(fractions[order[i]]), order[i], col}, older = self.heads[row];
    total += (uint64_t)newer.value;
    if (__builtin_expect(older.col >= oldest && older.col != col, 1)) {
      self.wedges[++count] = (wedge){{older, newer}, row};
      self.rooms[count] = room_of(&(wedge){{older, newer}, row});
      self.targets[count] = older.col & self.mask;
      self.heads[row].col = IN_WEDGE;
    } else if (older.col == IN_WEDGE) {
      leave(&self, row, newer);
    } else {
      if (older.col != NO_HEAD)
        leave(&self, row, older);
      self.heads[row] = newer;
    }
  }
  shared->left.count = self.left.count;
  *sum = total;
  return count;
}

// Returns how many wedges are left alive.
static int32_t cancel_fours(canceller *shared, int32_t count) {
  run_chains(shared, count);
  canceller self = *shared;
  int32_t alive = 0, dead = 0;
  for (int32_t i = 1; i <= count; i++) {
    int64_t amount = self.downs[i] - self.rooms[i].down;
    move(&self.wedges[i], amount);
    self.alive[alive + 1] = self.dead[dead] = i;
    alive += can_move((room){self.downs[i], self.rooms[i].up - amount});
    dead = i - alive;
  }
  for (int32_t i = 0; i < dead; i++)
    dissolve(&self, &self.wedges[self.dead[i]]);
  return alive;
}

static inline wedge *held_for(const canceller *self, const wedge *own) {
  return &self->held[own->ends[0].col & self->mask];
}

// The held wedge goes down as the new one goes up, which keeps the sum of the column between them.
static inline room room_of_both(const wedge *own, const wedge *held) {
  room first = room_of(own), second = room_of(held);
  return (room){dr_min(first.down, second.up), dr_min(first.up, second.down)};
}

static void cancel_eights(canceller *shared, int32_t alive) {
  canceller self = *shared;
  int32_t count = 0;
  for (int32_t i = 1; i <= alive; i++) {
    const wedge *own = &self.wedges[self.alive[i]];
    wedge *held = held_for(&self, own);
    if (held->row == NO_WEDGE) {
      *held = *own;
      continue;
    }
    self.alive[++count] = self.alive[i];
    self.rooms[count] = room_of_both(own, held);
    self.targets[count] = held->ends[1].col & self.mask;
  }
  run_chains(shared, count);
  for (int32_t i = 1; i <= count; i++) {
    wedge *own = &self.wedges[self.alive[i]], *held = held_for(&self, own);
    int64_t amount = self.downs[i] - self.rooms[i].down;
    move(own, amount);
    move(held, -amount);
  }
  for (int32_t i = 1; i <= count; i++) {
    wedge *own = &self.wedges[self.alive[i]], *held = held_for(&self, own);
    wedge *both[2] = {held, own};
    bool own_stays = can_move(room_of(own));
    dissolve(&self, both[!own_stays]);
    bool both_died = !can_move(room_of(both[own_stays]));
    memmove(held, both[own_stays], sizeof *held);
    if (both_died)
      let_go(&self, held);
  }
  shared->left.count = self.left.count;
}

static void *carve(char **rest, int64_t count, size_t size) {
  void *piece = *rest;
  *rest += (size_t)dr_round_up(count * (int64_t)size, 16);
  return piece;
}

static bool give_room(canceller *self, const dr_draw *draw, dr_workspace *space, int64_t entries) {
  int64_t rows = draw->problem->rows, paths = dr_min(rows, entries) + 2, slots = self->mask + 1;
  int64_t bytes = rows * (int64_t)sizeof(head) + (slots + paths) * 80 + 256;
  char *rest = DR_SCRATCH(draw, space, LEAF, char, bytes);
  if (!rest)
    return false;
  self->heads = memset(carve(&rest, rows, sizeof(head)), NO_HEAD, (size_t)rows * sizeof(head));
  self->held = memset(carve(&rest, slots, sizeof(wedge)), NO_WEDGE, (size_t)slots * sizeof(wedge));
  self->chains = memset(carve(&rest, slots, sizeof(chain)), 0, (size_t)slots * sizeof(chain));
  self->wedges = carve(&rest, paths, sizeof(wedge));
  self->rooms = carve(&rest, paths, sizeof(room));
  self->targets = carve(&rest, paths, sizeof(int32_t));
  self->alive = carve(&rest, paths, sizeof(int32_t));
  self->dead = carve(&rest, paths, sizeof(int32_t));
  self->downs = carve(&rest, paths, sizeof(int64_t));
  return true;
}

static void choose_window(canceller *self, const dr_problem *problem, int64_t first, int64_t end) {
  int64_t cols = 0;
  int64_t sampled = dr_min(end - first, TRIAL_ENTRIES);
  for (int64_t i = first; i < first + sampled; i = dr_column_start(problem, i + 1))
    cols++;
  int64_t window = WINDOW_GAPS * problem->rows * cols / dr_max(sampled, 1);
  self->window = (int32_t)dr_max(dr_min(window, dr_min(MAX_WINDOW, end - first)), 2);
  while (self->mask < self->window - 1)
    self->mask = 2 * self->mask + 1;
}

static void add_column(canceller *self, const dr_problem *problem, dr_workspace *space,
                       int64_t first, int64_t end) {
  dr_part *left = &self->left;
  uint64_t sum;
  let_go(self, &self->held[(left->cols - self->window) & self->mask]);
  cancel_eights(self, cancel_fours(self, list_wedges(self, problem, first, end, &sum)));
  uint8_t flags = problem->col_flags[problem->entry_cols[problem->order[first]]];
  space->miss += dr_add_slack_edge(left, left->rows - 1, left->cols, flags, sum);
  left->cols++;
}

int64_t dr_cancel_short_cycles(const dr_draw *draw, dr_workspace *space, uint64_t key,
                               int64_t first, int64_t end, dr_part *leaf) {
  const dr_problem *problem = draw->problem;
  canceller self = {.left = *leaf, .ups = draw->ups, .random = key};
  choose_window(&self, problem, first, end);
  if (!give_room(&self, draw, space, end - first))
    return end;
  for (bool pays = true; pays && first < end && !dr_job_cancelled(draw->job);) {
    int64_t trial_start = first, left_before = self.left.count;
    while (first < dr_min(trial_start + TRIAL_ENTRIES, end)) {
      int64_t next = dr_column_start(problem, first + 1);
      add_column(&self, problem, space, first, next);
      first = next;
    }
    pays = 4 * (self.left.count - left_before) <= 3 * (first - trial_start);
  }
  for (int32_t slot = 0; slot <= self.mask; slot++)
    let_go(&self, &self.held[slot]);
  for (int32_t row = 0; row < problem->rows; row++)
    if (self.heads[row].col != NO_HEAD)
      leave(&self, row, self.heads[row]);
  *leaf = self.left;
  return first;
}
