// Make one allocation or thread start fail. Link with --wrap for each function in faults.c.
#ifndef DR_TESTS_FAULTS_H
#define DR_TESTS_FAULTS_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition)                                                                         \
  ((condition) ? (void)0                                                                           \
               : (fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition), exit(1)))

// Counting starts at the call, from 1. With 0, nothing fails.
void fail_nth_allocation(int nth);
void fail_nth_thread(int nth);

// Whether the failure that was last asked for has happened.
bool fault_fired(void);

#endif
