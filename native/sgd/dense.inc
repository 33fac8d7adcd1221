// The dense kernels, built for each instruction set in float and (with DR_PRECISE) in double.
#include "runtime/arena.h"
#include "runtime/job.h"
#include "runtime/random.h"
#include "runtime/team.h"
#include "sgd/hogwild.h"
#include "sgd/kernels.h"
#include "sgd/loss.h"

#ifdef DR_PRECISE
typedef double real;
#define DENSE_KERNELS DR_PER_ISA(dr_dense_double)
#else
typedef float real;
#define DENSE_KERNELS DR_PER_ISA(dr_dense_float)
#endif

#include "sgd/dense_tiles.inc"
#include "sgd/dense_batch.inc"
#include "sgd/dense_pass.inc"
#include "sgd/dense_train.inc"

const dr_sgd_kernels DENSE_KERNELS = {.train = train_dense, .pass = pass_dense};

#ifdef DR_PRECISE
#include "sgd/gram.inc"
#include "sgd/tally.inc"
#endif
