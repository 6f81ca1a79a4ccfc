#include "kernels/attention.h"
#include "kernels/packing.h"
#include "kernels/rows.h"
#include "kernels/tiles.h"
#include "simd/vector.h"

static void scale_and_mask(const attention_args *a, float *scores, const float *mask)
{
    const vf scale = vf_splat(a->scale);
    for (size_t key = 0; key < a->keys; key += LANES) {
        vf score = vf_Mul(vf_load(scores + key), scale);
        if (mask)
            score = vf_Add(score, a->mask_strides[3] ? vf_load_some(mask + key, size_min(LANES, a->keys - key))
                                                     : vf_splat(*mask));
        vf_store(scores + key, score);
    }
}

static void attend(const attention_args *a, size_t batch, size_t head, span queries, float *scratch)
{
    const size_t q_stride = a->heads * a->depth, v_stride = a->heads * a->value_depth, width = round_up(a->keys, LANES);
    float *const keys = scratch, *const values = keys + width * a->depth;
    float *const scores = values + round_up(a->value_depth, LANES) * a->keys;
    vf *const sums = (vf *)(scores + a->query_block * width);
    float *const gains = (float *)(sums + a->query_block);
    for (size_t key = 0; key < a->keys; key += LANES)
        KERNEL(pack_columns)(keys + key * a->depth, a->k + (batch * a->keys + key) * q_stride + head * a->depth,
                             q_stride, size_min(LANES, a->keys - key), a->depth);
    for (size_t d = 0; d < a->value_depth; d += LANES)
        KERNEL(pack_steps)(values + d * a->keys, a->v + batch * a->keys * v_stride + head * a->value_depth + d,
                           v_stride, size_min(LANES, a->value_depth - d), a->keys);
    for (size_t first = queries.first; first < queries.end; first += a->query_block) {
        const size_t count = size_min(a->query_block, queries.end - first), row = batch * a->queries + first;
        for (size_t key = 0; key < a->keys; key += LANES)
            multiply_packed(scores + key, width, a->q + row * q_stride + head * a->depth, q_stride, count,
                            keys + key * a->depth, a->depth);
        for (size_t r = 0; r < count; r++) {
            const size_t *along = a->mask_strides;
            scale_and_mask(a, scores + r * width,
                           a->mask ? a->mask + batch * along[0] + head * along[1] + (first + r) * along[2] : NULL);
            gains[r] = a->keys ? 1 / KERNEL(exponentiate)(scores + r * width, a->keys) : 0;
        }
        for (size_t d = 0; d < a->value_depth; d += LANES) {
            multiply_packed((float *)sums, LANES, scores, width, count, values + d * a->keys, a->keys);
            for (size_t r = 0; r < count; r++)
                vf_store_some(a->target + (row + r) * v_stride + head * a->value_depth + d,
                              vf_Mul(sums[r], vf_splat(gains[r])), size_min(LANES, a->value_depth - d));
        }
    }
}

void KERNEL(attention)(const attention_args *a, const worker *self)
{
    for (span mine = share(self, a->batches * a->heads * a->queries, 1); mine.first < mine.end;) {
        const size_t pair = mine.first / a->queries, first = mine.first % a->queries;
        const size_t count = size_min(mine.end - mine.first, a->queries - first);
        attend(a, pair / a->heads, pair % a->heads, (span){first, first + count}, (float *)self->scratch);
        mine.first += count;
    }
}
