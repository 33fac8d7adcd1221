#define DR_PRECISE
#define DR_TARGET 512
#define DR_KERNEL_SOURCE "sgd/dense.inc"
#include "runtime/target.h"
