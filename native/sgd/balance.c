// Assignment to groups of fixed sizes, in time linear in the number of samples. As in an auction,
// a crowded group raises its price until its least keen members would rather go elsewhere. After
// the last auction, those still in excess move to the best group that has room.
#include "runtime/job.h"
#include "sgd/kernels.h"
#include "sgd/rows.h"
#include <math.h>
#include <string.h>

typedef struct {
  const double *scores;
  int64_t samples;
  int groups;
  double *prices;
  int32_t *group_of;
  double *keenness; // by how much each sample prefers its group to the next best
  double *by_group; // the same, gathered by group
  int64_t *excess;  // members beyond the group's size; negative where there is room
  int64_t *ends;    // of each group in by_group
  double *cutoffs;  // the keenness of the keenest member in excess
} auction;

// The value that sorting would put at `rank` (Hoare's selection).
static double select_rank(double *values, int64_t count, int64_t rank) {
  for (int64_t low = 0, high = count - 1; low < high;) {
    double pivot = values[low + (high - low) / 2];
    int64_t left = low;
    int64_t right = high;
    while (left <= right) {
      while (values[left] < pivot)
        left++;
      while (values[right] > pivot)
        right--;
      if (left <= right) {
        double moved = values[left];
        values[left++] = values[right];
        values[right--] = moved;
      }
    }
    low = rank > right ? left : low;
    high = rank < left ? right : high;
  }
  return values[rank];
}

static void bid(auction *sale) {
  for (int group = 0; group < sale->groups; group++)
    sale->excess[group] = -dr_part_size(sale->samples, sale->groups, group);
  for (int64_t i = 0; i < sale->samples; i++) {
    const double *scores = sale->scores + i * sale->groups;
    double best = -INFINITY;
    double second = -INFINITY;
    int chosen = 0;
    for (int group = 0; group < sale->groups; group++) {
      double worth = scores[group] - sale->prices[group];
      double lower = worth < best ? worth : best;
      chosen += (group - chosen) * (worth > best);
      second = second > lower ? second : lower;
      best = best > worth ? best : worth;
    }
    sale->group_of[i] = chosen;
    sale->keenness[i] = best > second ? best - second : 0;
    sale->excess[chosen]++;
  }
}

static void find_cutoffs(auction *sale) {
  int64_t start = 0;
  for (int group = 0; group < sale->groups; group++) {
    sale->ends[group] = start;
    start += sale->excess[group] + dr_part_size(sale->samples, sale->groups, group);
  }
  for (int64_t i = 0; i < sale->samples; i++)
    sale->by_group[sale->ends[sale->group_of[i]]++] = sale->keenness[i];
  for (int group = 0; group < sale->groups; group++) {
    start = group ? sale->ends[group - 1] : 0;
    int64_t excess = sale->excess[group];
    sale->cutoffs[group] =
        excess > 0 ? select_rank(sale->by_group + start, sale->ends[group] - start, excess - 1) : 0;
  }
}

static void move_excess(auction *sale) {
  for (int64_t i = 0; i < sale->samples; i++) {
    int from = sale->group_of[i];
    if (sale->excess[from] <= 0 || sale->keenness[i] > sale->cutoffs[from])
      continue;
    const double *scores = sale->scores + i * sale->groups;
    int to = -1;
    for (int group = 0; group < sale->groups; group++)
      if (sale->excess[group] < 0 &&
          (to < 0 || scores[group] - sale->prices[group] > scores[to] - sale->prices[to]))
        to = group;
    sale->group_of[i] = to;
    sale->excess[from]--;
    sale->excess[to]++;
  }
}

dr_status dr_balance_groups(dr_job *job, const double *scores, int64_t samples, int groups,
                            int auctions, double *prices, int32_t *group_of) {
  dr_arena arena = {0};
  auction sale = {.scores = scores,
                  .samples = samples,
                  .groups = groups,
                  .prices = prices,
                  .group_of = group_of,
                  .keenness = DR_TAKE(&arena, double, samples),
                  .by_group = DR_TAKE(&arena, double, samples),
                  .excess = DR_TAKE(&arena, int64_t, groups),
                  .ends = DR_TAKE(&arena, int64_t, groups),
                  .cutoffs = DR_TAKE(&arena, double, groups)};
  for (int held = 0; !arena.failed && held <= auctions && !dr_job_cancelled(job); held++) {
    bid(&sale);
    find_cutoffs(&sale);
    for (int group = 0; held < auctions && group < groups; group++)
      prices[group] += sale.cutoffs[group];
    if (held == auctions)
      move_excess(&sale);
  }
  return dr_finish_call(job, &arena);
}
