/* The inputs that each output of a convolution reads, as one row of a matrix (im2col). */
#ifndef OCTAVO_PATCHES_H
#define OCTAVO_PATCHES_H

#include "kernels/tiles.h"

/* How a window moves along one axis. */
typedef struct {
    size_t size, positions, kernel, stride, dilation, before;
} sweep;

/* The positions at which cells first..last of the kernel all fall inside the picture. */
INLINE span positions_inside(const sweep *s, size_t first, size_t last, span within)
{
    const size_t low = first * s->dilation, high = last * s->dilation, limit = s->before + s->size;
    const size_t start = size_max(within.first, low < s->before ? ceil_div(s->before - low, s->stride) : 0);
    const size_t end = size_min(within.end, high < limit ? ceil_div(limit - high, s->stride) : 0);
    return start < end ? (span){start, end} : (span){within.first, within.first};
}

typedef struct {
    const uint8_t *data;
    size_t stride; /* bytes from pixel to pixel */
    size_t images;
    sweep y, x;
    const uint8_t *padding; /* one pixel */
} feature_map;

/* Pointwise layers read the map itself. FLIPPED codes have 128 taken from them, and WIDENED ones are int16. */
typedef enum { IN_PLACE, COPIED, FLIPPED, WIDENED } patch_form;

typedef struct {
    feature_map input;
    size_t groups, group_bytes;
    patch_form form;
    size_t copy_stride;         /* whole cache lines, with at least 15 bytes to spare after a patch */
    size_t copy_at, widened_at; /* in scratch */
} patching;

/* The patches of one group at some output positions, counted over all images. */
matrix KERNEL(gather_patches)(const patching *, size_t group, size_t first, size_t count, uint8_t *scratch);

#endif
