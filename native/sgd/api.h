// Linear models: lock-free stochastic steps, whole passes over the samples, and balanced groups.
//
// Weights are (features + 1) x outputs doubles in the data's own units; the last row is the
// intercept. The objective is mean loss + l2/2 |w|^2 + l1 |w|_1, the intercept not penalised.
// A sample's loss may have a weight, and a feature's penalty a factor.
#ifndef DR_SGD_API_H
#define DR_SGD_API_H

#include "dr.h"
#include <stdbool.h>

typedef enum { DR_NUMBERS_U8, DR_NUMBERS_F32, DR_NUMBERS_F64 } dr_number_type;

typedef struct {
  dr_number_type type;
  const void *data;
} dr_numbers;

// Dense rows one after another or, where `starts` is set, compressed sparse rows. With `codes`, the
// dense rows hold only the first features, and each code names a later one that is 1 in that row.
typedef struct {
  int64_t count;
  int64_t features;
  dr_numbers values;
  const int64_t *starts;
  const int32_t *columns;
  const int64_t *picked; // if set, sample i is row picked[i]
  int64_t dense_width;
  const int32_t *codes; // rows x code_width; -1 names no feature
  int64_t code_width;
} dr_samples;

typedef enum {
  DR_LOSS_SQUARED,
  DR_LOSS_LOGISTIC,
  DR_LOSS_HINGE,
  DR_LOSS_SOFTMAX,
  DR_LOSS_POISSON
} dr_loss;

typedef struct {
  dr_samples samples;
  dr_numbers targets; // for each row its value or class number
  dr_loss loss;       // with several outputs, logistic and hinge set each class against the rest
  int outputs;
  double l2;
  double l1;
  // Each of these may be NULL.
  const double *sample_weights; // for each row
  const double *offsets;        // for each row, added to its scores
  const double *l2_factors;     // for each feature
  const double *l1_factors;
  // Passes take the hinge's slope to be multiplier + shortfall / smoothing, kept between 0 and 1.
  double smoothing;
  const double *multipliers; // samples x outputs, or NULL for zeros
  // The preconditioner: steps are taken as if feature j were (x - centre[j]) * scale[j]. Sparse
  // and coded rows are not centred, and their `scale` may be NULL for all ones.
  const double *centre;
  const double *scale;
  double intercept_scale; // 0 holds the intercept still
  bool precise;           // dense arithmetic in double rather than float
} dr_sgd_problem;

// Samples dealt into groups whose sizes differ by at most one, the larger ones first.
typedef enum {
  DR_SPLIT_NONE,   // every group draws from all samples
  DR_SPLIT_RANDOM, // as dr_random_groups deals them
  DR_SPLIT_LISTED, // `members` lists the samples of group 0, then of group 1, ...
} dr_split_kind;

typedef struct {
  dr_split_kind kind;
  int groups; // at most the number of samples
  const int64_t *members;
  uint64_t seed;
} dr_split;

// One round of training: the samples numbered `first` to `first + count` in an endless sequence.
typedef struct {
  dr_split split;
  int64_t first;
  int64_t count;
  double rate_first; // the step for one sample, which moves linearly to rate_last
  double rate_last;
  int64_t earlier;  // samples met before this sequence began, in other blocks
  double reach;     // a sample's step is cut so that rate * |x|^2 is at most this
  double stiffness; // the share of the error along the steepest direction that one turn removes
  double recency;   // the average weighs the t-th iterate by about t^(recency - 1)
  int batch;        // samples that see the same weights
  int turn;         // samples that a worker takes from one group before it shares
  int64_t sweep;    // samples between moves of the average (and sparse penalty steps), >= `turn`
} dr_steps;

typedef enum { DR_UPDATE_SIGN, DR_UPDATE_STOCHASTIC_SIGN, DR_UPDATE_DEPENDENT_SIGN } dr_update;

typedef struct {
  dr_update update;
  double momentum;
  double *velocities; // one for each thread, shaped like the weights, and kept between rounds
} dr_signs;

typedef struct {
  double exact;
  double smoothed;
  double corner_gap; // the hinge's duality gap, if the weights minimise the smoothed objective
} dr_loss_sum;

// What one pass over all samples yields. An array that is NULL is not computed.
typedef struct {
  double *scores;    // samples x outputs. If set, the pass needs no targets and yields nothing else
  double *gradient;  // of the summed smoothed loss, shaped like the weights
  double *curvature; // of each sample's smoothed loss in its scores, summed over the outputs
  dr_loss_sum loss;
} dr_pass;

// For each feature, sums over the samples. Weights default to 1, and 0 leaves a sample out.
typedef struct {
  const double *sample_weights;
  const double *origin; // subtracted first from stored values; may be NULL for sparse rows
  // 4 x features: the sum, the squares, and unweighted, the largest magnitude and the nonzeros.
  double *sums;
} dr_moments;

// The weighted sum of z z', where z is a sample's features, in the order of their slots, and a 1 in
// slot 0. Features in the dense slots have `origin` subtracted; the others should mostly be zero.
typedef struct {
  const double *sample_weights; // of any sign
  const int32_t *slot_of;       // for each feature; -1 leaves it out
  const double *origin;         // for each dense slot
  int64_t dense_slots;
  int64_t side;
  double *sums; // the lower triangle is added to. Rows and columns number dr_gram_room(side)
} dr_gram;

// Minimise slope . (w - start) + (w - start)' matrix (w - start) / 2 + sum of l1[j] |w[j]|.
typedef struct {
  int64_t side;
  const double *matrix; // symmetric, with a positive diagonal
  const double *l1;
  double *weights;   // from `start` to the solution
  double *slope;     // kept equal to the smooth part's gradient at `weights`
  double least_gain; // of a sweep, or the weights have settled
  int most_sweeps;
  bool settled;
} dr_lasso;

// Hogwild steps on `weights`, which also move their running `average`. `loss` receives the sum of
// the samples' losses as they were met.
dr_status dr_sgd_train(dr_job *job, const dr_sgd_problem *problem, const dr_steps *steps,
                       double *weights, double *average, double *loss);

// The same by the plain algorithm, which reads only `split`, `first`, `count` and `rate_first`.
dr_status dr_sgd_train_plain(dr_job *job, const dr_sgd_problem *problem, const dr_steps *steps,
                             double *weights, double *loss);

// The same by sign updates, on the weights of the scaled features and of the intercept's constant.
// Of `steps` it reads `split`, `first`, `count`, `batch` and the rates, which are for a whole
// batch.
dr_status dr_sgd_train_signs(dr_job *job, const dr_sgd_problem *problem, const dr_steps *steps,
                             const dr_signs *rule, double *scaled_weights, double *loss);

dr_status dr_sgd_pass(dr_job *job, const dr_sgd_problem *problem, const double *weights,
                      dr_pass *pass);

dr_status dr_feature_moments(dr_job *job, const dr_samples *samples, const dr_moments *moments);

int64_t dr_gram_room(int64_t side);
dr_status dr_add_gram(dr_job *job, const dr_samples *samples, const dr_gram *gram);

// Cyclic coordinate descent.
dr_status dr_solve_lasso(dr_job *job, dr_lasso *lasso);

// Each group's sum (groups x features) and each sample's squared length.
dr_status dr_group_sums(dr_job *job, const dr_samples *samples, const int32_t *group_of, int groups,
                        double *sums, double *squared_lengths);

dr_status dr_random_groups(dr_job *job, const dr_split *split, int64_t samples, int32_t *group_of);

// Give each sample a group in which its score (samples x groups) less the group's price is high,
// keeping the sizes of a dr_split. `prices` is improved `auctions` times, and suits the next call.
dr_status dr_balance_groups(dr_job *job, const double *scores, int64_t samples, int groups,
                            int auctions, double *prices, int32_t *group_of);

#endif
