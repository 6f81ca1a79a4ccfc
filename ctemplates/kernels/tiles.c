#include "kernels/tile_loops.h"
#ifdef OCTAVO_SQUARES
#include "kernels/square_tiles.h"
#endif

enum { WIDEST_ROWS = 6 }; /* by four panels, they take 24 of 32 registers */

#ifndef float_add /* a target may have a quicker form for an x whose lanes are equal */
#define float_add(sum, x, w) nf_fma(x, w, sum)
#endif

/* For products that go straight into 32-bit sums. */
#define WHOLE_SUM_TILE(add, height)                                                                      \
    const uint8_t *w = p->weights, *const end = w + p->steps * PANEL_STEP_BYTES;                         \
    nu total[LONE_ROWS(height)][TILE_PARTS];                                                             \
    if (RESUMES)                                                                                         \
        FOR_SUMS(total[r][i] = LOAD(nu, at))                                                             \
    else if (p->offsets)                                                                                 \
        FOR_SUMS(total[r][i] = LOAD(nu, p->offsets + i * NATIVE_LANES))                                  \
    else                                                                                                 \
        FOR_SUMS(total[r][i] = (nu){0})                                                                  \
    do                                                                                                   \
        TILE_STEP(total[r][i] = add(total[r][i], a, b));                                                 \
    while (w != end);                                                                                    \
    FOR_SUMS(STORE(nu, at, total[r][i]))

INLINE void int16_tile(const size_t rows, const size_t parts, uint8_t *sums, size_t stride, matrix x, panel *p)
{
    WHOLE_SUM_TILE(int16_add, INT16_ROWS)
}

#ifdef OCTAVO_DOT_PRODUCTS
INLINE void code_tile(const size_t rows, const size_t parts, uint8_t *sums, size_t stride, matrix x, panel *p)
{
    WHOLE_SUM_TILE(run_add, CODE_ROWS)
}
#else
/* The weights keep each run within what `run_sum` holds, so the total is exact for every input. The 32-bit sums
 * stay in memory, since the runs fill the registers; but a single row would wait for each of its stores. */
INLINE void code_tile(const size_t rows, const size_t parts, uint8_t *sums, size_t stride, matrix x, panel *p)
{
    const uint8_t *w = p->weights, *const end = w + p->steps * PANEL_STEP_BYTES;
    const uint8_t *stop = w + size_min(p->run, p->steps) * PANEL_STEP_BYTES, *const first_stop = stop;
    nu total[TILE_PARTS];
    FOR_TILE_PARTS(total[i] = rows == 1 && p->offsets ? LOAD(nu, p->offsets + i * NATIVE_LANES) : (nu){0})
    for (;;) {
        run_sum run[CODE_ROWS][TILE_PARTS];
        TILE_STEP(run[r][i] = run_start(a, b));
        while (w != stop)
            TILE_STEP(run[r][i] = run_add(run[r][i], a, b));
        if (rows == 1)
            FOR_SUMS(STORE(nu, at, total[i] += run_total(run[r][i])))
        else if (w != first_stop)
            FOR_SUMS(STORE(nu, at, LOAD(nu, at) + run_total(run[r][i])))
        else if (p->offsets)
            FOR_SUMS(STORE(nu, at, LOAD(nu, p->offsets + i * NATIVE_LANES) + run_total(run[r][i])))
        else
            FOR_SUMS(STORE(nu, at, run_total(run[r][i])))
        if (w == end)
            return;
        stop += size_min(p->run * PANEL_STEP_BYTES, (size_t)(end - w));
    }
}
#endif

/* Each sum is one chain of fused multiply-adds, in the order of the weights, whatever the tile's size. */
INLINE void float_tile(const size_t rows, const size_t parts, uint8_t *sums, size_t stride, matrix x, panel *p)
{
    const uint8_t *w = p->weights, *const end = w + p->steps * PANEL_STEP_BYTES;
    nf total[LONE_ROWS(FLOAT_ROWS)][TILE_PARTS];
    if (RESUMES)
        FOR_SUMS(total[r][i] = LOAD(nf, at))
    else
        FOR_SUMS(total[r][i] = nf_splat(0))
    while (w != end)
        TILE_STEP(total[r][i] = float_add(total[r][i], (nf)a, (nf)b));
    FOR_SUMS(STORE(nf, at, total[r][i]))
}

/* Its sums are always dense, which frees registers. */
void KERNEL(multiply_codes)(void *sums, size_t stride, matrix x, size_t rows, panel *p)
{
    stride = sizeof(vi);
#ifdef OCTAVO_SQUARES
    if (suits_squares(rows, p)) {
        const size_t even = rows / 2 * 2;
        multiply_squares(sums, x, even, p);
        sums = (vi *)sums + even, x = from_row(x, even), rows -= even;
    }
#endif
    if (PARTS > 1 && p->columns <= LANES / 2)
        MULTIPLY(code_tile, CODE_ROWS, PARTS / 2);
    else
        MULTIPLY_PANELS(code_tile, CODE_ROWS, WIDEST_ROWS);
}

void KERNEL(multiply_int16)(void *sums, size_t stride, matrix x, size_t rows, panel *p)
{
    MULTIPLY_PANELS(int16_tile, INT16_ROWS, WIDEST_ROWS);
}

void KERNEL(multiply_floats)(void *sums, size_t stride, matrix x, size_t rows, panel *p)
{
    MULTIPLY_PANELS(float_tile, FLOAT_ROWS, WIDEST_ROWS);
}
