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

/* A tile is `rows` by `parts` registers of sums: half of a panel, a panel, or a panel and its twin. */
enum { TILE_PARTS = TILE_PANELS * PARTS };
#define FOR_TILE_PARTS(...) UNROLLED for (size_t i = 0; i < parts; i++) { __VA_ARGS__; }
#define PART_BYTES(spacing) (i / PARTS * (spacing) + i % PARTS * NATIVE_BYTES)
#define START (p->offsets ? LOAD(nu, p->offsets + i * NATIVE_LANES) : (nu){0})

/* `statement` sees the sums in row r, register i, and their place `at`. */
#define FOR_SUMS(statement)                                                                              \
    UNROLLED for (size_t r = 0; r < rows; r++) {                                                         \
        FOR_TILE_PARTS(uint8_t *const at = sums + r * stride + PART_BYTES(p->twin_sums); (void)at; statement) \
    }

/* One step: `statement` also sees row r's four bytes as `a`, and register i of the weights as `b`. */
#define TILE_STEP(statement)                                                                             \
    do {                                                                                                 \
        nu weights[TILE_PARTS];                                                                          \
        FOR_TILE_PARTS(weights[i] = LOAD(nu, w + PART_BYTES(p->twin)))                                   \
        __builtin_prefetch((const void *)p->ahead, 0, 2);                                                \
        UNROLLED for (size_t r = 0; r < rows; r++) {                                                     \
            const nu a = nu_splat(LOAD(uint32_t, ROW(r)));                                               \
            FOR_TILE_PARTS(const nu b = weights[i]; statement)                                           \
        }                                                                                                \
        x.data += STEP_BYTES, w += PANEL_STEP_BYTES, p->ahead += p->pace;                                \
    } while (0)

/* The weights keep each run within what `run_sum` holds, so the total is exact for every input. The 32-bit sums
 * stay in memory, since the runs fill the registers; but a single row would wait for each of its stores. */
INLINE void code_tile(const size_t rows, const size_t parts, uint8_t *sums, size_t stride, matrix x, panel *p)
{
    const uint8_t *w = p->weights, *const end = w + p->steps * PANEL_STEP_BYTES;
    const uint8_t *stop = w + p->run * PANEL_STEP_BYTES, *const first_stop = stop;
    nu total[TILE_PARTS];
    FOR_TILE_PARTS(total[i] = rows == 1 ? START : (nu){0})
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

INLINE void int16_tile(const size_t rows, const size_t parts, uint8_t *sums, size_t stride, matrix x, panel *p)
{
    const uint8_t *w = p->weights, *const end = w + p->steps * PANEL_STEP_BYTES;
    nu total[INT16_ROWS][TILE_PARTS];
    FOR_SUMS(total[r][i] = START)
    do
        TILE_STEP(total[r][i] = int16_add(total[r][i], a, b));
    while (w != end);
    FOR_SUMS(STORE(nu, at, total[r][i]))
}

/* Each sum is one chain of fused multiply-adds, in the order of the weights, whatever the tile's size. */
INLINE void float_tile(const size_t rows, const size_t parts, uint8_t *sums, size_t stride, matrix x, panel *p)
{
    const uint8_t *w = p->weights, *const end = w + p->steps * PANEL_STEP_BYTES;
    nf total[FLOAT_ROWS][TILE_PARTS];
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

#define MULTIPLY_PANELS(tile, full)                                                                      \
    do {                                                                                                 \
        if (TILE_PANELS > 1 && p->twin)                                                                  \
            MULTIPLY(tile, full, TILE_PARTS);                                                            \
        else                                                                                             \
            MULTIPLY(tile, full, PARTS);                                                                 \
    } while (0)

/* Its sums are always dense, which frees registers. */
void KERNEL(multiply_codes)(void *sums, size_t stride, matrix x, size_t rows, panel *p)
{
    stride = sizeof(vi);
    if (PARTS > 1 && p->columns <= LANES / 2)
        MULTIPLY(code_tile, CODE_ROWS, PARTS / 2);
    else
        MULTIPLY_PANELS(code_tile, CODE_ROWS);
}

void KERNEL(multiply_int16)(void *sums, size_t stride, matrix x, size_t rows, panel *p)
{
    MULTIPLY_PANELS(int16_tile, INT16_ROWS);
}

void KERNEL(multiply_floats)(void *sums, size_t stride, matrix x, size_t rows, panel *p)
{
    MULTIPLY_PANELS(float_tile, FLOAT_ROWS);
}
