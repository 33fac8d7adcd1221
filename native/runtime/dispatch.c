#include "dr.h"

// The features tested here are those that target.h enables.
dr_isa dr_best_isa(void) {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      !__builtin_cpu_supports("bmi") || !__builtin_cpu_supports("bmi2"))
    return DR_ISA_BASELINE;
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512dq") ||
      !__builtin_cpu_supports("avx512bw") || !__builtin_cpu_supports("avx512vl"))
    return DR_ISA_AVX2;
  return DR_ISA_AVX512;
#else
  return DR_ISA_BASELINE;
#endif
}
