#define DR_TARGET 256
#define DR_KERNEL_SOURCE "networks/kernels.inc"
#include "runtime/target.h"
