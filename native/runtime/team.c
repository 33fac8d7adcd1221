#define _GNU_SOURCE
#include "runtime/team.h"
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

// Loops often follow each other within microseconds, sooner than a sleeping thread wakes. So a
// thread polls for a while before it sleeps, yielding in case there are more threads than cores.
enum { POLLS_BEFORE_SLEEP = 2000, STACK_BYTES = 1 << 20 };
// Calls often follow each other too, and starting threads takes as long as a small one. So the last
// team stays for this long.
enum { LINGER_NANOSECONDS = 10000000, SECOND = 1000000000 };

typedef struct {
  atomic_int_fast64_t taken; // of its stretch of a shared loop
  char apart[120];           // from the next one's cache line
} member;

#define NO_LOOP (INT64_MIN / 2)

struct dr_team {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  dr_task *task;
  void *context;
  int64_t count;
  bool in_stretches;
  atomic_int_fast64_t next_index;
  atomic_int_fast64_t loops_started;
  atomic_int_fast64_t joined;   // helpers in this loop, or far below 0 once it has no tasks left
  atomic_int_fast64_t finished; // of those
  atomic_bool is_ending;
  atomic_int helpers_numbered, members_gone;
  int helper_count;
  pid_t process; // a child has no copy of its threads
  int callers_cpu;
  member members[];
};

static _Atomic(dr_team *) lingering;

static bool poll_for(atomic_int_fast64_t *counter, int64_t goal) {
  for (int poll = 0; poll < POLLS_BEFORE_SLEEP && atomic_load(counter) < goal; poll++)
    sched_yield();
  return atomic_load(counter) >= goal;
}

// Returns false if it has not come to that after LINGER_NANOSECONDS, or at some other change.
static bool sleep_for(dr_team *team, atomic_int_fast64_t *counter, int64_t goal) {
  struct timespec end;
  clock_gettime(CLOCK_REALTIME, &end);
  end.tv_sec += (end.tv_nsec + LINGER_NANOSECONDS) / SECOND;
  end.tv_nsec = (end.tv_nsec + LINGER_NANOSECONDS) % SECOND;
  pthread_mutex_lock(&team->lock);
  if (atomic_load(counter) < goal)
    pthread_cond_timedwait(&team->changed, &team->lock, &end);
  pthread_mutex_unlock(&team->lock);
  return atomic_load(counter) >= goal;
}

static void announce(dr_team *team, atomic_int_fast64_t *counter) {
  atomic_fetch_add(counter, 1);
  pthread_mutex_lock(&team->lock);
  pthread_cond_broadcast(&team->changed);
  pthread_mutex_unlock(&team->lock);
}

static void run_stretches(dr_team *team, int worker) {
  for (int turn = 0, size = dr_team_size(team); turn < size; turn++) {
    int owner = (worker + turn) % size;
    int64_t first = team->count * owner / size, last = team->count * (owner + 1) / size - 1;
    for (int64_t taken; (taken = atomic_fetch_add(&team->members[owner].taken, 1)) <= last - first;)
      team->task(team->context, last - taken, worker);
  }
}

static void run_tasks(dr_team *team, int worker) {
  if (team->in_stretches) {
    run_stretches(team, worker);
    return;
  }
  for (int64_t index; (index = atomic_fetch_add(&team->next_index, 1)) < team->count;)
    team->task(team->context, index, worker);
}

// The last to leave frees the team, since waiting for a thread to end takes tens of microseconds.
static void leave(dr_team *team) {
  int size = dr_team_size(team);
  if (atomic_fetch_add(&team->members_gone, 1) + 1 < size)
    return;
  pthread_cond_destroy(&team->changed);
  pthread_mutex_destroy(&team->lock);
  free(team);
}

static void dismiss(dr_team *team) {
  if (!team || team->process != getpid())
    return;
  atomic_store(&team->is_ending, true);
  announce(team, &team->loops_started);
  leave(team);
}

static void *help(void *argument) {
  dr_team *team = argument;
  int worker = atomic_fetch_add(&team->helpers_numbered, 1) + 1;
  for (int64_t seen = 0;;) {
    if (!poll_for(&team->loops_started, seen + 1))
      while (!sleep_for(team, &team->loops_started, seen + 1))
        if (atomic_compare_exchange_strong(&lingering, &(dr_team *){team}, NULL))
          dismiss(team);
    seen = atomic_load(&team->loops_started);
    if (atomic_load(&team->is_ending)) {
      leave(team);
      return NULL;
    }
    if (atomic_fetch_add(&team->joined, 1) < 0)
      continue;
    run_tasks(team, worker);
    announce(team, &team->finished);
  }
}

static int own_cpu(void) {
#ifdef __GLIBC__
  return sched_getcpu();
#else
  return -1;
#endif
}

// Linux tends to start and wake a thread on its caller's CPU, and takes milliseconds to move it.
static void avoid_callers_cpu(pthread_attr_t *attributes, int own, int threads) {
#ifdef __GLIBC__
  cpu_set_t allowed;
  if (own < 0 || sched_getaffinity(0, sizeof allowed, &allowed) || CPU_COUNT(&allowed) < threads)
    return;
  CPU_CLR(own, &allowed);
  pthread_attr_setaffinity_np(attributes, sizeof allowed, &allowed);
#else
  (void)attributes;
  (void)own;
  (void)threads;
#endif
}

dr_team *dr_team_start(int threads) {
  if (threads < 2)
    return NULL;
  dr_team *team = atomic_exchange(&lingering, NULL);
  if (dr_team_size(team) == threads && team->process == getpid() && team->callers_cpu == own_cpu())
    return team;
  dismiss(team);
  team = malloc(sizeof *team + (size_t)threads * sizeof(member));
  if (!team)
    return NULL;
  *team = (dr_team){.lock = PTHREAD_MUTEX_INITIALIZER,
                    .changed = PTHREAD_COND_INITIALIZER,
                    .joined = NO_LOOP,
                    .process = getpid(),
                    .callers_cpu = own_cpu()};
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes))
    return team;
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  avoid_callers_cpu(&attributes, team->callers_cpu, threads);
  pthread_t thread;
  while (team->helper_count < threads - 1 && !pthread_create(&thread, &attributes, help, team))
    team->helper_count++;
  pthread_attr_destroy(&attributes);
  return team;
}

int dr_team_size(const dr_team *team) {
  return team ? team->helper_count + 1 : 1;
}

static void run(dr_team *team, int64_t count, dr_task *task, void *context, bool in_stretches) {
  if (!team || count < 2) {
    for (int64_t index = 0; index < count; index++)
      task(context, index, 0);
    return;
  }
  team->task = task;
  team->context = context;
  team->count = count;
  team->in_stretches = in_stretches;
  atomic_store(&team->next_index, 0);
  for (int worker = 0; in_stretches && worker < dr_team_size(team); worker++)
    atomic_store(&team->members[worker].taken, 0);
  atomic_store(&team->finished, 0);
  atomic_store(&team->joined, 0);
  announce(team, &team->loops_started);
  run_tasks(team, 0);
  // A helper that is still starting or waking up is not waited for.
  int64_t joined = atomic_exchange(&team->joined, NO_LOOP);
  for (bool done = poll_for(&team->finished, joined); !done;)
    done = sleep_for(team, &team->finished, joined);
}

void dr_team_run(dr_team *team, int64_t count, dr_task *task, void *context) {
  run(team, count, task, context, false);
}

void dr_team_share(dr_team *team, int64_t count, dr_task *task, void *context) {
  run(team, count, task, context, true);
}

void dr_team_stop(dr_team *team) {
  dismiss(dr_team_size(team) > 1 ? atomic_exchange(&lingering, team) : team);
}
