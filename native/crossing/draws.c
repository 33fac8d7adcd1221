// Run the draws of one request, each on one thread. A draw depends on its key alone.
#include "crossing/search.h"
#include <string.h>

typedef struct {
  _Alignas(64) dr_search search;
  dr_arena arena;
  bool overflowed;
} worker_room;

typedef struct {
  dr_job *job;
  const dr_crossing *crossing;
  const dr_request *request;
  bool mend;
  dr_crossing_outcome *outcome;
  worker_room *rooms;
  int out_of_memory;
} call;

// All but the states, so that the move onto the grid has freed its own memory first.
static bool give_room(dr_search *search, dr_arena *arena) {
  const dr_crossing *crossing = search->crossing;
  int64_t sums = crossing->sum_count, floating = crossing->floating;
  search->active = DR_TAKE(arena, int32_t, floating + 1);
  search->ranges = DR_TAKE(arena, dr_range, sums);
  search->errors = DR_TAKE(arena, double, crossing->balanced_count);
  search->costs[0] = DR_TAKE(arena, float, sums);
  search->costs[1] = DR_TAKE(arena, float, sums);
  search->missed = DR_TAKE(arena, int32_t, sums);
  search->list_starts = DR_TAKE(arena, int64_t, sums + 1);
  search->lists = DR_TAKE(arena, int32_t, floating * crossing->width);
  search->changed = DR_TAKE(arena, int32_t, floating);
  search->traces = DR_TAKE_ZEROED(arena, dr_trace, sums);
  search->queue = DR_TAKE(arena, int32_t, sums);
  search->raised = DR_TAKE(arena, int32_t, sums);
  search->grid = DR_TAKE(arena, uint16_t, crossing->entries);
  search->grid_totals = DR_TAKE(arena, int64_t, sums);
  search->leans = DR_TAKE(arena, dr_lean, sums);
  search->price_room = DR_TAKE(arena, float, crossing->entries);
  return !arena->failed;
}

static bool write_output(const dr_search *search, const dr_request *request, char *output) {
  const dr_crossing *crossing = search->crossing;
  _Alignas(64) double room[DR_PATCH_ROOM(DR_RUN)];
  int64_t stride = request->output.col_stride;
  for (int64_t first = 0; first < crossing->entries; first += DR_RUN) {
    int count = (int)dr_min(DR_RUN, crossing->entries - first);
    uint8_t ups[DR_RUN / 8] = {0};
    for (int i = 0; i < count; i++)
      ups[i / 8] |= (uint8_t)((search->states[first + i] & 1) << i % 8);
    dr_patch run =
        crossing->kernels->fetch(&crossing->values, (dr_window){0, first, 1, count}, room);
    if (!crossing->kernels->finish(run.first, count, &crossing->scale, ups, request,
                                   output + first * stride, stride, NULL))
      return false;
  }
  return true;
}

static void find_worst_errors(const dr_search *search, double *worst) {
  const dr_crossing *crossing = search->crossing;
  const dr_membership *counted = &crossing->input.counted, *balanced = &crossing->input.balanced;
  for (int family = 0; family < counted->families; family++, worst++) {
    *worst = 0;
    for (int32_t sum = counted->starts[family]; sum < counted->starts[family + 1]; sum++)
      *worst = fmax(*worst, fabs(search->ranges[sum].value - crossing->totals[sum]));
  }
  for (int family = 0; family < balanced->families; family++, worst++) {
    *worst = 0;
    for (int32_t sum = balanced->starts[family]; sum < balanced->starts[family + 1]; sum++)
      *worst = fmax(*worst, fabs(search->errors[sum]));
  }
}

// Returns how many entries were mended.
static int64_t decide(const call *self, dr_search *search) {
  bool closest = self->request->method == DR_METHOD_CLOSEST;
  dr_halve(search);
  dr_pose_rounding(search);
  if (!search->active_count || dr_job_cancelled(self->job))
    return 0;
  if (closest || search->firm_excess || (self->mend && search->missed_count))
    dr_search_list(search);
  dr_meet_firm_sums(search); // a pinned sum may have started a little off
  int64_t mended = (closest || self->mend) && search->missed_count ? dr_mend(search) : 0;
  if (closest)
    dr_approach_input(search);
  return closest ? 0 : mended;
}

static void run_draw(void *context, int64_t index, int worker) {
  call *self = context;
  const dr_crossing *crossing = self->crossing;
  const dr_request *request = self->request;
  worker_room *room = &self->rooms[worker];
  dr_search *search = &room->search;
  if (dr_job_cancelled(self->job) || __atomic_load_n(&self->out_of_memory, __ATOMIC_RELAXED))
    return;
  uint64_t key = request->method == DR_METHOD_CLOSEST ? 0 : dr_draw_key(request, index);
  if (!search->states)
    *search = (dr_search){self->job, crossing,
                          .states = DR_TAKE(&room->arena, uint8_t, crossing->entries)};
  dr_status status = DR_NO_MEMORY;
  if (search->states)
    status = dr_move_onto_grid(self->job, crossing, dr_subkey(key, 0), search->states);
  if (status == DR_OK && !search->active && !give_room(search, &room->arena))
    status = DR_NO_MEMORY;
  if (status == DR_NO_MEMORY)
    __atomic_store_n(&self->out_of_memory, 1, __ATOMIC_RELAXED);
  if (status != DR_OK)
    return;

  search->random = dr_subkey(key, 1);
  search->work = 0;
  self->outcome->mended[index] = decide(self, search);
  self->outcome->missed[index] = search->missed_count;
  self->outcome->work[index] = search->work;
  int families = crossing->input.counted.families + crossing->input.balanced.families;
  find_worst_errors(search, self->outcome->worst_errors + index * families);
  char *output = request->output.data + index * request->draw_stride;
  room->overflowed |= !write_output(search, request, output);
  dr_job_advance(self->job, 2 * (int64_t)crossing->entries);
}

dr_status dr_crossing_round(dr_job *job, const dr_crossing *crossing, const void *request,
                            bool mend, dr_crossing_outcome *outcome) {
  call self = {job, crossing, request, mend, outcome, NULL, 0};
  int64_t draws = self.request->draws;
  dr_job_expect(job, draws * crossing->entries * (DR_HALVINGS + 2));
  dr_team *team = dr_team_start((int)dr_min(job->threads, draws));
  dr_arena arena = {0};
  self.rooms = DR_TAKE_ZEROED(&arena, worker_room, dr_team_size(team));
  if (self.rooms)
    dr_team_run(team, draws, run_draw, &self);
  outcome->overflowed = false;
  for (int worker = 0; self.rooms && worker < dr_team_size(team); worker++) {
    outcome->overflowed |= self.rooms[worker].overflowed;
    dr_arena_release(&self.rooms[worker].arena);
  }
  dr_status status = !self.rooms || self.out_of_memory ? DR_NO_MEMORY
                     : dr_job_cancelled(job)           ? DR_CANCELLED
                                                       : DR_OK;
  dr_team_stop(team);
  dr_arena_release(&arena);
  return status;
}
