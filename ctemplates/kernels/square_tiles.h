/* Codes times int8 weights, for a target whose one instruction multiplies two rows by two filters over two steps.
 *
 * That wants each filter's two steps side by side. The weights are rearranged so as they are read, a slice at a time,
 * which the rows of one call repay: they take no more memory than on any other target.
 */
#ifndef OCTAVO_SQUARE_TILES_H
#define OCTAVO_SQUARE_TILES_H

#include "kernels/tile_loops.h"

enum { FILTER_PAIRS = LANES / 2, SQUARE_ROWS = 6 }; /* 24 registers of sums */
enum { SQUARE_SLICE_STEPS = 128 };                  /* 8 KB, on the stack */
/* With fewer rows or steps, rearranging the weights and the sums takes about what the products save. */
enum { LEAST_SQUARE_ROWS = 12, LEAST_SQUARE_STEPS = 8 };

INLINE int suits_squares(size_t rows, const panel *p)
{
    return rows >= LEAST_SQUARE_ROWS && p->steps >= LEAST_SQUARE_STEPS && p->columns > LANES / 2;
}

INLINE void pair_steps(nu *target, const uint8_t *weights, size_t steps)
{
    for (size_t step = 0; step + 1 < steps; step += 2, weights += 2 * PANEL_STEP_BYTES, target += FILTER_PAIRS) {
        const vi first = vi_load(weights), second = vi_load(weights + PANEL_STEP_BYTES);
        FOR_PARTS(target[2 * i] = zip_lanes(first.part[i], second.part[i], 0);
                  target[2 * i + 1] = zip_lanes(first.part[i], second.part[i], 1))
    }
}

#define FOR_SQUARES(...)                                    \
    UNROLLED for (size_t f = 0; f < FILTER_PAIRS; f++)      \
        UNROLLED for (size_t pair = 0; pair < rows / 2; pair++) __VA_ARGS__

/* `rows` is even. */
INLINE void square_tile(const size_t rows, vi *sums, matrix x, const nu *paired, panel *p)
{
    nu squares[SQUARE_ROWS / 2][FILTER_PAIRS], total[SQUARE_ROWS][PARTS];
    FOR_SQUARES(squares[pair][f] = (nu){0};)
    const nu *const end = paired + p->steps / 2 * FILTER_PAIRS;
    do {
        nu codes[SQUARE_ROWS / 2];
        UNROLLED for (size_t pair = 0; pair < rows / 2; pair++)
            codes[pair] = load_halves(tile_row(x, 2 * pair, rows), tile_row(x, 2 * pair + 1, rows));
        __builtin_prefetch((const void *)p->ahead, 0, 2);
        FOR_SQUARES(squares[pair][f] = square_add(squares[pair][f], codes[pair], paired[f]);)
        x.data += 2 * STEP_BYTES, paired += FILTER_PAIRS, p->ahead += 2 * p->pace;
    } while (paired != end);
    const size_t parts = PARTS;
    UNROLLED for (size_t r = 0; r < rows; r++)
        FOR_TILE_PARTS(total[r][i] = zip_halves(squares[r / 2][2 * i], squares[r / 2][2 * i + 1], r % 2))
    if (p->steps % 2) {
        const uint8_t *w = p->weights + (p->steps - 1) * PANEL_STEP_BYTES;
        TILE_STEP(total[r][i] = run_add(total[r][i], a, b));
    }
    if (p->resumes || p->offsets) {
        UNROLLED for (size_t r = 0; r < rows; r++) {
            const vi start = vi_load(p->resumes ? (const void *)(sums + r) : p->offsets);
            FOR_TILE_PARTS(total[r][i] += start.part[i])
        }
    }
    UNROLLED for (size_t r = 0; r < rows; r++)
        FOR_TILE_PARTS(STORE(nu, &sums[r].part[i], total[r][i]))
}

/* For an even count of rows. */
static void multiply_squares(vi *sums, matrix x, size_t rows, panel *p)
{
    nu paired[SQUARE_SLICE_STEPS / 2 * FILTER_PAIRS];
    panel own = *p; /* a copy, which no store can alias */
    own.resumes = 0, own.pace = prefetch_pace(p, SQUARE_ROWS, PARTS);
    for (size_t left = p->steps; left; left -= own.steps, own.resumes = 1) {
        own.steps = size_min(left, round_up(even_piece(left, SQUARE_SLICE_STEPS), 2));
        pair_steps(paired, own.weights, own.steps);
        size_t row = 0;
        for (; row + SQUARE_ROWS <= rows; row += SQUARE_ROWS)
            square_tile(SQUARE_ROWS, sums + row, from_row(x, row), paired, &own);
        for (; row < rows; row += 2)
            square_tile(2, sums + row, from_row(x, row), paired, &own);
        x.data += own.steps * STEP_BYTES, own.weights += own.steps * PANEL_STEP_BYTES;
    }
    p->ahead = own.ahead;
}

#endif
