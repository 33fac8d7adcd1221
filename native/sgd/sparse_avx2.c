#define DR_TARGET 256
#define DR_KERNEL_SOURCE "sgd/sparse.inc"
#include "runtime/target.h"
