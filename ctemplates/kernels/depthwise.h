/* Depthwise convolution, a panel of channels at a time, over a ring of float rows that stays in the first cache.
 *
 * The rows come from a float map, from codes (whose sums floats hold exactly), or straight from the convolution
 * before, whose result then never reaches memory.
 */
#ifndef OCTAVO_DEPTHWISE_H
#define OCTAVO_DEPTHWISE_H

#include "kernels/gemm.h"

/* Some output rows of one panel. */
typedef struct {
    const feature_map *input;
    span outputs;
    const size_t *places; /* of the input's rows in the ring, in floats, from `first_row` on */
    size_t first_row;
    const float *ring, *weights;
    size_t columns;
    float *sums;
} depthwise_task;
typedef void depthwise_rows(const depthwise_task *);

typedef struct {
    feature_map input; /* with `padding` only if it is codes */
    const product *feeder;
    size_t channels;
    const float *weights; /* [channels / 16][taps][16] */
    depthwise_rows *convolve;
    size_t strip, slots;  /* input rows that are made at once; and that the ring holds, a multiple of those */
    size_t rings;         /* panels that are computed together */
    size_t batch;         /* output rows that wait for their stage */
    size_t band;          /* output rows whose operands stay in the second cache */
    size_t rings_at, sums_at, places_at; /* in scratch */
    stage finish;
} depthwise_args;
void KERNEL(depthwise)(const depthwise_args *, const worker *);

#endif
