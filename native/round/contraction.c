#include "round/contraction.h"

enum { FIXED = 3 }; // a degree that keeps a vertex

typedef struct {
  uint32_t degree, edges; // the XOR of the edges' numbers, so that either of two gives the other
} incidence;

// An entry may be its own leader: the edge that it was given to then has the opposite sense.
typedef struct {
  int64_t follower;
  int64_t leader; // twice its decision bit, plus 1 if the two differ
} tie;

static void count_edges(const dr_part *part, const int32_t inner[2], incidence *restrict rows,
                        incidence *restrict cols) {
  for (int32_t row = 0; row < part->rows; row++)
    rows[row] = (incidence){row < inner[0] ? 0 : FIXED, 0};
  for (int32_t col = 0; col < part->cols; col++)
    cols[col] = (incidence){col < inner[1] ? 0 : FIXED, 0};
  for (int64_t i = 0; i < part->count; i++) {
    const dr_edge *edge = &part->edges[i];
    uint32_t weight = 1 + FIXED * dr_is_pulled(edge);
    rows[edge->row].degree += weight;
    rows[edge->row].edges ^= (uint32_t)i;
    cols[edge->col].degree += weight;
    cols[edge->col].edges ^= (uint32_t)i;
  }
}

// `kept` stands for all three from now on, by the decision bit of any that is an entry.
static inline tie *merge(dr_edge *kept, dr_edge *middle, dr_edge *last, tie *ties) {
  *ties = (tie){last->entry, 2 * kept->entry};
  ties += (last->entry | kept->entry) >= 0;
  int64_t leader = kept->entry >= 0 ? kept->entry : last->entry;
  kept->entry = leader >= 0 ? leader : middle->entry;
  *ties = (tie){middle->entry, 2 * kept->entry + 1};
  ties += middle->entry >= 0;
  kept->row = last->row;
  middle->value = last->value = 0;
  return ties;
}

bool dr_contract(const dr_draw *draw, dr_workspace *space, dr_part *part, const int32_t inner[2],
                 dr_ties *ties) {
  incidence *rows = DR_SCRATCH(draw, space, VERTICES, incidence, part->rows + part->cols);
  uint32_t *middles = DR_SCRATCH(draw, space, PER_EDGE, uint32_t, part->count + 1);
  if (!rows || !middles)
    return false;
  incidence *cols = rows + part->rows;
  dr_edge *edges = part->edges;
  count_edges(part, inner, rows, cols);
  int64_t count = 0, kept_count = 0;
  for (int64_t i = 0; i < part->count; i++) {
    middles[count] = (uint32_t)i;
    count += (rows[edges[i].row].degree == 2) & (cols[edges[i].col].degree == 2);
  }
  tie *next = dr_needed(draw, DR_FIT(&ties->list, tie, ties->count + 2 * count + 1));
  if (!next)
    return false;
  next += ties->count;
  for (const uint32_t *at = middles; at < middles + count; at++) {
    dr_edge *middle = &edges[*at];
    uint32_t kept = rows[middle->row].edges ^ *at, last = cols[middle->col].edges ^ *at;
    if (!middle->value || rows[middle->row].degree != 2 || kept == last)
      continue;
    rows[edges[last].row].edges ^= last ^ kept;
    next = merge(&edges[kept], middle, &edges[last], next);
  }
  ties->count = next - (tie *)ties->list.data;
  for (int64_t i = 0; i < part->count; i++) {
    dr_edge edge = edges[kept_count] = edges[i];
    kept_count += edge.value != 0;
  }
  part->count = kept_count;
  return true;
}

void dr_follow_ties(const dr_ties *ties, uint8_t *ups) {
  for (int64_t i = ties->count - 1; i >= 0; i--) {
    tie own = ((const tie *)ties->list.data)[i];
    int64_t leader = own.leader >> 1;
    int up = (ups[leader >> 3] >> (leader & 7) ^ (int)own.leader) & 1, place = own.follower & 7;
    ups[own.follower >> 3] = (uint8_t)((ups[own.follower >> 3] & ~(1 << place)) | up << place);
  }
}
