#include "kernels/row_passes.h"
#include "simd/vector.h"

enum { CHAINS = 4 }; /* independent sums, which hide the latency of an addition */

INLINE vf term_of(row_pass_kind kind, vf x, vf centre)
{
    if (kind == ROW_GAINS)
        return vf_Mul(vf_Sub(x, centre), vf_Sub(x, centre));
    return kind == ROW_PEAKS ? vf_Abs(x) : x;
}

/* A NaN never becomes a peak. */
INLINE vf joined(row_pass_kind kind, vf term, vf total)
{
    return kind == ROW_PEAKS ? vf_Max(term, total) : vf_Add(total, term);
}

INLINE float row_total(const row_pass_kind kind, const float *row, size_t count, vf centre)
{
    vf chain[CHAINS];
    UNROLLED for (size_t k = 0; k < CHAINS; k++) chain[k] = vf_splat(0);
    size_t c = 0;
    for (; c + CHAINS * LANES <= count; c += CHAINS * LANES)
        UNROLLED for (size_t k = 0; k < CHAINS; k++)
            chain[k] = joined(kind, term_of(kind, vf_load(row + c + k * LANES), centre), chain[k]);
    for (; c + LANES <= count; c += LANES)
        chain[0] = joined(kind, term_of(kind, vf_load(row + c), centre), chain[0]);
    if (c < count) {
        const vf last = term_of(kind, vf_load_some(row + c, count - c), centre);
        chain[0] = joined(kind, vf_And(vf_first_lanes(count - c), last), chain[0]);
    }
    const vf total = joined(kind, joined(kind, chain[3], chain[2]), joined(kind, chain[1], chain[0]));
    return kind == ROW_PEAKS ? vf_largest(total) : vf_sum(total);
}

INLINE float *first_row(float_rows x, span rows) { return x.data + (x.is_block ? 0 : rows.first * x.stride); }

INLINE void reduce_rows(const row_pass_kind kind, const row_pass *pass, span rows)
{
    const float *source = first_row(pass->source, rows);
    float *target = first_row(pass->target, rows);
    for (size_t r = 0; r < rows.end - rows.first; r++, source += pass->source.stride, target += pass->target.stride) {
        const vf centre = vf_splat(kind == ROW_GAINS && pass->centres ? pass->centres[r] : 0);
        const float total = row_total(kind, source, pass->columns, centre), mean = total / (float)pass->columns;
        *target = kind == ROW_PEAKS ? total : kind == ROW_MEANS ? mean : 1 / __builtin_sqrtf(mean + pass->epsilon);
    }
}

void KERNEL(row_passes)(const row_passes_args *a, const worker *self)
{
    const span mine = share(self, a->rows, 1);
    for (size_t first = mine.first; first < mine.end; first += a->block_rows) {
        const span rows = {first, size_min(mine.end, first + a->block_rows)};
        for (const row_pass *pass = a->passes; pass < a->passes + a->count; pass++)
            if (pass->kind == ROW_MEANS)
                reduce_rows(ROW_MEANS, pass, rows);
            else if (pass->kind == ROW_GAINS)
                reduce_rows(ROW_GAINS, pass, rows);
            else if (pass->kind == ROW_PEAKS)
                reduce_rows(ROW_PEAKS, pass, rows);
            else if (pass->columns)
                run_stage(&pass->body, (block){rows.first, rows.end - rows.first, 0, pass->columns, NULL, NULL});
    }
}
