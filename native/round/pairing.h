// Pair the active edges of a graph uniformly at random at every row and every column.
#ifndef DR_ROUND_PAIRING_H
#define DR_ROUND_PAIRING_H

#include "round/graph.h"

// Chunks start at multiples of this many places.
enum { DR_PLACE_ALIGNMENT = 64 };

// Consecutive slots that hold whole lines, and are one task.
typedef struct {
  uint32_t first, end;
  uint32_t first_place, places; // columns only: where its active edges go, and how many there are
} dr_chunk;

// Each active edge gets a place. Places 2k and 2k + 1 are a pair at a column; `mates` pairs them at
// the rows.
typedef struct {
  int64_t count, place_count;
  uint32_t *lines[2];  // the column of each edge, and the row of each slot; both are sorted
  uint32_t *row_slots; // the edges by row
  uint32_t *slots;     // of each edge
  uint32_t *partners;  // of each active slot: the place of its mate
  dr_chunk *chunks[2]; // of columns, and of rows
  int64_t chunk_counts[2], largest_chunk;
  uint32_t *scratch;
  uint32_t *places, *mates;
} dr_pairing;

// It stops the draw if the arena fails.
void dr_pairing_build(dr_pairing *pairing, const dr_draw *draw, const dr_graph *graph,
                      dr_arena *arena);

// `active` has a bit for each edge, and an even number of them at every line.
void dr_pairing_draw(dr_pairing *pairing, dr_team *team, const uint64_t *active, uint64_t key);

#endif
