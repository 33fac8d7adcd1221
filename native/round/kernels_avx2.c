#define DR_TARGET 256
#define DR_KERNEL_SOURCE "round/kernels.inc"
#include "runtime/target.h"
