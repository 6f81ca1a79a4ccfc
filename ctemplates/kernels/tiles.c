#include "kernels/tiles.h"
#include "simd/vector.h"

#ifndef float_add /* a target may have a quicker form for an x whose lanes are equal */
#define float_add(sum, x, w) nf_fma(x, w, sum)
#endif

/* A tall tile reaches its lower rows from a second pointer, or their offsets would outnumber the registers. */
#define UPPER_ROWS 6
#define ROW(r) (CODE_ROWS > UPPER_ROWS && r >= UPPER_ROWS ? lower_row(x, r) : x.data + r * x.stride)

INLINE const uint8_t *lower_row(matrix x, size_t r)
{
    const uint8_t *lower = x.data + UPPER_ROWS * x.stride;
    OPAQUE(lower);
    return lower + (r - UPPER_ROWS) * x.stride;
}

/* A tile is `rows` by `parts` registers of sums. `statement` sees the one in row r, register i, and its place `at`. */
#define FOR_SUMS(statement)                                                                              \
    UNROLLED for (size_t r = 0; r < rows; r++) {                                                         \
        FOR_PARTS(uint8_t *const at = sums + r * stride + i * NATIVE_BYTES; (void)at; if (i < parts) statement) \
    }

/* One step: `statement` also sees row r's four bytes as `a`, and register i of the weights as `b`. */
#define TILE_STEP(statement)                                                                             \
    do {                                                                                                 \
        const vi weights = vi_load(w);                                                                   \
        __builtin_prefetch((const void *)p->ahead, 0, 2);                                                \
        UNROLLED for (size_t r = 0; r < rows; r++) {                                                     \
            const nu a = nu_splat(LOAD(uint32_t, ROW(r)));                                               \
            FOR_PARTS(const nu b = weights.part[i]; if (i < parts) statement)                            \
        }                                                                                                \
        x.data += STEP_BYTES, w += PANEL_STEP_BYTES, p->ahead += p->pace;                                \
    } while (0)

/* The weights keep each run within what `run_sum` holds, so the total is exact for every input. The 32-bit sums
 * stay in memory, since the runs fill the registers; but a single row would wait for each of its stores. */
INLINE void code_tile(const size_t rows, const int parts, uint8_t *sums, size_t stride, matrix x, panel *p)
{
    const uint8_t *w = p->weights, *const end = w + p->steps * PANEL_STEP_BYTES;
    const uint8_t *stop = w + p->run * PANEL_STEP_BYTES, *const first_stop = stop;
    vi total = rows == 1 && p->offsets ? vi_load(p->offsets) : (vi){{{0}}};
    for (;;) {
        run_sum run[CODE_ROWS][PARTS];
        TILE_STEP(run[r][i] = run_start(a, b));
        while (w != stop)
            TILE_STEP(run[r][i] = run_add(run[r][i], a, b));
        if (rows == 1)
            FOR_SUMS(STORE(nu, at, total.part[i] += run_total(run[r][i])))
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

INLINE void pair_tile(const size_t rows, const int parts, uint8_t *sums, size_t stride, matrix x, panel *p)
{
    const uint8_t *w = p->weights, *const end = w + p->steps * PANEL_STEP_BYTES;
    const vi start = p->offsets ? vi_load(p->offsets) : (vi){{{0}}};
    nu total[PAIR_ROWS][PARTS];
    FOR_SUMS(total[r][i] = start.part[i])
    do
        TILE_STEP(total[r][i] = pair_add(total[r][i], a, b));
    while (w != end);
    FOR_SUMS(STORE(nu, at, total[r][i]))
}

/* Each sum is one chain of fused multiply-adds, in the order of the weights, whatever the tile's size. */
INLINE void float_tile(const size_t rows, const int parts, uint8_t *sums, size_t stride, matrix x, panel *p)
{
    const uint8_t *w = p->weights, *const end = w + p->steps * PANEL_STEP_BYTES;
    nf total[FLOAT_ROWS][PARTS];
    FOR_SUMS(total[r][i] = nf_splat(0))
    while (w != end)
        TILE_STEP(total[r][i] = float_add(total[r][i], (nf)a, (nf)b));
    FOR_SUMS(STORE(nf, at, total[r][i]))
}

/* Whole tiles, then what is left in powers of two. */
#define TAKE(tile, count, parts) \
    tile(count, parts, at, stride, x, &own), at += (count) * stride, x.data += (count) * x.stride
#define MULTIPLY(tile, full, parts)                                                                      \
    do {                                                                                                 \
        panel own = *p; /* a copy, which no store can alias */                                           \
        uint8_t *at = sums;                                                                              \
        for (; rows >= full; rows -= full)                                                               \
            TAKE(tile, full, parts);                                                                     \
        if (full > 8 && rows & 8)                                                                        \
            TAKE(tile, size_min(8, full), parts);                                                        \
        if (full > 4 && rows & 4)                                                                        \
            TAKE(tile, size_min(4, full), parts);                                                        \
        if (full > 2 && rows & 2)                                                                        \
            TAKE(tile, size_min(2, full), parts);                                                        \
        if (rows & 1)                                                                                    \
            tile(1, parts, at, stride, x, &own);                                                         \
        p->ahead = own.ahead;                                                                            \
    } while (0)

/* Its sums are always dense, which frees registers. */
void KERNEL(multiply_codes)(void *sums, size_t stride, matrix x, size_t rows, panel *p)
{
    stride = sizeof(vi);
    if (PARTS > 1 && p->columns <= LANES / 2)
        MULTIPLY(code_tile, CODE_ROWS, PARTS / 2);
    else
        MULTIPLY(code_tile, CODE_ROWS, PARTS);
}

void KERNEL(multiply_pairs)(void *sums, size_t stride, matrix x, size_t rows, panel *p)
{
    MULTIPLY(pair_tile, PAIR_ROWS, PARTS);
}

void KERNEL(multiply_floats)(void *sums, size_t stride, matrix x, size_t rows, panel *p)
{
    MULTIPLY(float_tile, FLOAT_ROWS, PARTS);
}
