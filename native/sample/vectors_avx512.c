#define DR_TARGET 512
#define DR_KERNEL_SOURCE "sample/vectors.inc"
#include "runtime/target.h"
