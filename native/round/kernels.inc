// The one source of every build of the kernels. Each part uses those above it.
#include "round/kernels.h"
#include "runtime/random.h"

#include "round/vector.inc"

#include "round/fetch.inc"

#include "round/entries.inc"

#include "round/wedges.inc"

#include "round/lanes.inc"

#include "round/many_types.inc"

#include "round/bands.inc"

#include "round/thinning.inc"

#include "round/butterflies.inc"

const dr_round_kernels DR_PER_ISA(dr_round_kernels) = {
    .fetch = fetch,
    .fractions = fractions,
    .tally = tally,
    .finish = finish,
    .pick_bits = pick_bits,
    .nearest = nearest,
    .compare = compare,
    .add_errors = add_errors,
    .tile_bytes = tile_bytes,
    .butterflies = butterflies,
};
