#include "kernels/converting.h"
#include "kernels/tile_loops.h"

enum { ROWS = PARTS < 4 ? 4 : 2 }; /* beside their sums, registers must hold the weights in both forms */

INLINE void converting_tile(const size_t rows, const size_t parts, uint8_t *sums, size_t stride, matrix x, panel *p)
{
    nf total[ROWS][TILE_PARTS];
    FOR_SUMS(total[r][i] = nf_splat(0))
    const uint8_t *w = p->weights, *const end = w + p->steps * PANEL_STEP_BYTES;
    for (; w != end; w += PANEL_STEP_BYTES, x.data += 4 * sizeof(float), p->ahead += p->pace) {
        __builtin_prefetch((const void *)p->ahead, 0, 2);
        UNROLLED for (unsigned k = 0; k < 4; k++) {
            nf weights[TILE_PARTS];
            FOR_TILE_PARTS(weights[i] = nf_from_ints((ni)(LOAD(nu, w + PART_BYTES(p->spacing)) << (24 - 8 * k)) >> 24))
            UNROLLED for (size_t r = 0; r < rows; r++) {
                const nf value = nf_splat(LOAD(float, tile_row(x, r, rows) + k * sizeof(float)));
                FOR_TILE_PARTS(total[r][i] = nf_fma(value, weights[i], total[r][i]))
            }
        }
    }
    FOR_SUMS(STORE(nf, at, total[r][i]))
}

void KERNEL(multiply_floats_by_int8)(void *sums, size_t stride, matrix x, size_t rows, panel *p)
{
    panel own = *p;
    own.pace = prefetch_pace(p, size_min(rows, ROWS), size_max(1, p->count) * PARTS);
    if (TILE_PANELS > 1 && p->count == MOST_TILE_PANELS)
        COVER_ROWS(converting_tile, ROWS, TILE_PARTS);
    else if (TILE_PANELS > 1 && p->count == TILE_PANELS)
        COVER_ROWS(converting_tile, ROWS, TILE_PANELS * PARTS);
    else
        COVER_ROWS(converting_tile, ROWS, PARTS);
    p->ahead = own.ahead;
}
