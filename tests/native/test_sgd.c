// The trainers, passes and partition under the sanitizers, and with failing allocations.
#include "faults.h"
#include "sgd/api.h"
#include "svmlight/api.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 1203, FEATURES = 37, CLASSES = 5, WEIGHTS = (FEATURES + 1) * CLASSES, THREADS = 4 };

static uint8_t bytes[COUNT * FEATURES], classes[COUNT], halves[COUNT];
static float floats[COUNT * FEATURES];
static double doubles[COUNT * FEATURES], zeros[FEATURES], ones[FEATURES];
static int64_t starts[COUNT + 1];
static int32_t columns[COUNT * FEATURES], codes[COUNT * FEATURES];
static double sample_weights[COUNT], offsets[COUNT];

// Each class lights up its own features, among noise.
static void make_data(void) {
  for (int i = 0; i < COUNT; i++) {
    classes[i] = (uint8_t)(i * CLASSES / COUNT);
    sample_weights[i] = i % 3;
    offsets[i] = i % 2 * 0.1;
    halves[i] = classes[i] < 2;
    starts[i + 1] = starts[i] + FEATURES;
    for (int j = 0; j < FEATURES; j++) {
      int at = i * FEATURES + j;
      doubles[at] = floats[at] = bytes[at] = (j % CLASSES == classes[i]) + (rand() % 8 == 0);
      columns[at] = j;
      codes[at] = bytes[at] ? j : -1;
      ones[j] = 1;
    }
  }
}

enum { FORMS = 7 };

static dr_sgd_problem problem_for(int form, dr_loss loss) {
  const void *values[] = {bytes, floats, doubles};
  bool coded = form == 6;
  bool sparse = form >= 3 && !coded;
  bool many = loss == DR_LOSS_SOFTMAX || loss == DR_LOSS_HINGE;
  return (dr_sgd_problem){.samples = {.count = COUNT,
                                      .features = FEATURES,
                                      .values = {(dr_number_type)(form % 3), values[form % 3]},
                                      .starts = sparse ? starts : NULL,
                                      .columns = sparse ? columns : NULL,
                                      .dense_width = coded ? 0 : FEATURES,
                                      .codes = coded ? codes : NULL,
                                      .code_width = coded ? FEATURES : 0},
                          .targets = {DR_NUMBERS_U8, many ? classes : halves},
                          .loss = loss,
                          .outputs = many ? CLASSES : 1,
                          .l2 = 1e-4,
                          .l1 = 1e-4,
                          .sample_weights = form % 2 ? NULL : sample_weights,
                          .offsets = form % 2 ? offsets : NULL,
                          .l2_factors = form % 3 ? NULL : ones,
                          .l1_factors = form % 3 ? NULL : ones,
                          .centre = zeros,
                          .scale = form == 4 ? NULL : ones,
                          .intercept_scale = 1,
                          .precise = form == 2 || loss == DR_LOSS_SQUARED};
}

static dr_steps steps_for(dr_split_kind kind) {
  static int64_t members[COUNT];
  for (int i = 0; i < COUNT; i++)
    members[i] = i * 7 % COUNT;
  return (dr_steps){.split = {kind, THREADS, members, 1},
                    .first = 5,
                    .count = 2 * COUNT,
                    .rate_first = 0.01,
                    .rate_last = 0.005,
                    .reach = 1,
                    .stiffness = 0.5,
                    .recency = 4,
                    .batch = 6,
                    .turn = 18,
                    .sweep = 50};
}

static double loss_at(dr_job *job, const dr_sgd_problem *problem, const double *weights) {
  static double gradient[WEIGHTS], curvature[COUNT];
  dr_pass pass = {.gradient = gradient, .curvature = curvature};
  REQUIRE(dr_sgd_pass(job, problem, weights, &pass) == DR_OK);
  return pass.loss.exact;
}

static void test_training(dr_job *job, int form, dr_loss loss) {
  dr_sgd_problem problem = problem_for(form, loss);
  dr_steps steps = steps_for((dr_split_kind)((form + loss) % 3));
  double weights[WEIGHTS] = {0}, average[WEIGHTS] = {0}, plain[WEIGHTS] = {0}, met;
  double untrained = loss_at(job, &problem, weights);
  // An emulator stalls the worker that first reaches new code, whose stale update then lands last.
  double warm_up[2][WEIGHTS] = {0};
  REQUIRE(dr_sgd_train(job, &problem, &steps, warm_up[0], warm_up[1], &met) == DR_OK);
  REQUIRE(dr_sgd_train(job, &problem, &steps, weights, average, &met) == DR_OK);
  REQUIRE(loss_at(job, &problem, weights) < untrained / 2);
  REQUIRE(loss_at(job, &problem, average) < untrained / 2);
  REQUIRE(dr_sgd_train_plain(job, &problem, &steps, plain, &met) == DR_OK);
  REQUIRE(loss_at(job, &problem, plain) < untrained / 2);
  double signed_weights[WEIGHTS] = {0}, velocities[THREADS * WEIGHTS] = {0};
  dr_signs rule = {(dr_update)((form + loss / 2) % 3), 0.5, velocities};
  REQUIRE(dr_sgd_train_signs(job, &problem, &steps, &rule, signed_weights, &met) == DR_OK);
  REQUIRE(loss_at(job, &problem, signed_weights) < untrained / 2);
}

// The same bytes as a few long rows with many outputs, which take their own paths.
static void test_large_model(dr_job *job) {
  enum { ROWS = 45, WIDTH = 900, OUTPUTS = 33 };
  static double centre[WIDTH], scale[WIDTH], weights[2][(WIDTH + 1) * OUTPUTS];
  memset(weights, 0, sizeof weights);
  for (int j = 0; j < WIDTH; j++)
    scale[j] = 0.2;
  dr_sgd_problem problem = problem_for(0, DR_LOSS_SOFTMAX);
  problem.samples.count = ROWS;
  problem.samples.features = problem.samples.dense_width = WIDTH;
  problem.outputs = OUTPUTS;
  problem.l2_factors = problem.l1_factors = NULL;
  problem.centre = centre;
  problem.scale = scale;
  dr_steps steps = steps_for(DR_SPLIT_RANDOM);
  steps.count = 3 * ROWS;
  double met;
  dr_pass pass = {0};
  REQUIRE(dr_sgd_train(job, &problem, &steps, weights[0], weights[1], &met) == DR_OK);
  REQUIRE(dr_sgd_pass(job, &problem, weights[0], &pass) == DR_OK);
  REQUIRE(pass.loss.exact < ROWS * log(OUTPUTS) / 2);
}

static void test_groups(dr_job *job, int form) {
  static double scores[COUNT * CLASSES], lengths[COUNT];
  static int32_t group_of[COUNT];
  double weights[WEIGHTS], sums[CLASSES * FEATURES], prices[CLASSES] = {0};
  for (int at = 0; at < WEIGHTS; at++)
    weights[at] = rand() % 5;
  dr_sgd_problem problem = problem_for(form, DR_LOSS_SOFTMAX);
  REQUIRE(dr_sgd_pass(job, &problem, weights, &(dr_pass){.scores = scores}) == DR_OK);
  REQUIRE(dr_balance_groups(job, scores, COUNT, CLASSES, 3, prices, group_of) == DR_OK);
  int sizes[CLASSES] = {0};
  for (int i = 0; i < COUNT; i++)
    sizes[group_of[i]]++;
  for (int group = 0; group < CLASSES; group++)
    REQUIRE(sizes[group] == COUNT / CLASSES + (group < COUNT % CLASSES));
  double found[4 * FEATURES], *sum = found, *largest = found + 2 * FEATURES;
  dr_moments moments = {NULL, zeros, found};
  REQUIRE(dr_feature_moments(job, &problem.samples, &moments) == DR_OK);
  REQUIRE(dr_group_sums(job, &problem.samples, group_of, CLASSES, sums, lengths) == DR_OK);
  for (int at = 0; at < CLASSES * FEATURES; at++)
    sum[at % FEATURES] -= sums[at];
  for (int j = 0; j < FEATURES; j++)
    REQUIRE(sum[j] == 0 && largest[j] == (problem.samples.codes ? 1 : 2));
}

enum { SIDE = FEATURES + 1, ROOM = 64 };

static dr_gram gram_for(int dense_slots, double *sums) {
  static const double origin[SIDE];
  static int32_t slot_of[FEATURES];
  for (int j = 0; j < FEATURES; j++)
    slot_of[j] = dense_slots == SIDE ? j + 1 : FEATURES - j;
  return (dr_gram){sample_weights, slot_of, origin, dense_slots, SIDE, sums};
}

static void test_gram(dr_job *job, int form, int dense_slots) {
  static double sums[ROOM * ROOM];
  memset(sums, 0, sizeof sums);
  REQUIRE(dr_gram_room(SIDE) == ROOM);
  dr_sgd_problem problem = problem_for(form, DR_LOSS_SQUARED);
  dr_gram gram = gram_for(dense_slots, sums);
  REQUIRE(dr_add_gram(job, &problem.samples, &gram) == DR_OK);
  const uint8_t most = problem.samples.codes ? 1 : 2;
  for (int a = 0; a < FEATURES; a++)
    for (int b = 0; b < FEATURES; b++) {
      double sum = 0;
      for (int i = 0; i < COUNT; i++)
        sum += sample_weights[i] * fmin(bytes[i * FEATURES + a], most) *
               fmin(bytes[i * FEATURES + b], most);
      if (gram.slot_of[b] <= gram.slot_of[a])
        REQUIRE(sums[gram.slot_of[a] * ROOM + gram.slot_of[b]] == sum);
    }
}

static void test_lasso(void) {
  double matrix[] = {2, 1, 1, 2}, l1[] = {1, 3}, weights[] = {0, 1}, slope[] = {-4, -2};
  dr_lasso lasso = {2, matrix, l1, weights, slope, 1e-20, 100, false};
  REQUIRE(dr_solve_lasso(&(dr_job){0}, &lasso) == DR_OK && lasso.settled);
  REQUIRE(fabs(weights[0] - 2) < 1e-9 && weights[1] == 0);
}

enum { CALLS = 8 };

static dr_status call(dr_job *job, int form, int which) {
  static double many[COUNT * CLASSES];
  static int32_t group_of[COUNT];
  double weights[WEIGHTS] = {0}, other[WEIGHTS] = {0}, loss;
  dr_sgd_problem problem = problem_for(form, DR_LOSS_SOFTMAX);
  dr_steps steps = steps_for(DR_SPLIT_RANDOM);
  steps.count = 40;
  dr_moments moments = {NULL, zeros, many};
  switch (which) {
  case 0:
    return dr_sgd_train(job, &problem, &steps, weights, other, &loss);
  case 1:
    return dr_sgd_train_plain(job, &problem, &steps, weights, &loss);
  case 2:
    return dr_sgd_pass(job, &problem, weights, &(dr_pass){.gradient = other});
  case 3:
    return dr_feature_moments(job, &problem.samples, &moments);
  case 4:
    return dr_group_sums(job, &problem.samples, group_of, CLASSES, other, many);
  case 5: {
    dr_signs rule = {DR_UPDATE_DEPENDENT_SIGN, 0, many};
    return dr_sgd_train_signs(job, &problem, &steps, &rule, weights, &loss);
  }
  case 6: {
    dr_gram gram = gram_for(4, many);
    return dr_add_gram(job, &problem.samples, &gram);
  }
  default:
    return dr_balance_groups(job, many, COUNT, CLASSES, 1, other, group_of);
  }
}

// A call whose team is short of memory or threads goes on with fewer; any other want ends it.
static void test_faults(int form, int which) {
  dr_job job = {.threads = 3};
  int refusals = 0;
  for (int nth = 1;; nth++) {
    fail_nth_allocation(nth);
    dr_status status = call(&job, form, which);
    if (!fault_fired()) {
      REQUIRE(status == DR_OK);
      break;
    }
    refusals += status == DR_NO_MEMORY;
  }
  fail_nth_allocation(0);
  REQUIRE(refusals > 0);
  fail_nth_thread(1);
  REQUIRE(call(&job, form, which) == DR_OK);
  fail_nth_thread(0);
  dr_job_cancel(&job);
  REQUIRE(call(&job, form, which) == DR_CANCELLED);
}

// Every prefix of the text, in a block of exactly its size.
static void test_svmlight(void) {
  const char text[] = "+1 qid:3 2:0.5 10:1e3 # note: x\r\n\n7:2\n-1";
  for (size_t length = 1; length < sizeof text; length++) {
    char *copy = memcpy(malloc(length), text, length);
    double labels[4], values[5];
    int64_t ends[4];
    int32_t indices[5];
    dr_svmlight found = {.labels = labels, .ends = ends, .indices = indices, .values = values};
    REQUIRE(dr_read_svmlight(&(dr_job){0}, copy, (int64_t)length, &found) == DR_OK);
    if (length == sizeof text - 1)
      REQUIRE(!found.fault && found.rows == 3 && values[1] == 1000 && isnan(labels[1]));
    free(copy);
  }
}

int main(void) {
  make_data();
  for (int isa = 0; isa <= (int)widest_isa(); isa++)
    for (int form = 0; form < FORMS; form++) {
      dr_job job = {.threads = THREADS, .isa = (dr_isa)isa};
      test_groups(&job, form);
      test_gram(&job, form, form % 2 ? 4 : FEATURES + 1);
      if (form == 0)
        test_large_model(&job);
      for (int loss = 0; loss <= DR_LOSS_POISSON; loss++) {
        job.threads = loss == form % 4 ? 1 : THREADS;
        test_training(&job, form, (dr_loss)loss);
      }
    }
  for (int which = 0; which < CALLS; which++) {
    test_faults(0, which);
    test_faults(4, which);
  }
  test_lasso();
  test_svmlight();
  return 0;
}
