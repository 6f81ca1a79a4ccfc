/* Products of two float activations. Strides are in floats. */
#ifndef OCTAVO_PRODUCTS_H
#define OCTAVO_PRODUCTS_H

#include "kernels/stage.h"

typedef struct {
    const float *a, *b;
    size_t a_stride, b_stride, batches, rows, depth, columns;
    size_t block_rows;
    stage finish;
} matmul_args;
void KERNEL(matmul)(const matmul_args *, const worker *);

enum { QUERY_BLOCK = 24 };

/* The scores of a few queries at a time live in scratch, and never reach memory. */
typedef struct {
    const float *q, *k, *v, *mask;
    float *target;
    size_t batches, heads, queries, keys, depth, value_depth;
    size_t mask_strides[4]; /* by batch, head, query and key: 0 along an axis that is broadcast */
    float scale;
} attention_args;
void KERNEL(attention)(const attention_args *, const worker *);

#endif
