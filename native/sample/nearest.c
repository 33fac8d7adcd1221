// Mutual nearest neighbours meet, as in the local pivotal method (Grafström, Lundström and Schelin,
// 2012). Units that have left stay in the k-d tree, infinitely far away, until they are half of
// all; then it is built again. Sweeps through the tree let a random quarter of the units start a
// meeting each, which is nearly a random order but stays in the cache.
//
// A long list is first cut into regions, and each is played on its own until few units are left.
// Only at a region's edge does a unit then miss its nearest neighbour, for one almost as near.
#include "sample/kd_tree.h"
#include <math.h>
#include <string.h>

enum { LEAF = 24, MOST_HOPS = 4, REGION = 32768, LEFT_OF_A_REGION = 512 };

typedef struct {
  dr_contest *contest;
  dr_kd_tree tree;
  uint64_t random;
} region;

typedef struct {
  dr_contest *contest;
  dr_kd_tree whole;        // its leaves are the regions
  dr_kd_node *spare_nodes; // REGION of them for each worker
  uint64_t key;
} regions;

// Follow nearest neighbours to two that are each other's, and let those meet. That spreads a sample
// about 5% better than if the first met its own. Returns how many leave.
static int meet_from(region *self, dr_neighbour first) {
  dr_neighbour second = dr_kd_nearest(&self->tree, first), next;
  for (int hop = 0; hop < MOST_HOPS && (next = dr_kd_nearest(&self->tree, second)).point; hop++) {
    first = second;
    second = next;
  }
  dr_point *a = first.point, *b = second.point;
  self->contest->meet(self->contest, &a->unit, &b->unit, dr_random(&self->random));
  static const double away[] = {0, INFINITY};
  a->at[0] += away[!a->unit.value];
  b->at[0] += away[!b->unit.value];
  return !a->unit.value + !b->unit.value;
}

// Returns how many points are left, of the `left` before.
static int32_t sweep(region *self, int32_t left) {
  const dr_kd_tree tree = self->tree;
  for (int32_t at = 0; at < tree.node_count; at++) {
    dr_kd_node node = tree.nodes[at];
    if (node.upper)
      continue;
    uint64_t bits = dr_random(&self->random);
    uint32_t starters = (uint32_t)(bits & bits >> 32) & ((1u << (node.end - node.first)) - 1);
    for (; starters && left > 1; starters &= starters - 1) {
      dr_point *point = dr_point_at(tree.points, node.first + __builtin_ctz(starters));
      if (point->unit.value)
        left -= meet_from(self, (dr_neighbour){point, at, INFINITY});
    }
  }
  return left;
}

// Play until at most `most` points are left. Moves those to the front, and returns their number.
static int32_t play_down_to(region *self, int32_t count, int32_t most) {
  dr_points points = self->tree.points;
  while (count > most && !dr_job_cancelled(self->contest->sample->job)) {
    dr_kd_build(&self->tree, count, LEAF, &self->random);
    for (int32_t left = count; 2 * left > count && left > 1;)
      left = sweep(self, left);
    int32_t kept = 0;
    for (int32_t i = 0; i < count; i++) {
      bool stays = dr_point_at(points, i)->unit.value != 0;
      dr_swap_points(dr_point_at(points, i), dr_point_at(points, kept), points.width);
      kept += stays;
    }
    count = kept;
  }
  return count;
}

static void play_region(void *context, int64_t index, int worker) {
  const regions *all = context;
  dr_kd_node *node = &all->whole.nodes[index];
  if (node->upper)
    return;
  dr_points points = {(char *)dr_point_at(all->whole.points, node->first), all->whole.points.width};
  region self = {all->contest,
                 {points, all->spare_nodes + worker * REGION, 0},
                 dr_subkey(all->key, (uint64_t)index)};
  node->end = node->first + play_down_to(&self, node->end - node->first, LEFT_OF_A_REGION);
}

static int32_t play_regions(region *self, int32_t count, dr_arena *arena) {
  dr_team *team = self->contest->sample->team;
  dr_kd_node *spare_nodes = DR_TAKE(arena, dr_kd_node, dr_team_size(team) * REGION);
  if (!spare_nodes)
    return 0;
  dr_kd_build(&self->tree, count, REGION, &self->random);
  regions all = {self->contest, self->tree, spare_nodes, dr_random(&self->random)};
  dr_team_run(team, all.whole.node_count, play_region, &all);
  dr_points points = all.whole.points;
  count = 0;
  for (dr_kd_node *node = all.whole.nodes; node < all.whole.nodes + all.whole.node_count; node++)
    if (!node->upper) {
      memmove(dr_point_at(points, count), dr_point_at(points, node->first),
              (size_t)(node->end - node->first) * dr_point_bytes(points.width));
      count += node->end - node->first;
    }
  return count;
}

dr_unit dr_play_nearest(dr_contest *contest, const dr_unit *units, int64_t count) {
  const dr_unit_columns spread = contest->sample->design->spread;
  dr_arena arena = {0};
  dr_points points = {dr_arena_take(&arena, count, dr_point_bytes(spread.width)), spread.width};
  region self = {contest,
                 {points, DR_TAKE(&arena, dr_kd_node, count), 0},
                 dr_random(&contest->sample->random)};
  count = arena.failed ? 0 : count;
  for (int64_t i = 0; i < count; i++) {
    dr_point *point = dr_point_at(points, i);
    const double *at = spread.values + units[i].index * spread.unit_stride;
    point->unit = units[i];
    for (int64_t axis = 0; axis < spread.width; axis++)
      point->at[axis] = at[axis * spread.column_stride];
  }
  if (count > REGION)
    count = play_regions(&self, (int32_t)count, &arena);
  count = play_down_to(&self, (int32_t)count, 1);
  dr_unit left = count == 1 ? dr_point_at(points, 0)->unit : (dr_unit){0};
  contest->sample->arena.failed |= arena.failed;
  dr_arena_release(&arena);
  return left;
}
