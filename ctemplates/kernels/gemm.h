/* Dense and grouped convolutions, as the product of a matrix of input patches and panels of weights. */
#ifndef OCTAVO_GEMM_H
#define OCTAVO_GEMM_H

#include "kernels/stage.h"
#include "kernels/tiles.h"

enum { CHUNK_ROWS = 96 }; /* the sums that wait for their stage: few enough to stay in the first cache */

/* How a window moves along one axis. */
typedef struct {
    size_t size, positions, kernel, stride, dilation, before;
} sweep;

typedef struct {
    const uint8_t *data;
    size_t stride; /* bytes from pixel to pixel */
    size_t images;
    sweep y, x;
    const uint8_t *padding; /* one pixel */
} feature_map;

typedef enum { IN_PLACE, COPIED, FLIPPED, WIDENED } patch_form;

typedef struct {
    feature_map input;
    size_t groups, group_bytes, group_outputs;
    patch_form form;
    size_t block_rows; /* the patches that are gathered, and stay in cache, at once */
    multiplier *multiply;
    const uint8_t *weights;
    const int32_t *offsets;
    size_t steps, run;
    size_t blank_steps; /* if padding is zero and may be skipped: the steps of one row of the kernel */
    stage finish;
} gemm_args;
void KERNEL(gemm)(const gemm_args *, const worker *);

/* The patches of one group at some output positions, counted over all images. */
matrix KERNEL(gather_patches)(const gemm_args *, size_t group, size_t first, size_t count, uint8_t *scratch);

INLINE panel panel_of(const gemm_args *a, size_t index, size_t rows, size_t columns)
{
    const uint8_t *weights = a->weights + index * a->steps * PANEL_STEP_BYTES;
    return (panel){.weights = weights, .steps = a->steps, .columns = columns, .run = a->run,
                   .offsets = a->offsets ? a->offsets + index * 16 : NULL,
                   .ahead = (uintptr_t)weights + a->steps * PANEL_STEP_BYTES, .pace = prefetch_pace(rows)};
}

typedef struct {
    span rows, panels;
} region;

/* This worker's part of a grid. A part pays `extra_rows` for each of its panels, whose weights others read too.
 * It pays more for each of its rows: if others share them, they must come from the core that wrote them. */
region KERNEL(share_grid)(const worker *, size_t rows, size_t grain, size_t extra_rows, size_t panels);

#endif
