/* Attention in integers, bit for bit as ir/ops/integer_attention.py defines it. */
#ifndef OCTAVO_INTEGER_ATTENTION_H
#define OCTAVO_INTEGER_ATTENTION_H

#include "kernels/step.h"

/* Where each part of the scratch starts, in bytes. `head_scratch` in attention_head.h says what they hold. */
typedef struct {
    size_t visible, biases, seen, mask_columns, key_codes, query_gains, value_codes, value_steps, value_means;
    size_t value_offsets, query_columns, query_codes, scores, weight_codes, sums;
} attention_regions;

typedef struct integer_attention_args integer_attention_args;

/* The first token of one head of one batch. */
typedef struct {
    const float *q, *k, *v;
    float *target;
} head_tensors;

/* One head, for some of its queries. `keys` of its keys are listed in the scratch as visible. */
typedef struct {
    head_tensors own, next; /* the next head is fetched meanwhile */
    const float *mask;
    span queries;
    size_t keys;
} attention_task;

typedef void attention_head(const integer_attention_args *, const attention_task *, uint8_t *scratch);

struct integer_attention_args {
    const float *q, *k, *v, *mask;
    float *target;
    size_t batches, heads, queries, keys, depth, value_depth;
    size_t mask_strides[4]; /* by batch, head, query and key: 0 along an axis that is broadcast, which keys never are */
    size_t key_multiple;    /* the list of visible keys is filled up to a multiple of this */
    float scale, hiding_gap;
    attention_regions regions;
    attention_head *attend;
};
void KERNEL(integer_attention)(const integer_attention_args *, const worker *);

#endif
