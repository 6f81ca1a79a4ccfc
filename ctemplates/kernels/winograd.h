/* 3x3 convolution by Winograd's F(4x4, 3x3), which needs a quarter of the products.
 *
 * For codes it gives the bits of the direct sum. Transformed inputs (at most 255 * 100) and weights (at most
 * 128 * 144) fit 16 bits. Their products are summed modulo 2^32 and give 576 times the true sum. 576 is 64 * 9, and
 * 9 has an inverse modulo 2^32, so a sum under 2^25 in size comes back exactly. Codegen checks that from the weights.
 *
 * 16-bit codes have no room for those transforms, and take F(2x2, 3x3): four ninths of the products. Its inputs grow
 * 4 times, its weights 9 times, and it gives 4 times the true sum.
 */
#ifndef OCTAVO_WINOGRAD_H
#define OCTAVO_WINOGRAD_H

#include "kernels/gemm.h"

typedef enum { OF_CODES, OF_WIDE_CODES, OF_FLOATS } winograd_kind;

typedef struct {
    winograd_kind kind;
    feature_map input;
    size_t channels, outputs; /* the channels are a multiple of 8 */
    size_t block_tiles;       /* those that are transformed, and stay in cache, at once: a multiple of the dilation */
    size_t band_panels;       /* those whose sums wait together for the output transform */
    const uint8_t *weights;   /* for each band, its panels at each point */
    const int32_t *offsets;   /* NULL for floats */
    multiplier *multiply;     /* unless they are paired */
    const pairing *paired;    /* or NULL */
    size_t plane_bytes;       /* from one point's transformed inputs to the next's */
    size_t tile_sums;         /* vectors, from one tile's sums to the next's */
    size_t planes_at, sums_at, row_terms_at; /* in scratch */
    stage finish;
} winograd_args;
void KERNEL(winograd)(const winograd_args *, const worker *);

/* Transforms panels of int8, int16 or floats, when the model is loaded. */
typedef struct {
    winograd_kind kind;
    const void *source;
    void *target;
    size_t panels, depth, band_panels;
} winograd_weights_args;
void KERNEL(winograd_weights)(const winograd_weights_args *, const worker *);

#endif
