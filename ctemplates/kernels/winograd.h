/* 3x3 convolution of codes by Winograd's F(4x4, 3x3), in integers: a quarter of the products, and the same bits.
 *
 * Transformed inputs (at most 255 * 100) and weights (at most 128 * 144) fit 16 bits. Their products are summed
 * modulo 2^32 and give 576 times the true sum. 576 is 64 * 9, and 9 has an inverse modulo 2^32, so a sum under 2^25
 * in size comes back exactly. Codegen checks that bound from the weights.
 */
#ifndef OCTAVO_WINOGRAD_H
#define OCTAVO_WINOGRAD_H

#include "kernels/gemm.h"
#include "kernels/packing.h"

typedef struct {
    feature_map input;
    size_t channels, outputs; /* the channels are a multiple of 16 */
    size_t block_tiles;       /* the tiles that are transformed, and stay in cache, at once */
    const uint8_t *weights;   /* [outputs / 16][36][channels / 2][16][2] */
    const int32_t *offsets;
    stage finish;
} winograd_args;
void KERNEL(winograd)(const winograd_args *, const worker *);

typedef repacking winograd_weights_args;
void KERNEL(winograd_weights)(const repacking *, const worker *);

#endif
