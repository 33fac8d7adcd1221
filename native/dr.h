// What every part of the library shares. Each part declares its own functions in its api.h.
// The library never prints or exits, and keeps no mutable global state.
#ifndef DR_H
#define DR_H

#include <stdint.h>

typedef enum { DR_OK, DR_NO_MEMORY, DR_CANCELLED } dr_status;

typedef enum { DR_ISA_BASELINE, DR_ISA_AVX2, DR_ISA_AVX512 } dr_isa;

// How to run one call. Another thread may watch or cancel it through the functions below.
typedef struct {
  int threads;
  dr_isa isa; // at most dr_best_isa()
  int cancelled;
  int64_t work_done;
  int64_t work_total;
} dr_job;

// The widest instruction set that both this processor and its operating system support.
dr_isa dr_best_isa(void);

// Make the running call return DR_CANCELLED soon.
void dr_job_cancel(dr_job *job);

// The share of the running call's work that is done, from 0 to 1.
double dr_job_progress(const dr_job *job);

#endif
