// The scale at which a list of weights, each held to at most 1, adds up to a given size. Holding
// one weight at 1 only raises the scale for the others, so the set of those that are held grows
// until it settles. After one pass, only the blocks that have such a weight are read again.
#include "runtime/arena.h"
#include "runtime/job.h"
#include "runtime/team.h"
#include "scale/api.h"
#include "scale/two_sum.h"

enum { BLOCK = 128, TASK_BLOCKS = 2048, MOST_ROUNDS = 100 };

typedef double pair __attribute__((vector_size(16), aligned(8), may_alias));
typedef int64_t pair_bits __attribute__((vector_size(16)));

typedef struct {
  double sum, largest; // the sum is NaN if a weight is negative
} block;

typedef struct {
  const double *weights;
  int64_t count, block_count; // the last few weights are in no block
  block *blocks;
} list;

static void summarise(void *context, int64_t task, int worker) {
  (void)worker;
  const list self = *(list *)context;
  for (int64_t i = task * TASK_BLOCKS; i < (task + 1) * TASK_BLOCKS && i < self.block_count; i++) {
    const pair *weights = (const pair *)(self.weights + i * BLOCK);
    pair sums[4] = {0};
    pair_bits negative = {0};
    double largest[4] = {0};
    for (int at = 0; at < BLOCK / 2; at += 4)
      for (int k = 0; k < 4; k++) {
        pair two = weights[at + k];
        double larger = two[0] > two[1] ? two[0] : two[1];
        sums[k] += two;
        negative |= two < 0;
        largest[k] = larger > largest[k] ? larger : largest[k];
      }
    pair sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (int k = 1; k < 4; k++)
      largest[0] = largest[k] > largest[0] ? largest[k] : largest[0];
    self.blocks[i] = (block){negative[0] | negative[1] ? NAN : sum[0] + sum[1], largest[0]};
  }
}

// The sum of the weights that stay below 1 at this scale. The others are counted in `held`.
static double free_sum(const list *self, double scale, int64_t *held) {
  double sum = 0, carry = 0;
  *held = 0;
  for (int64_t i = 0; i <= self->block_count; i++) {
    if (i < self->block_count && self->blocks[i].largest * scale < 1) {
      dr_two_sum(&sum, &carry, self->blocks[i].sum);
      continue;
    }
    for (int64_t at = i * BLOCK; at < (i + 1) * BLOCK && at < self->count; at++)
      if (self->weights[at] * scale >= 1)
        ++*held;
      else
        dr_two_sum(&sum, &carry, self->weights[at] < 0 ? NAN : self->weights[at]);
  }
  return dr_with_carry(sum, carry);
}

static double settle(const dr_job *job, const list *self, int64_t size) {
  double scale = 0;
  int64_t before = -1, held;
  for (int round = 0; round < MOST_ROUNDS && !dr_job_cancelled(job); round++) {
    double sum = free_sum(self, scale, &held);
    if (held <= before)
      return scale;
    before = held;
    scale = (double)(size - held) / sum;
    if (!(scale > 1e-300 && scale < 1e300))
      break;
  }
  return 0;
}

dr_status dr_capped_scale(dr_job *job, const double *weights, int64_t count, int64_t size,
                          double *scale) {
  dr_arena arena = {0};
  list self = {weights, count, count / BLOCK, DR_TAKE(&arena, block, count / BLOCK)};
  if (!self.blocks)
    return DR_NO_MEMORY;
  int64_t tasks = self.block_count / TASK_BLOCKS + 1;
  dr_team *team = tasks > 1 ? dr_team_start(tasks < job->threads ? tasks : job->threads) : NULL;
  dr_team_run(team, tasks, summarise, &self);
  dr_team_stop(team);
  *scale = settle(job, &self, size);
  dr_arena_release(&arena);
  return dr_job_cancelled(job) ? DR_CANCELLED : DR_OK;
}
