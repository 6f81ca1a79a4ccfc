/* Weighted sums along the middle axis: from [outer, size, inner] to [outer, count, inner]. */
#ifndef OCTAVO_RESAMPLE_H
#define OCTAVO_RESAMPLE_H

#include "kernels/step.h"

typedef struct {
    const float *source, *weights;
    const int64_t *indices;
    float *target;
    size_t outer, size, count, inner, taps;
    size_t group; /* 1, or 16 slabs that are too narrow for vectors and lie side by side in scratch */
} resample_args;

void KERNEL(resample)(const resample_args *, const worker *);

#endif
