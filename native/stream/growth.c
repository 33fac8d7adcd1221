// A merge tree that outlives the calls which grow it, one panel or foreign forest at a time.
#include "round/tree.h"
#include "stream/panel.h"

struct dr_tree {
  dr_merger merger;
  const dr_problem *problem;
  uint64_t key;
};

dr_status dr_tree_open(const dr_problem *problem, const dr_request *request, int64_t strips,
                       int64_t tiers, dr_tree **tree) {
  if (!(*tree = malloc(sizeof **tree)))
    return DR_NO_MEMORY;
  dr_merger_start(&(*tree)->merger, strips, tiers, problem->plan.fan_in);
  (*tree)->merger.lists_risen = true;
  (*tree)->problem = problem;
  (*tree)->key = dr_draw_key(request, 0);
  return DR_OK;
}

void dr_tree_release(dr_tree *tree) {
  if (tree)
    dr_merger_end(&tree->merger);
  free(tree);
}

int dr_tree_height(const dr_tree *tree) {
  return tree->merger.height;
}

const dr_forest *dr_tree_waiting(const dr_tree *tree, int64_t *count) {
  *count = tree->merger.waiting_count;
  return tree->merger.waiting.data;
}

void dr_tree_prune(dr_tree *tree, int64_t first_leaf) {
  dr_merger_prune(&tree->merger, first_leaf);
}

static dr_status finish(const dr_draw *draw, double start, dr_growth *growth) {
  dr_buffer *risen = &draw->spaces->buffers[DR_BUFFER_RISEN];
  growth->risen = risen->data;
  growth->risen_count = draw->spaces->risen_count;
  *risen = (dr_buffer){0};
  growth->outcome = dr_collect(draw->spaces, 1, 1, dr_now() - start);
  return dr_draw_status(draw);
}

static void grow_tiles(dr_tree *tree, const dr_draw *draw, int64_t first_bit) {
  const dr_problem *view = draw->problem;
  int64_t height = view->plan.tile_rows, width = view->plan.tile_cols;
  for (int64_t row = 0; row < view->values.rows; row += height)
    for (int64_t col = 0; col < view->cols; col += width)
      dr_merger_add_leaf(&tree->merger, draw, draw->spaces, (view->first_col + col) / width,
                         (view->first_row + row) / height, dr_make_tile, first_bit);
}

static bool make_whole_block(const dr_draw *draw, dr_workspace *space, int64_t block, int64_t tier,
                             dr_part *leaf) {
  (void)tier;
  return dr_list_block(draw, space, block, 0, draw->problem->order_count, leaf);
}

dr_status dr_tree_grow(dr_job *job, dr_tree *tree, const dr_panel *panel, dr_growth *growth) {
  double start = dr_now();
  dr_problem view = dr_view_of(tree->problem, panel);
  dr_workspace space = {0};
  int out_of_memory = 0;
  dr_draw draw = {job, &view, NULL, &space, tree->key, panel->ups, &out_of_memory};
  view.floating = view.values.cols;
  if (!dr_is_sparse(&view))
    grow_tiles(tree, &draw, growth->first_bit);
  else if (dr_view_split(job, &view) != DR_OK || dr_order_entries(job, NULL, &view) != DR_OK)
    out_of_memory = !dr_job_cancelled(job);
  else if (view.plan.sparse_method == DR_SPARSE_BLOCKS)
    dr_merger_add_leaf(&tree->merger, &draw, &space, growth->block, 0, make_whole_block,
                       growth->first_bit);
  else
    dr_round_as_one_graph(&draw, DR_METHOD_DEPENDENT);
  dr_arena_release(&view.arena);
  return finish(&draw, start, growth);
}

dr_status dr_tree_graft(dr_job *job, dr_tree *tree, const dr_panel *panel, const dr_forest *forest,
                        dr_growth *growth) {
  dr_problem view = dr_view_of(tree->problem, panel);
  dr_workspace space = {.lap_start = dr_now()};
  double start = space.lap_start;
  int out_of_memory = 0;
  dr_draw draw = {job, &view, NULL, &space, tree->key, NULL, &out_of_memory};
  dr_part part = {forest->edges, forest->count, forest->rows, forest->cols, forest->closed};
  dr_merger_add_forest(&tree->merger, &draw, &space, forest->node, part, 0);
  return finish(&draw, start, growth);
}

void dr_growth_release(dr_growth *growth) {
  free(growth->risen);
  growth->risen = NULL;
}
