#define DR_TARGET 256
#define DR_KERNEL_SOURCE "sample/vectors.inc"
#include "runtime/target.h"
