/* Softmax(QK')V. The scores of a few queries at a time live in scratch, and never reach memory. */
#ifndef OCTAVO_ATTENTION_H
#define OCTAVO_ATTENTION_H

#include "kernels/step.h"

typedef struct {
    const float *q, *k, *v, *mask;
    float *target;
    size_t batches, heads, queries, keys, depth, value_depth;
    size_t mask_strides[4]; /* by batch, head, query and key: 0 along an axis that is broadcast */
    size_t query_block;
    float scale;
} attention_args;
void KERNEL(attention)(const attention_args *, const worker *);

#endif
