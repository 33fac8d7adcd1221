// Make one allocation or thread start fail. Link with --wrap for each function in faults.c.
#ifndef DR_TESTS_FAULTS_H
#define DR_TESTS_FAULTS_H

#include "dr.h"
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition)                                                                         \
  ((condition) ? (void)0                                                                           \
               : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))

#ifdef DR_EMULATE_TARGETS
#define EMULATED true
#else
#define EMULATED false
#endif

static inline dr_isa widest_isa(void) {
  return EMULATED ? DR_ISA_AVX512 : dr_best_isa();
}

// Counting starts at the call, from 1. With 0, nothing fails.
void fail_nth_allocation(int nth);
void fail_nth_thread(int nth);

// Whether the failure that was last asked for has happened.
bool fault_fired(void);

#endif
