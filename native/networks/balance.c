// A kernel with errors e adds e'Ce to its output's variance, where C is the correlation of the
// values under it, and a filter's summed error shifts its output's mean. So descend on e'Ce in each
// kernel by flipping entries to their other level, then bring the filter's sum within half a step
// by the cheapest flips, at most one a kernel. With C all ones this is the rule of SQuant (Guo et
// al., 2022). An entry that lies on a level never moves.
#include "networks/api.h"
#include "runtime/arena.h"
#include "runtime/job.h"
#include "runtime/team.h"
#include <math.h>

// Under equal correlations, this much weight on an entry's own error says which of them to flip.
#define OWN_WEIGHT 1e-6
#define LEAST_GAIN 1e-9

typedef struct {
  double cost;
  int64_t entry;
} flip;

typedef struct {
  double *errors, *costs; // of one kernel
  flip *offers[2];        // each kernel's cheapest flip down, and up
} scratch;

typedef struct {
  dr_job *job;
  const dr_filters *filters;
  int8_t *moves;
  scratch *spaces;
} balancing;

static double direction(double error) {
  return error > 0 ? -1 : 1;
}

// What flipping each entry alone would add to e'Ce.
static void price_flips(const dr_filters *filters, const scratch *space) {
  int64_t size = filters->positions;
  const double *errors = space->errors;
  double sum = 0;
  for (int64_t p = 0; p < size; p++)
    sum += errors[p];
  for (int64_t p = 0; p < size; p++) {
    double pull = filters->correlation ? 0 : sum + OWN_WEIGHT * (errors[p] - sum);
    for (int64_t q = 0; filters->correlation && q < size; q++)
      pull += filters->correlation[p * size + q] * errors[q];
    space->costs[p] = errors[p] == 0 ? INFINITY : 1 + 2 * direction(errors[p]) * pull;
  }
}

// The one or two flips that gain most, or -1. Under equal correlations no pair gains.
static void choose_flips(const dr_filters *filters, const scratch *space, int64_t chosen[2]) {
  int64_t size = filters->positions;
  double least = -LEAST_GAIN;
  chosen[0] = chosen[1] = -1;
  for (int64_t p = 0; p < size; p++) {
    if (space->costs[p] < least) {
      least = space->costs[p];
      chosen[0] = p;
      chosen[1] = -1;
    }
    double twice = 2 * direction(space->errors[p]);
    for (int64_t q = 0; filters->correlation && q < p; q++) {
      double joint = twice * direction(space->errors[q]) * filters->correlation[p * size + q];
      double cost = space->costs[p] + space->costs[q] + joint;
      if (cost < least) {
        least = cost;
        chosen[0] = p;
        chosen[1] = q;
      }
    }
  }
}

static void settle_kernel(const dr_filters *filters, const scratch *space, int8_t *moves) {
  int64_t chosen[2];
  do {
    price_flips(filters, space);
    choose_flips(filters, space, chosen);
    for (int i = 0; i < 2 && chosen[i] >= 0; i++) {
      double move = direction(space->errors[chosen[i]]);
      space->errors[chosen[i]] += move;
      moves[chosen[i]] += (int8_t)move;
    }
  } while (chosen[0] >= 0);
}

static void sift_down(flip *heap, int64_t size, int64_t at) {
  flip moving = heap[at];
  for (int64_t child; (child = 2 * at + 1) < size; at = child) {
    child += child + 1 < size && heap[child + 1].cost < heap[child].cost;
    if (moving.cost <= heap[child].cost)
      break;
    heap[at] = heap[child];
  }
  heap[at] = moving;
}

static void take_cheapest(flip *offers, int64_t size, double sum, int8_t *moves) {
  for (int64_t at = size / 2; at-- > 0;)
    sift_down(offers, size, at);
  for (double left = fabs(sum); left > 0.5 && size && offers[0].cost < INFINITY; left--) {
    moves[offers[0].entry] += (int8_t)direction(sum);
    offers[0] = offers[--size];
    sift_down(offers, size, 0);
  }
}

static void balance_filter(void *context, int64_t output, int worker) {
  const balancing *run = context;
  const dr_filters *filters = run->filters;
  const scratch *space = run->spaces + worker;
  int64_t size = filters->positions, first = output * filters->inputs * size;
  int8_t *moves = run->moves + first;
  double sum = 0;
  if (dr_job_cancelled(run->job))
    return;
  for (int64_t input = 0; input < filters->inputs; input++) {
    for (int64_t p = 0; p < size; p++) {
      space->errors[p] = filters->errors[first + input * size + p];
      moves[input * size + p] = 0;
    }
    settle_kernel(filters, space, moves + input * size);
    space->offers[0][input] = space->offers[1][input] = (flip){INFINITY, 0};
    for (int64_t p = 0; p < size; p++) {
      flip *offer = &space->offers[space->errors[p] < 0][input];
      if (space->costs[p] < offer->cost)
        *offer = (flip){space->costs[p], input * size + p};
      sum += space->errors[p];
    }
  }
  take_cheapest(space->offers[sum < 0], filters->inputs, sum, moves);
}

dr_status dr_balance_filters(dr_job *job, const dr_filters *filters, int8_t *moves) {
  dr_arena arena = {0};
  dr_team *team = dr_team_start(job->threads);
  balancing run = {job, filters, moves, DR_TAKE(&arena, scratch, dr_team_size(team))};
  for (int worker = 0; !arena.failed && worker < dr_team_size(team); worker++)
    run.spaces[worker] = (scratch){
        .errors = DR_TAKE(&arena, double, filters->positions),
        .costs = DR_TAKE(&arena, double, filters->positions),
        .offers = {DR_TAKE(&arena, flip, filters->inputs), DR_TAKE(&arena, flip, filters->inputs)}};
  if (!arena.failed)
    dr_team_run(team, filters->outputs, balance_filter, &run);
  dr_status status = arena.failed ? DR_NO_MEMORY : dr_job_cancelled(job) ? DR_CANCELLED : DR_OK;
  dr_team_stop(team);
  dr_arena_release(&arena);
  return status;
}
