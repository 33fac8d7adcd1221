// The order in which workers meet the samples. Shuffles are computed one place at a time and never
// stored, so a run that needs only a few of many samples pays only for those.
#include "runtime/job.h"
#include "runtime/random.h"
#include "sgd/hogwild.h"
#include "sgd/rows.h"

enum { SPLIT_STREAM, EPOCH_STREAM };
enum { LEAD_TURNS = 1 }; // that a worker's own group may be ahead of the others

struct dr_cursor {
  _Alignas(64) int64_t taken;
  int64_t first;
  int64_t count;
};

typedef struct {
  uint64_t size, mask, key;
  int shift;
} shuffle;

static shuffle shuffle_of(int64_t size, uint64_t key) {
  int bits = 64 - __builtin_clzll((uint64_t)(size - 1) | 1);
  return (shuffle){(uint64_t)size, UINT64_MAX >> (64 - bits), key, (bits + 1) / 2};
}

// A keyed bijection on the next power of two, repeated until it lands below the size.
static inline int64_t shuffled(const shuffle *order, int64_t place) {
  uint64_t bits = (uint64_t)place;
  do {
    for (int round = 0; round < 3; round++) {
      bits = (bits * DR_GOLDEN_GAMMA + (order->key >> (21 * round))) & order->mask;
      bits ^= bits >> order->shift;
    }
  } while (bits >= order->size);
  return (int64_t)bits;
}

static shuffle split_order(const dr_split *split, int64_t samples) {
  return shuffle_of(samples, dr_subkey(split->seed, SPLIT_STREAM));
}

static inline int64_t member(const dr_split *split, const shuffle *order, int64_t place) {
  if (split->groups == 1)
    return place;
  return split->kind == DR_SPLIT_LISTED ? split->members[place] : shuffled(order, place);
}

int64_t dr_draw_member(const dr_split *split, int64_t samples, int group, uint64_t *random) {
  if (split->kind == DR_SPLIT_NONE)
    return (int64_t)dr_random_below(random, (uint64_t)samples);
  shuffle order = split_order(split, samples);
  uint64_t place = dr_random_below(random, (uint64_t)dr_part_size(samples, split->groups, group));
  return member(split, &order, dr_part_start(samples, split->groups, group) + (int64_t)place);
}

dr_status dr_random_groups(dr_job *job, const dr_split *split, int64_t samples, int32_t *group_of) {
  shuffle order = split_order(split, samples);
  int64_t place = 0;
  for (int group = 0; group < split->groups; group++) {
    if (dr_job_cancelled(job))
      return DR_CANCELLED;
    for (int64_t end = dr_part_start(samples, split->groups, group + 1); place < end; place++)
      group_of[shuffled(&order, place)] = group;
  }
  return DR_OK;
}

int64_t dr_group_position(const dr_split *split, int64_t samples, int group, int64_t clock) {
  return clock / samples * dr_part_size(samples, split->groups, group) +
         dr_part_size(clock % samples, split->groups, group);
}

dr_dealer dr_dealer_start(dr_arena *arena, dr_job *job, const dr_steps *steps, int64_t samples) {
  struct dr_cursor *cursors = DR_TAKE(arena, struct dr_cursor, steps->split.groups);
  for (int group = 0; cursors && group < steps->split.groups; group++) {
    int64_t first = dr_group_position(&steps->split, samples, group, steps->first);
    int64_t end = dr_group_position(&steps->split, samples, group, steps->first + steps->count);
    cursors[group] = (struct dr_cursor){.first = first, .count = end - first};
  }
  return (dr_dealer){.job = job, .steps = steps, .samples = samples, .cursors = cursors};
}

// The group to take from next, or -1 when all are used up.
static int choose_group(const dr_dealer *dealer, int worker) {
  int groups = dealer->steps->split.groups;
  int chosen = -1;
  int64_t least = INT64_MAX;
  for (int offset = 0; offset < groups; offset++) {
    int group = (worker + offset) % groups;
    int64_t taken = __atomic_load_n(&dealer->cursors[group].taken, __ATOMIC_RELAXED);
    int64_t rank = taken - (offset ? 0 : LEAD_TURNS * (int64_t)dealer->steps->turn);
    if (taken < dealer->cursors[group].count && rank < least) {
      least = rank;
      chosen = group;
    }
  }
  return chosen;
}

static void list_samples(const dr_dealer *dealer, int group, int64_t position, dr_turn *turn) {
  const dr_split *split = &dealer->steps->split;
  bool whole = split->kind == DR_SPLIT_NONE;
  int64_t size = whole ? dealer->samples : dr_part_size(dealer->samples, split->groups, group);
  int64_t start = whole ? 0 : dr_part_start(dealer->samples, split->groups, group);
  uint64_t key = dr_subkey(dr_subkey(split->seed, EPOCH_STREAM), (uint64_t)group);
  shuffle members = split_order(split, dealer->samples);
  for (int listed = 0; listed < turn->count;) {
    shuffle epoch = shuffle_of(size, dr_subkey(key, (uint64_t)((position + listed) / size)));
    for (int64_t place = (position + listed) % size; place < size && listed < turn->count;
         place++) {
      int64_t drawn = start + shuffled(&epoch, place);
      turn->samples[listed++] = whole ? drawn : member(split, &members, drawn);
    }
  }
}

bool dr_deal(dr_dealer *dealer, int worker, dr_turn *turn) {
  const dr_steps *steps = dealer->steps;
  for (int group; !dr_job_cancelled(dealer->job) && (group = choose_group(dealer, worker)) >= 0;) {
    struct dr_cursor *cursor = &dealer->cursors[group];
    int64_t taken = __atomic_fetch_add(&cursor->taken, steps->turn, __ATOMIC_RELAXED);
    if (taken >= cursor->count)
      continue;
    turn->count = cursor->count - taken < steps->turn ? (int)(cursor->count - taken) : steps->turn;
    int64_t dealt = __atomic_fetch_add(&dealer->dealt, turn->count, __ATOMIC_RELAXED);
    double along = (double)dealt / (double)steps->count;
    turn->clock = steps->earlier + steps->first + dealt;
    turn->rate = steps->rate_first + along * (steps->rate_last - steps->rate_first);
    list_samples(dealer, group, cursor->first + taken, turn);
    return true;
  }
  return false;
}
