#define DR_PRECISE
#define DR_TARGET 256
#define DR_KERNEL_SOURCE "sgd/dense.inc"
#include "runtime/target.h"
