// A team of threads that runs parallel loops for one library call at a time.
#ifndef DR_RUNTIME_TEAM_H
#define DR_RUNTIME_TEAM_H

#include <stdint.h>

// NULL is a valid team: the calling thread alone.
typedef struct dr_team dr_team;

// `worker` is below dr_team_size(), and is for choosing scratch space.
typedef void dr_task(void *context, int64_t index, int worker);

// Up to `threads` workers, the caller included. It cannot fail: where memory or threads run out,
// the team is smaller.
dr_team *dr_team_start(int threads);
int dr_team_size(const dr_team *team);

// Run task(context, index, worker) for every index below `count`, and wait for them all. Indices
// are handed out in rising order. A task must never wait for a later one.
void dr_team_run(dr_team *team, int64_t count, dr_task *task, void *context);

// The same, but each worker first takes a stretch of its own, from the end, and then helps the
// others. In a series of loops over the same data, that data then stays in its cache.
void dr_team_share(dr_team *team, int64_t count, dr_task *task, void *context);

// The helpers touch nothing of the caller's from then on. They end unless a team is soon started.
void dr_team_stop(dr_team *team);

#endif
