// Nested groups. Units first meet within their narrowest group, which moves no group's sum. Only
// the one that is left of a group goes on to meet those left of its siblings.
#include "sample/sample.h"

enum { LOOK_AHEAD = 16 };

static int64_t end_of_group(const dr_unit *units, int64_t first, int64_t count) {
  if (units[first].group == units[count - 1].group)
    return count;
  int64_t end = first + 1;
  while (units[end].group == units[first].group)
    end++;
  return end;
}

// Fisher and Yates's shuffle. The random stream is read twice, once early, to prefetch.
static void shuffle(dr_sample *sample, dr_unit *units, int64_t count) {
  uint64_t random = sample->random, ahead = random + LOOK_AHEAD * DR_GOLDEN_GAMMA;
  for (int64_t i = 1; i < count && !dr_job_cancelled_at(sample->job, i); i++) {
    if (i + LOOK_AHEAD < count)
      __builtin_prefetch(&units[dr_random_below(&ahead, (uint64_t)(i + LOOK_AHEAD + 1))], 1);
    uint64_t other = dr_random_below(&random, (uint64_t)i + 1);
    dr_unit moved = units[i];
    units[i] = units[other];
    units[other] = moved;
  }
  sample->random = random;
}

static dr_unit *sort_by_group(dr_arena *arena, const dr_unit *units, int64_t count,
                              int64_t group_count) {
  dr_unit *sorted = DR_TAKE(arena, dr_unit, count);
  int32_t *starts = DR_TAKE_ZEROED(arena, int32_t, group_count + 1);
  if (arena->failed)
    return NULL;
  for (int64_t i = 0; i < count; i++)
    starts[units[i].group + 1]++;
  for (int64_t group = 0; group < group_count; group++)
    starts[group + 1] += starts[group];
  for (int64_t i = 0; i < count; i++)
    sorted[starts[units[i].group]++] = units[i];
  return sorted;
}

dr_unit *dr_arrange_units(dr_sample *sample, dr_arena *arena, dr_unit *units, int64_t count,
                          int level) {
  const dr_sample_design *design = sample->design;
  if (level < design->levels)
    units = sort_by_group(arena, units, count, design->group_counts[level]);
  for (int64_t first = 0, end; units && !design->ordered && first < count; first = end) {
    end = end_of_group(units, first, count);
    shuffle(sample, units + first, end - first);
  }
  return units;
}

dr_unit dr_play_groups(dr_contest *contest, const dr_unit *units, int64_t count) {
  dr_sample *sample = contest->sample;
  const dr_sample_design *design = sample->design;
  dr_arena arena = {0};
  for (int level = 0; level < design->levels && units && !dr_sample_stopped(sample); level++) {
    dr_unit *rest = DR_TAKE(&arena, dr_unit, design->group_counts[level]);
    int64_t kept = 0;
    for (int64_t first = 0, end; rest && first < count; first = end) {
      end = end_of_group(units, first, count);
      dr_unit left = contest->play(contest, units + first, end - first);
      left.group = level + 1 < design->levels ? design->groups[level + 1][units[first].group] : 0;
      if (left.value)
        rest[kept++] = left;
    }
    count = kept;
    units = rest ? dr_arrange_units(sample, &arena, rest, count, level + 1) : NULL;
  }
  sample->arena.failed |= arena.failed;
  dr_unit last = {0};
  if (count && !dr_sample_stopped(sample))
    last = contest->play(contest, units, count);
  dr_arena_release(&arena);
  return last;
}
