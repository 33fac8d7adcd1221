// A vertex with two edges and a whole sum ties them: one goes up exactly if the other goes down.
#ifndef DR_ROUND_CONTRACTION_H
#define DR_ROUND_CONTRACTION_H

#include "round/draw.h"

// Decisions that follow from others. Start with {0}, and end with free(list.data).
typedef struct {
  dr_buffer list;
  int64_t count;
} dr_ties;

// Replace paths of three edges by one. Only the vertices below `inner`, of the rows and of the
// columns, have all their edges in the part. Returns false if the draw stopped.
bool dr_contract(const dr_draw *draw, dr_workspace *space, dr_part *part, const int32_t inner[2],
                 dr_ties *ties);

// Once the edges that were left are decided, decide the others.
void dr_follow_ties(const dr_ties *ties, uint8_t *ups);

#endif
