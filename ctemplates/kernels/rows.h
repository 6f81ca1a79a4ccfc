/* Softmax along the last axis. Strides are in floats. */
#ifndef OCTAVO_ROWS_H
#define OCTAVO_ROWS_H

#include "kernels/stage.h"

typedef struct {
    const float *source;
    size_t stride, rows, columns;
    stage finish;
} softmax_args;
void KERNEL(softmax)(const softmax_args *, const worker *);

/* Replaces a row by exp(x - its largest x), and returns the sum. It has room up to a multiple of 16. */
float KERNEL(exponentiate)(float *row, size_t count);

#endif
