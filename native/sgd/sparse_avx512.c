#define DR_TARGET 512
#define DR_KERNEL_SOURCE "sgd/sparse.inc"
#include "runtime/target.h"
