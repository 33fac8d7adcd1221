// Compile one kernel source for one instruction set. A stub sets DR_TARGET to the vector width in
// bits (128, 256 or 512) and DR_KERNEL_SOURCE to the kernel's file, then includes this header.
// The kernel sizes its vectors by DR_VECTOR_BYTES and exports its table as DR_PER_ISA(name).
//
// With DR_EMULATE_TARGETS, and on other processors than x86-64, the wider builds keep their width
// but use baseline instructions. That lets any machine test the logic of every width.

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#if defined(__x86_64__) && !defined(DR_EMULATE_TARGETS)
#include <immintrin.h>
#define DR_X86_BITS DR_TARGET
#else
#define DR_X86_BITS 0
#pragma GCC diagnostic ignored "-Wpsabi"
#endif

#define DR_VECTOR_BYTES (DR_TARGET / 8)
#define DR_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define DR_ENABLE(features)                                                                        \
  DR_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#else
#define DR_ENABLE(features) DR_PRAGMA(GCC target(features))
#endif

#if DR_TARGET == 512
#define DR_PER_ISA(name) name##_avx512
#elif DR_TARGET == 256
#define DR_PER_ISA(name) name##_avx2
#else
#define DR_PER_ISA(name) name##_baseline
#endif

#if DR_X86_BITS == 512
DR_ENABLE("avx2,fma,bmi,bmi2,avx512f,avx512dq,avx512bw,avx512vl")
#elif DR_X86_BITS == 256
DR_ENABLE("avx2,fma,bmi,bmi2")
#endif

#include DR_KERNEL_SOURCE

#if defined(__clang__) && DR_X86_BITS > 128
#pragma clang attribute pop
#endif
