#include "faults.h"
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

static atomic_long allocations_left, threads_left;
static atomic_bool fired;

void fail_nth_allocation(int nth) {
  allocations_left = nth;
  fired = false;
}

void fail_nth_thread(int nth) {
  threads_left = nth;
  fired = false;
}

bool fault_fired(void) {
  return fired;
}

// Relaxed, so that counting does not order the threads and hide their races.
static bool fails(atomic_long *left) {
  if (atomic_fetch_sub_explicit(left, 1, memory_order_relaxed) != 1)
    return false;
  fired = true;
  errno = ENOMEM;
  return true;
}

void *__real_malloc(size_t bytes);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t bytes);
int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

void *__wrap_malloc(size_t bytes) {
  return fails(&allocations_left) ? NULL : __real_malloc(bytes);
}

void *__wrap_calloc(size_t count, size_t size) {
  return fails(&allocations_left) ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *old, size_t bytes) {
  return fails(&allocations_left) ? NULL : __real_realloc(old, bytes);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*start)(void *), void *argument) {
  return fails(&threads_left) ? EAGAIN : __real_pthread_create(thread, attributes, start, argument);
}
