/* Pools of channels-last maps. The rows under a window are combined first, into scratch; then the columns of that. */
#ifndef OCTAVO_POOL_H
#define OCTAVO_POOL_H

#include "kernels/step.h"

typedef struct {
    size_t inputs, outputs, kernel, stride, dilation, pad;
} pool_axis;

typedef struct pool_args pool_args;

/* Computes one row of outputs from `taps` rows, of which `source` is the first. */
typedef void pool_row(const pool_args *, const uint8_t *source, size_t taps, uint8_t *target, uint8_t *scratch);

struct pool_args {
    pool_row *row;
    const void *source;
    void *target;
    size_t images, channels;
    size_t source_step, target_step; /* bytes from one pixel to the next */
    pool_axis down, across;
};

void KERNEL(pool)(const pool_args *, const worker *);

typedef struct {
    size_t first, count;
} pool_taps;

/* The first input under an output's window, and how many of its taps are inside the picture. */
INLINE pool_taps taps_inside(pool_axis axis, size_t output)
{
    const size_t start = output * axis.stride, end = axis.pad + axis.inputs; /* counted from the padding's edge */
    if (start >= axis.pad && start + (axis.kernel - 1) * axis.dilation < end)
        return (pool_taps){start - axis.pad, axis.kernel};
    const size_t skipped = start < axis.pad ? ceil_div(axis.pad - start, axis.dilation) : 0;
    const size_t reached = start < end ? size_min(axis.kernel, ceil_div(end - start, axis.dilation)) : 0;
    if (reached <= skipped)
        return (pool_taps){0, 0};
    return (pool_taps){start + skipped * axis.dilation - axis.pad, reached - skipped};
}

#endif
