// Rounding under the sanitizers, with failing allocations, and at every vector width.
// It prints a digest of each result, so that builds for different processors can be compared.
#include "faults.h"
#include "round/api.h"
#include "runtime/random.h"
#include <inttypes.h>
#include <math.h>
#include <pthread.h>

typedef struct {
  const char *name;
  int rows, cols, stored; // dense if nothing is stored
  bool column_major, fifths, nearly_whole_rows, measures;
  int draws;
  dr_plan plan;
  dr_method method;
  int row_groups; // of equal size, for dense input
  bool lists_blocks;
} example;

static const example EXAMPLES[] = {
    {"one entry", 1, 1, .draws = 1},
    {"one row", 1, 140001, .draws = 1},
    {"many draws", 7, 9, .draws = 2200},
    {"square", 520, 531, .draws = 1},
    {"tall", 2101, 70, .fifths = true, .measures = true, .draws = 1},
    {"column major", 130, 1100, .column_major = true, .draws = 1},
    {"widest tile", 73, 4096, .draws = 1, .plan = {.tile_cols = 4096}},
    {"wide tiles", 20, 7000, .measures = true, .draws = 1},
    {"pinned", 30000, 5, .nearly_whole_rows = true, .draws = 1},
    {"deep tree", 200, 700, .draws = 1, .plan = {.tile_rows = 64, .tile_cols = 64, .fan_in = 2}},
    {"blocks", 4000, 90, 20000, .draws = 1, .plan = {.block_entries = 3000}},
    {"bits", 5000, 5000, 30000, .draws = 1},
    {"pinned bits", 3000, 2000, 9000, .nearly_whole_rows = true, .draws = 2},
    {"halved chains", 8000, 8000, 72000, .draws = 1},
    {"short cycles", 700, 400, 42000, .draws = 1},
    {"closest", 300, 200, 6000, .draws = 1, .method = DR_METHOD_CLOSEST},
    {"few groups", 600, 250, .draws = 1, .row_groups = 2},
    {"many groups", 400, 350, .draws = 1, .row_groups = 10},
    {"regions", 280, 50, .draws = 1, .row_groups = 70},
    {"tiny blocks", 280, 9, .draws = 1, .row_groups = 140, .lists_blocks = true},
};

static void fill(const example *test, int count, double *values, int32_t *rows, int32_t *cols) {
  uint64_t random = 1;
  int per_row = count / test->rows;
  double row_sum = 0;
  for (int i = 0; i < count; i++) {
    values[i] = (double)(int64_t)(dr_random(&random) >> 11) * 0x1p-50 - 3;
    row_sum = i % per_row ? row_sum + values[i] : values[i];
    if (test->nearly_whole_rows && i % per_row == per_row - 1)
      values[i] += 9e-6 - row_sum;
    if (i % 1000 == 0 && !test->nearly_whole_rows)
      values[i] = -1e-9;
    rows[i] = i / per_row % test->rows;
    cols[i] = (int32_t)dr_random_below(&random, (uint64_t)test->cols);
  }
}

static uint64_t check_and_digest(dr_job *job, const dr_problem *problem, dr_request request,
                                 const dr_outcome *outcome, int count, dr_status *status) {
  dr_comparison found = {0};
  *status = dr_problem_compare(job, problem, &request.output, &found);
  if (*status != DR_OK)
    return 0;
  REQUIRE(found.bad_entries == 0 && fabs(found.total_error) < 1);
  REQUIRE(found.max_row_error < 1 && found.max_col_error < 1);
  if (outcome->measured) {
    REQUIRE(fabs(outcome->worst.row - found.max_row_error) < 1e-9);
    REQUIRE(fabs(outcome->worst.col - found.max_col_error) < 1e-9);
    REQUIRE(fabs(outcome->worst.total - fabs(found.total_error)) < 1e-9);
  }
  uint64_t digest = 0;
  for (int64_t i = 0; i < count * request.draws; i++)
    digest = dr_mix(digest + (uint64_t)((int32_t *)request.output.data)[i]);
  return digest;
}

typedef struct {
  dr_input input;
  dr_request request;
  int count;
} prepared;

// The rows' family is rows, groups, total; the columns' is parts of columns, columns, total.
static void add_row_groups(dr_input *input, int groups) {
  static int64_t starts[2][4], blocks[2][256];
  static int32_t parents[2][4096];
  int rows = (int)input->rows, cols = (int)input->cols;
  int smallest[2] = {rows, groups * cols}, middle[2] = {groups, cols};
  for (int family = 0; family < 2; family++) {
    int first = starts[family][1] = smallest[family];
    int total = starts[family][2] = first + middle[family];
    starts[family][3] = total + 1;
    for (int sum = 0; sum < total; sum++)
      parents[family][sum] =
          sum >= first ? total : first + (family ? sum % cols : sum * groups / rows);
  }
  for (int group = 0; group <= groups; group++)
    blocks[0][group] = group * rows / groups;
  blocks[1][1] = cols;
  input->cols = smallest[1];
  input->groups = (dr_groups){
      2,          {0, 1}, {starts[0], starts[1]}, {parents[0], parents[1]}, {blocks[0], blocks[1]},
      {groups, 1}};
}

static prepared prepare(const example *test) {
  int count = test->stored ? test->stored : test->rows * test->cols;
  bool is_listed = test->stored || test->lists_blocks;
  int height = is_listed ? 1 : test->rows, width = count / height;
  double *values = malloc(count * sizeof *values);
  int32_t *rows = malloc(count * sizeof *rows), *cols = malloc(count * sizeof *cols);
  char *output = malloc(count * test->draws * sizeof(int32_t));
  fill(test, count, values, rows, cols);
  dr_array array = {(char *)values, DR_ENTRY_F64, false, height, width, 8 * width, 8};
  if (test->column_major)
    array = (dr_array){(char *)values, DR_ENTRY_F64, false, height, width, 8, 8 * height};
  dr_step step =
      test->fifths ? (dr_step){5, 0, 0.2, -0x1.999999999999ap-57, 5} : (dr_step){1, 0, 1, 0, 1};
  if (!is_listed) {
    free(rows);
    free(cols);
    rows = cols = NULL;
  }
  dr_input input = {array, rows, cols, test->rows, test->cols, step, 1e-5, test->plan, {0}};
  if (test->row_groups)
    add_row_groups(&input, test->row_groups);
  if (test->lists_blocks) {
    for (int i = 0; i < count; i++) {
      rows[i] = i / test->cols;
      cols[i] = rows[i] * test->row_groups / test->rows * test->cols + i % test->cols;
    }
  }
  dr_request request = {.method = test->method,
                        .seed = 7,
                        .draws = test->draws,
                        .output = {output, DR_ENTRY_I32, false, height, width, 4 * width, 4},
                        .draw_stride = 4 * count,
                        .least = -INFINITY,
                        .most = INFINITY,
                        .measures = test->measures};
  return (prepared){input, request, count};
}

static dr_status run(const prepared *test, dr_job *job, uint64_t *digest) {
  dr_problem *problem = NULL;
  dr_survey survey;
  dr_outcome outcome;
  dr_status status = dr_problem_survey(job, &test->input, &problem, &survey);
  if (status == DR_OK)
    status = dr_problem_round(job, problem, &test->request, &outcome);
  if (status == DR_OK && test->input.groups.depth && !test->input.entry_rows) {
    dr_input plain = test->input;
    plain.cols = plain.values.cols;
    plain.groups = (dr_groups){0};
    dr_problem_release(problem);
    problem = NULL;
    status = dr_problem_survey(job, &plain, &problem, &survey);
  }
  if (status == DR_OK)
    *digest = check_and_digest(job, problem, test->request, &outcome, test->count, &status);
  dr_problem_release(problem);
  return status;
}

static void require_same(const prepared *test, int threads, dr_isa isa, uint64_t expected) {
  uint64_t digest = 0;
  REQUIRE(run(test, &(dr_job){.threads = threads, .isa = isa}, &digest) == DR_OK);
  REQUIRE(digest == expected);
}

// A failure ends the call with its status, or is absorbed and changes nothing.
static void test_faults(const prepared *test, uint64_t expected) {
  for (int nth = 1;; nth += 1 + nth / 100) {
    uint64_t digest = 0;
    fail_nth_allocation(nth);
    dr_status status = run(test, &(dr_job){.threads = 3, .isa = dr_best_isa()}, &digest);
    REQUIRE(status == DR_OK ? digest == expected : status == DR_NO_MEMORY && fault_fired());
    if (!fault_fired())
      break;
  }
  fail_nth_allocation(0);
  for (int nth = 1; nth <= 4; nth++) {
    fail_nth_thread(nth);
    require_same(test, 3, dr_best_isa(), expected);
  }
  fail_nth_thread(0);
}

static void *cancel_soon(void *job) {
  struct timespec pause = {0, 1000 * (rand() % 8000)};
  nanosleep(&pause, NULL);
  dr_job_cancel(job);
  return NULL;
}

static void test_cancelling(const prepared *test, uint64_t expected) {
  for (int attempt = 0; attempt < 10; attempt++) {
    dr_job job = {.threads = 2, .isa = dr_best_isa()};
    pthread_t canceller;
    uint64_t digest = 0;
    REQUIRE(pthread_create(&canceller, NULL, cancel_soon, &job) == 0);
    dr_status status = run(test, &job, &digest);
    pthread_join(canceller, NULL);
    REQUIRE(status == DR_OK ? digest == expected : status == DR_CANCELLED);
  }
}

int main(void) {
  dr_isa widest = widest_isa();
  for (size_t i = 0; i < sizeof EXAMPLES / sizeof *EXAMPLES; i++) {
    prepared test = prepare(&EXAMPLES[i]);
    uint64_t digest = 0;
    REQUIRE(run(&test, &(dr_job){.threads = 1}, &digest) == DR_OK);
    printf("%s: %016" PRIx64 "\n", EXAMPLES[i].name, digest);
    for (dr_isa isa = DR_ISA_BASELINE; isa <= widest; isa++)
      require_same(&test, isa == widest ? 8 : 2, isa, digest);
    if (!EMULATED) {
      test_faults(&test, digest);
      test_cancelling(&test, digest);
    }
    free(test.input.values.data);
    free((void *)test.input.entry_rows);
    free((void *)test.input.entry_cols);
    free(test.request.output.data);
  }
  return 0;
}
