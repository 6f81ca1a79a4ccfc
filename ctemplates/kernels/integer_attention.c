#include "kernels/integer_attention.h"
#include "simd/vector.h"

/* Marks in `seen` the keys that one query's row of the mask does not hide. */
static void mark_seen(const integer_attention_args *a, const float *mask, float *seen)
{
    vf best = vf_splat(-__builtin_inff());
    for (size_t key = 0; key < a->keys; key += LANES) {
        const size_t count = size_min(LANES, a->keys - key);
        best = vf_Max(vf_Where(vf_first_lanes(count), vf_load_some(mask + key, count), best), best);
    }
    const vf threshold = vf_splat(vf_largest(best) - a->hiding_gap);
    for (size_t key = 0; key < a->keys; key += LANES) {
        const vf hidden = vf_Less(vf_load_some(mask + key, size_min(LANES, a->keys - key)), threshold);
        vf_store(seen + key, vf_Where(hidden, vf_load(seen + key), vf_splat(1)));
    }
}

/* Lists the keys that some query sees, each with its mask if all queries have the same, and returns their count.
 * The list is filled up with a key whose mask is minus infinity, so that no loop over it has a tail. */
static size_t list_visible(const integer_attention_args *a, const float *mask, uint8_t *scratch)
{
    uint32_t *const visible = (uint32_t *)(scratch + a->regions.visible);
    float *const biases = (float *)(scratch + a->regions.biases), *const seen = (float *)(scratch + a->regions.seen);
    const size_t row_stride = a->mask_strides[2], rows = !mask ? 0 : row_stride ? a->queries : 1;
    for (size_t key = 0; key < a->keys; key += LANES)
        vf_store(seen + key, vf_splat(mask ? 0 : 1));
    for (size_t row = 0; row < rows; row++)
        mark_seen(a, mask + row * row_stride, seen);
    size_t count = 0;
    for (size_t key = 0; key < a->keys; key++)
        if (seen[key] != 0)
            visible[count] = (uint32_t)key, biases[count++] = mask && !row_stride ? mask[key] : 0;
    for (size_t filler = count; filler % a->key_multiple; filler++)
        visible[filler] = visible[0], biases[filler] = -__builtin_inff();
    return count;
}

/* Heads are counted through all batches. */
static head_tensors head_at(const integer_attention_args *a, size_t index)
{
    const size_t batch = index / a->heads, head = index % a->heads;
    const size_t query = batch * a->queries * a->heads + head, key = batch * a->keys * a->heads + head;
    return (head_tensors){a->q + query * a->depth, a->k + key * a->depth, a->v + key * a->value_depth,
                          a->target + query * a->value_depth};
}

void KERNEL(integer_attention)(const integer_attention_args *a, const worker *self)
{
    if (!a->keys) {
        const span mine = share(self, a->batches * a->queries * a->heads * a->value_depth, LANES);
        for (size_t index = mine.first; index < mine.end; index++)
            a->target[index] = 0;
        return;
    }
    const size_t panels = ceil_div(a->queries, LANES);
    attention_task task = {0};
    for (span mine = share(self, a->batches * a->heads * panels, 1); mine.first < mine.end;) {
        const size_t index = mine.first / panels, batch = index / a->heads, head = index % a->heads;
        const size_t first = mine.first % panels, count = size_min(mine.end - mine.first, panels - first);
        const float *const mask = a->mask ? a->mask + batch * a->mask_strides[0] + head * a->mask_strides[1] : NULL;
        task = (attention_task){
            .own = head_at(a, index),
            .next = head_at(a, mine.first + count < mine.end ? index + 1 : index),
            .mask = mask,
            .queries = {first * LANES, size_min(a->queries, (first + count) * LANES)},
            .keys = task.keys && mask == task.mask ? task.keys : list_visible(a, mask, self->scratch),
        };
        a->attend(a, &task, self->scratch);
        mine.first += count;
    }
}
