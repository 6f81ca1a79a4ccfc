/* The product of two float activations. Strides are in floats. */
#ifndef OCTAVO_MATMUL_H
#define OCTAVO_MATMUL_H

#include "kernels/stage.h"

typedef struct {
    const float *a, *b;
    size_t a_stride, b_stride, batches, rows, depth, columns;
    size_t block_rows;
    stage finish;
} matmul_args;
void KERNEL(matmul)(const matmul_args *, const worker *);

#endif
