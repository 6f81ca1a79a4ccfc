/* The ways to copy one plane of a walk. `unit`, the bytes of an element, and the sizes of blocks are constants. */
#ifndef OCTAVO_COPY_H
#define OCTAVO_COPY_H

#include "kernels/walk.h"
#include "simd/shuffle.h"

enum { LONG_RUN = 1024 }; /* bytes from which memcpy repays its call */

/* Copies `size` bytes, at least `piece`, in pieces of which the last overlaps the one before. */
INLINE void copy_pieces(uint8_t *target, const uint8_t *source, size_t size, size_t piece)
{
    for (size_t done = 0; done < size - piece; done += piece)
        copy_bytes(target + done, source + done, piece);
    copy_bytes(target + size - piece, source + size - piece, piece);
}

INLINE void copy_run(uint8_t *target, const uint8_t *source, size_t size)
{
    if (size >= LONG_RUN)
        copy_bytes(target, source, size);
    else if (size >= 64)
        copy_pieces(target, source, size, 64);
    else if (size >= 16)
        copy_pieces(target, source, size, 16);
    else
        copy_few(target, source, size, 16);
}

/* The columns are adjacent on both sides. */
INLINE void copy_rows(box plane, size_t unit)
{
    for (size_t row = 0; row < plane.rows.count; row++)
        copy_run(box_target(plane, row, 0), box_source(plane, row, 0), plane.columns.count * unit);
}

INLINE void copy_elements(box plane, size_t unit)
{
    for (size_t row = 0; row < plane.rows.count; row++)
        for (size_t column = 0; column < plane.columns.count; column++)
            copy_bytes(box_target(plane, row, column), box_source(plane, row, column), unit);
}

/* Every other element of the source goes to a dense row. The last is left to the end: its neighbour may not exist. */
INLINE void copy_alternate(box plane, size_t unit)
{
    const size_t lanes = sizeof(vb) / unit;
    for (size_t row = 0; row < plane.rows.count; row++) {
        const uint8_t *source = box_source(plane, row, 0);
        uint8_t *target = box_target(plane, row, 0);
        size_t left = plane.columns.count;
        for (; left > lanes; left -= lanes, source += 2 * sizeof(vb), target += sizeof(vb))
            STORE(vb, target, vb_unzip(LOAD(vb, source), LOAD(vb, source + sizeof(vb)), unit, 0));
        for (; left; left--, source += 2 * unit, target += unit)
            copy_bytes(target, source, unit);
    }
}

/* Each row of the target is dense, and repeats one element. */
INLINE void fill_rows(box plane, size_t unit)
{
    const size_t size = plane.columns.count * unit;
    if (size < sizeof(vb)) {
        copy_elements(plane, unit);
        return;
    }
    for (size_t row = 0; row < plane.rows.count; row++) {
        uint8_t pattern[sizeof(vb)], *target = box_target(plane, row, 0);
        UNROLLED for (size_t i = 0; i < sizeof(vb); i += unit)
            copy_bytes(pattern + i, box_source(plane, row, 0), unit);
        for (size_t done = 0; done < size - sizeof(vb); done += sizeof(vb))
            copy_bytes(target + done, pattern, sizeof(vb));
        copy_bytes(target + size - sizeof(vb), pattern, sizeof(vb));
    }
}

/* Transposes a block in an even number of vectors. Rows shorter than a vector are adjacent, on either side.
 *
 * Among n elements, zipping the two halves moves element i to 2 i modulo n - 1, and transposing moves it to
 * i * height. So if the height is a power of two, zips do it; and if the width is, their inverses do. */
INLINE void transpose_block(uint8_t *target, ptrdiff_t target_step, const uint8_t *source, ptrdiff_t source_step,
                            size_t unit, int height, int width)
{
    const int lanes = (int)(sizeof(vb) / unit), count = height * width / lanes, half = count / 2;
    const int zips = !(height & (height - 1)), rounds = __builtin_ctz((unsigned)(zips ? height : width));
    vb now[2 * sizeof(vb)], next[2 * sizeof(vb)];
    UNROLLED for (int i = 0; i < count; i++)
        now[i] = LOAD(vb, source + i * lanes / width * source_step + i * lanes % width * (int)unit);
    UNROLLED for (int round = 0; round < rounds; round++) {
        UNROLLED for (int i = 0; i < count; i++)
            next[i] = zips ? vb_zip(now[i / 2], now[half + i / 2], unit, i % 2)
                           : vb_unzip(now[i % half * 2], now[i % half * 2 + 1], unit, i / half);
        UNROLLED for (int i = 0; i < count; i++)
            now[i] = next[i];
    }
    UNROLLED for (int i = 0; i < count; i++)
        STORE(vb, target + i * lanes / height * target_step + i * lanes % height * (int)unit, now[i]);
}

/* The source's columns are adjacent, and so are the target's rows. The last blocks overlap those before them. */
INLINE void transpose_plane(box plane, size_t unit, int height, int width)
{
    enum { TILE = 64 };
    const size_t rows = plane.rows.count, columns = plane.columns.count;
    if (rows < (size_t)height || columns < (size_t)width) {
        copy_elements(plane, unit);
        return;
    }
    plane.rows.to = plane.columns.from = (ptrdiff_t)unit;
    /* Long rows may all compete for one set of the cache, so few of them are read at a time. */
    const size_t band = rows <= columns ? 2 * (size_t)height : TILE;
    for (size_t strip = 0; strip < columns; strip += TILE)
        for (size_t first = 0; first < rows; first += band)
            for (size_t column = strip; column < size_min(strip + TILE, columns); column += (size_t)width)
                for (size_t row = first; row < size_min(first + band, rows); row += (size_t)height) {
                    const size_t top = size_min(row, rows - height), left = size_min(column, columns - width);
                    transpose_block(box_target(plane, top, left), plane.columns.to, box_source(plane, top, left),
                                    plane.rows.from, unit, height, width);
                }
}

#endif
