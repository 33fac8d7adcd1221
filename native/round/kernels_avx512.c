#define DR_TARGET 512
#define DR_KERNEL_SOURCE "round/kernels.inc"
#include "runtime/target.h"
