#ifndef DR_STREAM_PANEL_H
#define DR_STREAM_PANEL_H

#include "round/draw.h"
#include "stream/api.h"

// The problem as far as a panel shows it, with an arena of its own to release.
dr_problem dr_view_of(const dr_problem *problem, const dr_panel *panel);
// Give a sparse view its fractions, noise snapped.
dr_status dr_view_split(dr_job *job, dr_problem *view);

#endif
