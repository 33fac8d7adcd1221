// Read a file's pages where they lie in the system's cache, which saves copying them.
//
// If the file is cut short meanwhile, or its disk fails, touching such a page raises SIGBUS. The
// handler then puts zeros in the mapping's place and tells its owner, who must not use the result.
#define _GNU_SOURCE
#include "stream/api.h"
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>

enum { MOST_MAPPINGS = 1024 };

typedef struct {
  _Atomic(int *) failed; // NULL while the slot is free
  _Atomic(char *) start;
  atomic_size_t bytes;
} mapping;

// A signal handler can take no argument and no lock.
static mapping mappings[MOST_MAPPINGS];
static struct sigaction earlier_action;

static void on_lost_page(int signal, siginfo_t *info, void *context) {
  (void)context;
  for (mapping *own = mappings; own < mappings + MOST_MAPPINGS; own++) {
    char *start = own->start;
    if (!start || (uintptr_t)info->si_addr - (uintptr_t)start >= own->bytes)
      continue;
    __atomic_store_n(own->failed, 1, __ATOMIC_SEQ_CST);
    if (mmap(start, own->bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == start)
      return;
  }
  sigaction(signal, &earlier_action, NULL);
  raise(signal);
}

static void install_handler(void) {
  struct sigaction action = {.sa_sigaction = on_lost_page, .sa_flags = SA_SIGINFO};
  sigaction(SIGBUS, &action, &earlier_action);
}

char *dr_file_map(int descriptor, int64_t offset, int64_t bytes, int *failed) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, install_handler);
  for (mapping *own = mappings; own < mappings + MOST_MAPPINGS; own++) {
    if (!atomic_compare_exchange_strong(&own->failed, &(int *){NULL}, failed))
      continue;
    char *start = mmap(NULL, (size_t)bytes, PROT_READ, MAP_SHARED, descriptor, offset);
    if (start == MAP_FAILED) {
      own->failed = NULL;
      return NULL;
    }
    own->bytes = (size_t)bytes;
    return own->start = start;
  }
  return NULL;
}

void dr_file_unmap(char *start) {
  mapping *own = mappings;
  while (own->start != start)
    own++;
  own->start = NULL;
  munmap(start, own->bytes);
  own->failed = NULL;
}
