/* Convolution of codes as one pointwise product for each tap of the kernel, over the outputs for which that tap lies
 * inside the picture. Padding then costs nothing, which counts on small maps and with wide dilations.
 */
#ifndef OCTAVO_TAPS_H
#define OCTAVO_TAPS_H

#include "kernels/gemm.h"

typedef struct {
    product layer;      /* its steps are one tap's; its panels, with their offsets, are [panels][taps] */
    size_t outputs;
    size_t block_lines; /* the rows of the output that are computed at once */
    size_t totals_at, sums_at; /* in scratch */
} taps_args;
void KERNEL(taps)(const taps_args *, const worker *);

#endif
