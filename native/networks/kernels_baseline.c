#define DR_TARGET 128
#define DR_KERNEL_SOURCE "networks/kernels.inc"
#include "runtime/target.h"
