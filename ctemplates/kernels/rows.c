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

/* Sums `term`, a function of each vector x of a row, in four chains that hide the latency of an addition. */
#define ROW_SUM(result, row, count, term)                                                      \
    do {                                                                                       \
        vf chain[4] = {vf_splat(0), vf_splat(0), vf_splat(0), vf_splat(0)};                    \
        size_t c = 0;                                                                          \
        for (; c + 4 * LANES <= (count); c += 4 * LANES)                                       \
            UNROLLED for (size_t k = 0; k < 4; k++) {                                          \
                const vf x = vf_load((row) + c + k * LANES);                                   \
                chain[k] = vf_Add(chain[k], term);                                             \
            }                                                                                  \
        for (; c < (count); c += LANES) {                                                      \
            const vf x = vf_load((row) + c);                                                   \
            chain[0] = vf_Add(chain[0], vf_And(vf_first_lanes(size_min(LANES, (count) - c)), term)); \
        }                                                                                      \
        result = vf_sum(vf_Add(vf_Add(chain[0], chain[1]), vf_Add(chain[2], chain[3])));       \
    } while (0)

void KERNEL(normalize)(const normalize_args *a, const worker *self)
{
    const span rows = share(self, a->rows, 1);
    const size_t count = a->columns;
    float *const row = (float *)self->scratch;
    for (size_t r = rows.first; r < rows.end && count; r++) {
        float total = 0, squares;
        read_row(row, a->source + r * a->stride, count);
        if (a->centred)
            ROW_SUM(total, row, count, x);
        const vf mean = vf_splat(total / (float)count);
        ROW_SUM(squares, row, count, vf_Mul(vf_Sub(x, mean), vf_Sub(x, mean)));
        const vf gain = vf_Div(vf_splat(1), vf_Sqrt(vf_splat(squares / (float)count + a->epsilon)));
        for (size_t c = 0; c < count; c += LANES)
            vf_store(row + c, vf_Mul(vf_Sub(vf_load(row + c), mean), gain));
        run_stage(&a->finish, (block){r, 1, 0, count, row, NULL});
    }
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
