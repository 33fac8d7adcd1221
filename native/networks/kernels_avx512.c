#define DR_TARGET 512
#define DR_KERNEL_SOURCE "networks/kernels.inc"
#include "runtime/target.h"
