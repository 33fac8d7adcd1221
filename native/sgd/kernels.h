// The work that is built once for each instruction set.
#ifndef DR_SGD_KERNELS_H
#define DR_SGD_KERNELS_H

#include "runtime/arena.h"
#include "runtime/dispatch.h"
#include "runtime/team.h"
#include "sgd/api.h"

typedef struct {
  dr_status (*train)(dr_job *job, const dr_sgd_problem *problem, const dr_steps *steps,
                     double *weights, double *average, double *loss);
  dr_status (*pass)(dr_job *job, const dr_sgd_problem *problem, const double *weights,
                    dr_pass *pass);
} dr_sgd_kernels;

// A Gram matrix has room for whole tiles of the widest vectors.
enum { DR_GRAM_PADDING = 32 };

// Sums over rows.
typedef struct {
  void (*moments)(const dr_samples *samples, int64_t sample, const dr_moments *moments);
  double (*sum)(const dr_samples *samples, int64_t sample, double *sum); // gives |row|^2
  dr_status (*gram)(dr_job *job, const dr_samples *samples, const dr_gram *gram);
} dr_tally_kernels;

DR_DECLARE_PER_ISA(dr_sgd_kernels, dr_dense_float);
DR_DECLARE_PER_ISA(dr_sgd_kernels, dr_dense_double);
DR_DECLARE_PER_ISA(dr_tally_kernels, dr_tally);
DR_DECLARE_PER_ISA(dr_sgd_kernels, dr_sparse);

// Run `count` tasks on a team of the job's threads.
void dr_run_in_team(const dr_job *job, int64_t count, dr_task *task, void *context);

// Release a call's memory, and tell how the call ended.
dr_status dr_finish_call(const dr_job *job, dr_arena *arena);

#endif
