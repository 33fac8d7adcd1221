// Choose among the builds of one kernel source (see target.h).
#ifndef DR_RUNTIME_DISPATCH_H
#define DR_RUNTIME_DISPATCH_H

#include "dr.h"

#define DR_DECLARE_PER_ISA(type, name) extern const type name##_baseline, name##_avx2, name##_avx512

#define DR_FOR_ISA(name, isa)                                                                      \
  ((isa) == DR_ISA_AVX512 ? &name##_avx512 : (isa) == DR_ISA_AVX2 ? &name##_avx2 : &name##_baseline)

#endif
