// The merge tree. Leaves come in strips of columns, each a stack of tiers of rows.
#ifndef DR_ROUND_TREE_H
#define DR_ROUND_TREE_H

#include "round/draw.h"
#include <pthread.h>

enum { DR_MAX_FAN_IN = 64, DR_MAX_LEVELS = 66 };

// Nodes are numbered level by level from the leaves. A level is runs of nodes that will be joined.
typedef struct {
  int64_t first, length; // its first node, and the length of each run
} dr_level;

typedef struct {
  dr_level levels[DR_MAX_LEVELS];
  int height, strip_level; // the root's level, and the one that completes the columns
  int fan_in;
  int64_t tiers;
  bool lists_risen; // above the leaves, since the entries' decision bits are no longer at hand
  pthread_mutex_t lock;
  dr_buffer waiting; // of dr_forest, each the owner of its edges
  int64_t waiting_count;
} dr_merger;

void dr_merger_start(dr_merger *merger, int64_t strips, int64_t tiers, int fan_in);
// Make a leaf, and reduce every node that it completes. Its entries are then known from
// `first_bit`.
void dr_merger_add_leaf(dr_merger *merger, const dr_draw *draw, dr_workspace *space, int64_t strip,
                        int64_t tier, dr_leaf_maker *make_leaf, int64_t first_bit);
// The same for a node that is reduced already.
void dr_merger_add_forest(dr_merger *merger, const dr_draw *draw, dr_workspace *space, int64_t node,
                          dr_part forest, int64_t first_bit);
// Free the waiting forests whose home is before this leaf.
void dr_merger_prune(dr_merger *merger, int64_t first_leaf);
void dr_merger_end(dr_merger *merger);

#endif
