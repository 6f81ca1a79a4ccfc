#include "kernels/products.h"
#include "kernels/gemm.h"
#include "kernels/packing.h"
#include "kernels/rows.h"
#include "simd/vector.h"

INLINE void multiply(float *sums, size_t sums_stride, const float *x, size_t x_stride, size_t rows, const float *packed,
                     size_t depth)
{
    panel p = {.weights = (const uint8_t *)packed, .steps = depth, .ahead = (uintptr_t)packed};
    KERNEL(multiply_floats)(sums, sums_stride * sizeof(float), (matrix){(const uint8_t *)x, x_stride * sizeof(float)},
                            rows, &p);
}

void KERNEL(matmul)(const matmul_args *a, const worker *self)
{
    const region mine = KERNEL(share_grid)(self, a->batches * a->rows, 2, 8, ceil_div(a->columns, LANES));
    float *const packed = (float *)self->scratch;
    vf sums[CHUNK_ROWS];
    for (size_t first = mine.rows.first; first < mine.rows.end;) {
        const size_t batch = first / a->rows;
        const size_t end = size_min(size_min(mine.rows.end, (batch + 1) * a->rows), first + a->block_rows);
        for (size_t column = mine.panels.first * LANES; column < mine.panels.end * LANES; column += LANES) {
            const size_t columns = size_min(LANES, a->columns - column);
            KERNEL(pack_steps)(packed, a->b + batch * a->depth * a->b_stride + column, a->b_stride, columns, a->depth);
            for (size_t row = first; row < end; row += CHUNK_ROWS) {
                const size_t rows = size_min(CHUNK_ROWS, end - row);
                multiply((float *)sums, LANES, a->a + row * a->a_stride, a->a_stride, rows, packed, a->depth);
                run_stage(&a->finish, (block){row, rows, column, columns, sums, NULL});
            }
        }
        first = end;
    }
}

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
    for (size_t key = 0; key < a->keys; key += LANES)
        KERNEL(pack_columns)(keys + key * a->depth, a->k + (batch * a->keys + key) * q_stride + head * a->depth,
                             q_stride, size_min(LANES, a->keys - key), a->depth);
    for (size_t d = 0; d < a->value_depth; d += LANES)
        KERNEL(pack_steps)(values + d * a->keys, a->v + batch * a->keys * v_stride + head * a->value_depth + d,
                           v_stride, size_min(LANES, a->value_depth - d), a->keys);
    for (size_t first = queries.first; first < queries.end; first += QUERY_BLOCK) {
        const size_t count = size_min(QUERY_BLOCK, queries.end - first), row = batch * a->queries + first;
        float gains[QUERY_BLOCK];
        vf sums[QUERY_BLOCK];
        for (size_t key = 0; key < a->keys; key += LANES)
            multiply(scores + key, width, a->q + row * q_stride + head * a->depth, q_stride, count,
                     keys + key * a->depth, a->depth);
        for (size_t r = 0; r < count; r++) {
            const size_t *along = a->mask_strides;
            scale_and_mask(a, scores + r * width,
                           a->mask ? a->mask + batch * along[0] + head * along[1] + (first + r) * along[2] : NULL);
            gains[r] = a->keys ? 1 / KERNEL(exponentiate)(scores + r * width, a->keys) : 0;
        }
        for (size_t d = 0; d < a->value_depth; d += LANES) {
            multiply((float *)sums, LANES, scores, width, count, values + d * a->keys, a->keys);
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
