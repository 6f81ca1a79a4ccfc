/* What the kernels that multiply by panels share. */
#ifndef OCTAVO_PANELS_H
#define OCTAVO_PANELS_H

#include "kernels/tiles.h"
#include "simd/vector.h"

/* Weight k of the 16 filters in an int8 panel, as int32. */
INLINE vi weights_at(const int8_t *source, size_t depth, size_t panel_index, size_t k)
{
    const vi step = vi_load(source + (panel_index * round_up(depth, 4) + k / 4 * 4) * LANES);
    const unsigned above = 24 - 8 * (unsigned)(k % 4);
    RETURN_PARTS(vi, (nu)((ni)(step.part[i] << above) >> 24));
}

/* The same of an int16 panel. */
INLINE vi int16_weights_at(const int16_t *source, size_t depth, size_t panel_index, size_t k)
{
    const vi step = vi_load(source + (panel_index * round_up(depth, 2) + k / 2 * 2) * LANES);
    RETURN_PARTS(vi, (nu)((ni)(step.part[i] << (k % 2 ? 0 : 16)) >> 16));
}

INLINE vi as_int16(vi low, vi high) { RETURN_PARTS(vi, (low.part[i] & 0xFFFF) | high.part[i] << 16); }

/* The rows of the next of some even pieces, so that none streams the weights for only a few. `most` is a multiple of
 * the tile's rows, unless all rows fit. */
INLINE size_t next_rows(size_t left, size_t most)
{
    return left <= most ? left : round_up(even_piece(left, most), CODE_ROWS);
}

/* As many of these rows as tiles cover that are full, or one row short. */
INLINE size_t whole_tiles(size_t rows)
{
    const size_t lacking = round_up(rows, CODE_ROWS) - rows;
    return CODE_ROWS > 4 && lacking * (CODE_ROWS - 1) <= rows ? rows : rows / CODE_ROWS * CODE_ROWS;
}

/* How many of so many panels to multiply together. */
INLINE size_t next_panels(size_t left)
{
    return left >= MOST_TILE_PANELS ? MOST_TILE_PANELS : left >= TILE_PANELS ? TILE_PANELS : 1;
}

/* Those of the panels that follow these `count`. A tile can start nothing before it has its own. */
INLINE void prefetch_offsets(const int32_t *offsets, size_t count)
{
    for (size_t k = count; offsets && k < 2 * count; k++)
        __builtin_prefetch((const void *)((uintptr_t)offsets + k * sizeof(vi)));
}

#endif
