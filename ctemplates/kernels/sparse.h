/* Convolution of codes that are mostly zero, as they are after the later ReLUs of a network.
 *
 * Each pixel's other codes are listed, a few to an entry. An entry picks the weights of its channels, for a band of
 * filters. The sums are exact for any input and any weights; only the time depends on them.
 */
#ifndef OCTAVO_SPARSE_H
#define OCTAVO_SPARSE_H

#include "kernels/gemm.h"
#include "kernels/packing.h"

typedef struct {
    feature_map input;
    size_t channels, outputs; /* the channels are a multiple of 32 */
    size_t block_rows;        /* the most positions whose pixels are listed at once */
    size_t room;              /* in scratch, for those; beyond it is enough for one more position */
    const int8_t *weights;    /* [bands][taps][channels][SPARSE_BAND] */
    const uint8_t *peaks;     /* the size of each channel's largest weight */
    const int32_t *offsets;
    stage finish;
} sparse_args;
void KERNEL(sparse)(const sparse_args *, const worker *);

typedef repacking sparse_weights_args;
void KERNEL(sparse_weights)(const repacking *, const worker *); /* from int8 panels */

#endif
