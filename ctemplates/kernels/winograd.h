/* 3x3 convolution by Winograd's F(4x4, 3x3), which needs a quarter of the products.
 *
 * For codes it gives the bits of the direct sum. Transformed inputs (at most 255 * 100) and weights (at most
 * 128 * 144) fit 16 bits. Their products are summed modulo 2^32 and give 576 times the true sum. 576 is 64 * 9, and
 * 9 has an inverse modulo 2^32, so a sum under 2^25 in size comes back exactly. Codegen checks that from the weights.
 */
#ifndef OCTAVO_WINOGRAD_H
#define OCTAVO_WINOGRAD_H

#include "kernels/gemm.h"
#include "kernels/packing.h"

typedef struct {
    feature_map input;
    size_t channels, outputs; /* the channels are a multiple of 16 */
    size_t block_tiles;       /* the tiles that are transformed, and stay in cache, at once */
    const uint8_t *weights;   /* for each panel, a panel of pairs or of floats at each of 36 points */
    const int32_t *offsets;   /* NULL for floats */
    stage finish;
} winograd_args;
void KERNEL(winograd)(const winograd_args *, const worker *);

typedef repacking winograd_int16_args, winograd_floats_args;
void KERNEL(winograd_int16)(const repacking *, const worker *);  /* from int8 panels */
void KERNEL(winograd_floats)(const repacking *, const worker *); /* from float panels */

#endif
