// The one problem that halving, mending and `closest` all pose: set each active entry to 0 or 1, so
// that every sum is within its range.
#ifndef DR_CROSSING_SEARCH_H
#define DR_CROSSING_SEARCH_H

#include "crossing/crossing.h"

enum { DR_VALUE = 1, DR_TABU = 2, DR_LISTED = 4, DR_CHANGED = 8 }; // bits of an entry's state
enum { DR_NO_ENTRY = -1 };

typedef struct {
  int32_t value, low, high;
  int32_t size;               // its active entries
  int32_t place;              // in the list of missed sums, if it is there
  float weight, first_weight; // of a miss by one
} dr_range;

// How the greedy start sees a sum: its signs so far, and how much more of them it can absorb.
typedef struct {
  float tilt, spread;
} dr_lean;

typedef struct {
  int32_t visit;       // the last search for a path that reached it
  int32_t from, entry; // the vertex before it, and the entry between them or -1
} dr_trace;

// How to search. Work is counted in entries weighed.
typedef struct {
  int64_t most, patience; // of work: in all, and since the best state
  float heats[2];         // at the start, and when `most` is reached
  float growth;           // of a sum's weight, each time that it stays missed
  float price_weight;
  float steepness; // what each further step of a miss costs, beside 1 for the first
  int tries;       // entries to weigh for one flip, at most 128
  bool pairs;      // large sums also try two flips at once
} dr_effort;

typedef struct {
  dr_job *job;
  const dr_crossing *crossing;
  uint64_t random;
  int64_t work; // entries weighed

  int32_t *active, active_count;
  uint8_t *states;  // of each entry: bit 0 is its value, and others mark it during a search
  dr_range *ranges; // sum 0 is never missed
  double *errors;   // of the balanced sums
  float *prices;    // of each entry being 1 rather than 0, or NULL
  dr_effort effort;

  float *costs[2]; // of each sum rising by one, and falling
  // Set by dr_search_start.
  int32_t *missed, missed_count;
  int64_t penalty, firm_excess;
  // Set by dr_search_list: each sum's active entries, doubled, plus 1 for a negative coefficient.
  int64_t *list_starts;
  int32_t *lists;

  int32_t *changed, changed_count; // since the best state
  dr_trace *traces;
  int32_t *queue, visit;
  int32_t *raised, raised_count; // the sums that have gained weight

  float *price_room;

  // Halving's entries and sums, in units of the grid, and its greedy start.
  uint16_t *grid;
  int64_t *grid_totals;
  dr_lean *leans;
} dr_search;

static inline int32_t dr_excess(const dr_range *range, int32_t value) {
  int32_t below = range->low - value, above = value - range->high;
  int32_t excess = below > above ? below : above;
  return excess > 0 ? excess : 0;
}

// Work in proportion to the active entries, and more for a small problem, where it takes little
// time.
static inline int64_t dr_work_for(const dr_search *search, int64_t each, int64_t each_if_small) {
  return each * search->active_count + each_if_small * dr_min(search->active_count, 1000);
}

// The settings that did best on tables of three to five axes. Callers change what they need to.
static inline dr_effort dr_usual_effort(int64_t most, int64_t patience, float heat) {
  return (dr_effort){most,        patience,     {heat, heat}, .growth = 0.11f, .steepness = 1.7f,
                     .tries = 64, .pairs = true};
}

// Where many sums must be missed, slow cooling misses fewest.
static inline dr_effort dr_annealing(int64_t most, float heat) {
  return (dr_effort){most, most, {heat, 0.4f}, .steepness = 2, .tries = 32};
}

static inline int dr_move_of(const dr_search *search, int32_t entry) {
  return 1 - 2 * (search->states[entry] & DR_VALUE);
}

// Add `times` an entry's amounts to the balanced sums' errors.
static inline void dr_add_amounts(dr_search *search, int32_t entry, double times) {
  const dr_crossing_input *input = &search->crossing->input;
  int64_t first = (int64_t)entry * input->balanced.width;
  for (int64_t slot = first; slot < first + input->balanced.width; slot++)
    search->errors[input->balanced.sums[slot]] += times * input->amounts[slot];
}

// What moving an entry by `move` adds to the balanced sums' squared errors.
static inline double dr_imbalance(const dr_search *search, int32_t entry, int move) {
  const dr_crossing_input *input = &search->crossing->input;
  int64_t first = (int64_t)entry * input->balanced.width;
  double change = 0;
  for (int64_t slot = first; slot < first + input->balanced.width; slot++)
    change += input->amounts[slot] *
              (2 * move * search->errors[input->balanced.sums[slot]] + input->amounts[slot]);
  return change;
}

// flips.c
// Given the active entries, and each range's value, limits and size.
void dr_search_start(dr_search *search);
void dr_search_list(dr_search *search);
void dr_flip(dr_search *search, int32_t entry);
void dr_set_effort(dr_search *search, dr_effort effort);
void dr_set_costs(dr_search *search, int32_t sum); // after its weight has changed
// The cheapest of some entries whose flip would make a sum fall, or rise.
int32_t dr_choose_entry(dr_search *search, int32_t sum, bool falls, float *cost);

// search.c
// Lower the penalty, and end in the best state met.
void dr_reduce_misses(dr_search *search, dr_effort effort);
// Lower the prices and the imbalance, and never raise the penalty. The active entries take turns to
// start a chain of flips. Patience is counted in turns here.
void dr_polish(dr_search *search, dr_effort effort);

// paths.c: bring every firm sum into its range, which must be possible.
void dr_meet_firm_sums(dr_search *search);

// halving.c: from `states` as dr_move_onto_grid leaves them, to each entry's decision.
void dr_halve(dr_search *search);

// mending.c
// Pose the problem of the whole rounding, with `states` as its decisions.
void dr_pose_rounding(dr_search *search);
// Returns how many entries it moved.
int64_t dr_mend(dr_search *search);
void dr_approach_input(dr_search *search);

#endif
