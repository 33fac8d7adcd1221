#define DR_TARGET 128
#define DR_KERNEL_SOURCE "sample/vectors.inc"
#include "runtime/target.h"
