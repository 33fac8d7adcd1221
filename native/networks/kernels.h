// What the builds of kernels.inc offer. Each lane of a vector works on a filter of its own, so the
// width decides nothing.
#ifndef DR_NETWORKS_KERNELS_H
#define DR_NETWORKS_KERNELS_H

#include "networks/api.h"
#include "runtime/arena.h"
#include "runtime/dispatch.h"

typedef struct dr_tile dr_tile; // one thread's scratch space

typedef struct {
  int lanes;
  dr_tile *(*new_tile)(dr_arena *arena, const dr_filters *filters);
  // The outputs from `first`: as many as there are lanes, or as are left.
  void (*quantize)(dr_tile *tile, const dr_quantized *result, int64_t first);
} dr_filter_kernels;

DR_DECLARE_PER_ISA(dr_filter_kernels, dr_filter_kernels);

#endif
