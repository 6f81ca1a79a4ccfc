/* What every tile is built from, and the loops that cover a matrix with tiles.
 *
 * A tile keeps `rows` by `parts` registers of sums: for half of a panel, or for one, two or four. It is a
 * function of (rows, parts, sums, stride, x, p), of which the first two are constants.
 */
#ifndef OCTAVO_TILE_LOOPS_H
#define OCTAVO_TILE_LOOPS_H

#include "kernels/tiles.h"
#include "simd/vector.h"

enum { TILE_PARTS = MOST_TILE_PANELS * PARTS };
/* Where tiles are two panels wide, that of a lone panel is taller, to keep enough sums in flight. */
#define LONE_ROWS(rows) (TILE_PANELS > 1 ? (rows) * 3 / 2 : (rows))

/* A tall tile reaches its lower rows from a second pointer, or their offsets would outnumber the registers. */
INLINE const uint8_t *tile_row(matrix x, const size_t r, const size_t rows)
{
    if (rows <= 8 || r < rows / 2)
        return x.data + r * x.stride;
    const uint8_t *lower = x.data + rows / 2 * x.stride;
    OPAQUE(lower);
    return lower + (r - rows / 2) * x.stride;
}

#define FOR_TILE_PARTS(...) UNROLLED for (size_t i = 0; i < parts; i++) { __VA_ARGS__; }
#define PART_BYTES(spacing) (i / PARTS * (spacing) + i % PARTS * NATIVE_BYTES)

/* `statement` sees the sums in row r, register i, and their place `at`. */
#define FOR_SUMS(statement)                                                                              \
    UNROLLED for (size_t r = 0; r < rows; r++) {                                                         \
        FOR_TILE_PARTS(uint8_t *const at = sums + r * stride + PART_BYTES(p->sum_spacing); (void)at; statement) \
    }

/* A taller tile shares the next weights with others. One of a row or two is alone, and memory sets its pace. */
INLINE void prefetch_step(const panel *p, const size_t rows, const size_t parts)
{
    const size_t lines = rows <= 2 ? ceil_div(parts, PARTS) : 1;
    UNROLLED for (size_t line = 0; line < lines; line++)
        __builtin_prefetch((const void *)(p->ahead + line * PANEL_STEP_BYTES), 0, 2);
}

/* One step: `statement` also sees row r's four bytes as `a`, and register i of the weights as `b`. */
#define TILE_STEP(statement)                                                                             \
    do {                                                                                                 \
        nu weights[TILE_PARTS];                                                                          \
        FOR_TILE_PARTS(weights[i] = LOAD(nu, w + PART_BYTES(p->spacing)))                                \
        prefetch_step(p, rows, parts);                                                                   \
        UNROLLED for (size_t r = 0; r < rows; r++) {                                                     \
            const nu a = nu_splat(LOAD(uint32_t, tile_row(x, r, rows)));                                 \
            FOR_TILE_PARTS(const nu b = weights[i]; statement)                                           \
        }                                                                                                \
        x.data += STEP_BYTES, w += PANEL_STEP_BYTES, p->ahead += p->pace;                                \
    } while (0)

#define TAKE(tile, height, parts)                                                                        \
    tile(height, parts, at, stride, rest, &own), at += (height) * stride, rest = from_row(rest, height), left -= height

/* A tile of few rows waits on its own sums. So where it can, a remainder is spread over tiles that are one row
 * short of full, as in 49 = 7 * 7 for tiles of 8. Otherwise it is taken in powers of two. */
#define COVER_ROWS(tile, full, parts)                                                                    \
    do {                                                                                                 \
        uint8_t *at = sums;                                                                              \
        matrix rest = x;                                                                                 \
        size_t left = rows, lacking = round_up(rows, full) - rows;                                       \
        if (full > 3 && lacking * (full - 1) <= rows)                                                    \
            for (; lacking; lacking--)                                                                   \
                TAKE(tile, full - 1, parts);                                                             \
        while (left >= full)                                                                             \
            TAKE(tile, full, parts);                                                                     \
        if (full > 8 && left & 8)                                                                        \
            TAKE(tile, size_min(8, full), parts);                                                        \
        if (full > 4 && left & 4)                                                                        \
            TAKE(tile, size_min(4, full), parts);                                                        \
        if (full > 2 && left & 2)                                                                        \
            TAKE(tile, size_min(2, full), parts);                                                        \
        if (left)                                                                                        \
            TAKE(tile, 1, parts);                                                                        \
    } while (0)

/* Several panels at once read weights faster than the second cache gives them. So a long depth is cut into slices
 * whose weights stay in the first, for all tiles to read. A slice is whole lines, as paired products need. */
enum { SLICE_BYTES = 20 << 10 };

INLINE size_t next_slice(size_t steps, size_t rows, const size_t parts)
{
    const size_t slice = SLICE_BYTES / (parts * NATIVE_BYTES) / LINE_STEPS * LINE_STEPS;
    return TILE_PANELS > 1 && rows > 16 && steps > slice * 4 / 3 ? slice : steps;
}

INLINE size_t prefetch_pace(const panel *p, const size_t height, const size_t parts)
{
    return p->ahead_rows ? ceil_div(height * ceil_div(parts, PARTS) * PANEL_STEP_BYTES, p->ahead_rows) : 0;
}

/* The body of a multiplier. `own` is a copy of the panel, which no store can alias. */
#define MULTIPLY(tile, full, parts)                                                                      \
    do {                                                                                                 \
        panel own = *p;                                                                                  \
        size_t steps_left = p->steps;                                                                    \
        own.pace = prefetch_pace(p, size_min(rows, full), parts);                                        \
        do {                                                                                             \
            own.steps = next_slice(steps_left, rows, parts);                                             \
            COVER_ROWS(tile, full, parts);                                                               \
            x.data += own.steps * STEP_BYTES, own.weights += own.steps * PANEL_STEP_BYTES;               \
            own.resumes = 1;                                                                             \
        } while (TILE_PANELS > 1 && (steps_left -= own.steps));                                          \
        p->ahead = own.ahead;                                                                            \
    } while (0)

/* `full` is the height of a tile of TILE_PANELS, and `widest_full` that of one of MOST_TILE_PANELS. */
#define MULTIPLY_PANELS(tile, full, widest_full)                                                         \
    do {                                                                                                 \
        if (TILE_PANELS > 1 && p->count == MOST_TILE_PANELS)                                             \
            MULTIPLY(tile, widest_full, TILE_PARTS);                                                     \
        else if (TILE_PANELS > 1 && p->count == TILE_PANELS)                                             \
            MULTIPLY(tile, full, TILE_PANELS * PARTS);                                                   \
        else                                                                                             \
            MULTIPLY(tile, LONE_ROWS(full), PARTS);                                                      \
    } while (0)

#define RESUMES (TILE_PANELS > 1 && p->resumes)

#endif
