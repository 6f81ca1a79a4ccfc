/* Depthwise convolution, 16 channels at a time, over a ring of float rows that stays in the first cache.
 *
 * The rows come from a float map, from codes (whose sums floats hold exactly), or straight from the convolution
 * before, whose result then never reaches memory.
 */
#ifndef OCTAVO_DEPTHWISE_H
#define OCTAVO_DEPTHWISE_H

#include "kernels/gemm.h"

/* Computes whole tiles of one output row, from a padded input row for each of `count` rows of the kernel. */
typedef void depthwise_row(float *sums, const float *const *rows, size_t count, const float *weights, size_t width,
                           size_t columns);

typedef struct {
    feature_map input; /* with `padding` only if it is codes */
    const gemm_args *feeder;
    size_t channels;
    const float *weights; /* [channels / 16][taps][16] */
    depthwise_row *row;
    size_t row_pixels;    /* the room for an input row, with its padding and what the last tile reads beyond */
    size_t batch_pixels;  /* short rows of sums wait for their stage, up to so many */
    size_t sum_pixels;    /* the room for sums */
    size_t strip, band;   /* input rows that are made at once; output rows whose operands stay in cache */
    stage finish;
} depthwise_args;
void KERNEL(depthwise)(const depthwise_args *, const worker *);

#endif
