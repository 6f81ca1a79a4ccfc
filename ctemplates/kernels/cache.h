/* A decoder's cache of keys or of values, and attention over it.
 *
 * Each head of each batch row has a scale for every token, and then the tokens as 4-byte words. A word is one float,
 * or two int16 codes. Both products of attention then take 16 words at a time from the cache:
 *
 *     keys    [16 tokens][word of depth][16]     a word holds neighbours along the depth
 *     values  [word of tokens][depth]            a word holds neighbouring tokens
 *
 * Codes are a token's elements, scaled to a Euclidean length of CODE_LENGTH. By Cauchy and Schwarz, the product of two
 * such vectors then fits 32 bits at any depth, and one large element takes few bits from the others.
 */
#ifndef OCTAVO_CACHE_H
#define OCTAVO_CACHE_H

#include "kernels/step.h"

/* Where a cache is, and the float tensors that fill it. passes/codegen/caches.py works out the sizes. */
typedef struct {
    stream_cache *stream; /* if a stream keeps it. Otherwise it is made from `past`, in... */
    uint8_t *temporary;
    const float *past; /* [batch, head, token, depth] */
    const float *added; /* [batch, token, head, depth] */
    size_t depth, head_bytes;
} cache;

typedef struct {
    cache keys, values;
    size_t batches, heads;
    size_t kept, added; /* tokens */
    size_t capacity;    /* tokens of a head; a multiple of 64, which the kernels may read up to */
    int restarts;       /* then a stream's old tokens stay as they are, in case the run fails */
    int has_codes;
} cache_pair;

typedef struct {
    cache_pair pair;
} extend_cache_args;
void KERNEL(extend_cache)(const extend_cache_args *, const worker *);

typedef struct {
    cache_pair pair;
    const float *q, *mask;
    float *target;
    size_t queries, group;  /* `group` heads of q share one of the cache */
    size_t mask_strides[4]; /* by batch, head, query and key: 0 along an axis that is broadcast */
    float scale;
    size_t row_floats; /* scratch has four rows of this length, for each of the rows that are computed together */
    size_t most_rows;
} cached_attention_args;
void KERNEL(cached_attention)(const cached_attention_args *, const worker *);

#endif
