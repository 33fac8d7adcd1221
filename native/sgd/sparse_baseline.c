#define DR_TARGET 128
#define DR_KERNEL_SOURCE "sgd/sparse.inc"
#include "runtime/target.h"
