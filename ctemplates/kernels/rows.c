#include "kernels/rows.h"
#include "formulas.h"

/* Copies a row to where it has room for whole vectors, with zeros after it. */
INLINE void read_row(float *row, const float *source, size_t count)
{
    size_t c = 0;
    for (; c + LANES <= count; c += LANES)
        vf_store(row + c, vf_load(source + c));
    if (c < count)
        vf_store(row + c, vf_load_some(source + c, count - c));
}

float KERNEL(exponentiate)(float *row, size_t count)
{
    const size_t whole = count / LANES * LANES;
    vf largest = vf_splat(-__builtin_inff()), total = vf_splat(0);
    if (whole < count)
        vf_store(row + whole, vf_Where(vf_first_lanes(count - whole), vf_load(row + whole), largest));
    for (size_t c = 0; c < count; c += LANES)
        largest = vf_Max(vf_load(row + c), largest);
    largest = vf_splat(vf_largest(largest));
    for (size_t c = 0; c < count; c += LANES) {
        const vf weight = vf_Exp(vf_Sub(vf_load(row + c), largest));
        vf_store(row + c, weight);
        total = vf_Add(total, weight);
    }
    return vf_sum(total);
}

void KERNEL(softmax)(const softmax_args *a, const worker *self)
{
    const span rows = share(self, a->rows, 1);
    float *const row = (float *)self->scratch;
    for (size_t r = rows.first; r < rows.end && a->columns; r++) {
        read_row(row, a->source + r * a->stride, a->columns);
        const vf gain = vf_splat(1 / KERNEL(exponentiate)(row, a->columns));
        for (size_t c = 0; c < a->columns; c += LANES)
            vf_store(row + c, vf_Mul(vf_load(row + c), gain));
        run_stage(&a->finish, (block){r, 1, 0, a->columns, row, NULL});
    }
}
