/* Sharing a product's rows and panels among the workers. */
#ifndef OCTAVO_GRID_H
#define OCTAVO_GRID_H

#include "kernels/step.h"

typedef struct {
    span rows, panels;
} region;

/* This worker's part of a grid. A part pays `extra_rows` for each of its panels, whose weights others read too.
 * It pays more for each of its rows: if others share them, they must come from the core that wrote them. */
INLINE region share_grid(const worker *self, size_t rows, size_t grain, size_t extra_rows, size_t panels)
{
    enum { EXTRA_PANELS = 5 };
    size_t across = 1;
    uint64_t least = UINT64_MAX;
    for (size_t parts = 1; parts <= self->parts && self->parts > 1; parts++) {
        if (self->parts % parts)
            continue;
        const uint64_t height = size_min(rows, round_up(ceil_div(rows, self->parts / parts), grain));
        const uint64_t cost = (height + extra_rows) * (ceil_div(panels, parts) + EXTRA_PANELS);
        if (cost < least)
            least = cost, across = parts;
    }
    return (region){piece(rows, grain, self->part / across, self->parts / across),
                    piece(panels, 1, self->part % across, across)};
}

#endif
