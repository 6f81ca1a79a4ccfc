/* One row of a pool. The kind of pool and the sides of its kernel are constants. */
#ifndef OCTAVO_POOL_ROW_H
#define OCTAVO_POOL_ROW_H

#include "kernels/pool.h"
#include "simd/vector.h"

typedef enum { POOL_MAX_UINT8, POOL_MAX_FLOAT32, POOL_AVERAGE_UINT8, POOL_AVERAGE_FLOAT32 } pool_kind;

/* The bytes of an element in scratch, and in the target. */
INLINE size_t pool_unit(pool_kind kind) { return kind == POOL_MAX_UINT8 ? 1 : 4; }

INLINE nu pool_combine(pool_kind kind, nu x, nu total)
{
    if (kind == POOL_MAX_UINT8)
        return (nu)nb_max((nb)x, (nb)total);
    if (kind == POOL_MAX_FLOAT32)
        return (nu)nf_select((nf)x != (nf)x, (nf)x, nf_max((nf)x, (nf)total)); /* a NaN wins, and stays */
    return kind == POOL_AVERAGE_UINT8 ? x + total : (nu)((nf)x + (nf)total);
}

/* Combines `taps` registers. `widen` reads codes as 32-bit lanes. */
INLINE nu pool_fold(pool_kind kind, const uint8_t *source, size_t step, size_t taps, int widen)
{
    nu total = kind == POOL_MAX_FLOAT32 ? (nu)nf_splat(-__builtin_inff()) : nu_splat(0);
    _Pragma("GCC unroll 3") for (size_t tap = 0; tap < taps; tap++) {
        const uint8_t *cell = source + tap * step;
        total = pool_combine(kind, widen ? (nu)ni_load_codes(cell) : LOAD(nu, cell), total);
    }
    return total;
}

/* Combines `size` bytes from each of `taps` rows. It may write up to a register beyond the results. */
INLINE void pool_down(pool_kind kind, uint8_t *target, const uint8_t *source, size_t size, size_t step, size_t taps)
{
    const int widen = kind == POOL_AVERAGE_UINT8;
    const size_t growth = widen ? 4 : 1, piece = NATIVE_BYTES / growth;
    if (size >= piece) {
        const size_t last = size - piece; /* it overlaps the piece before */
        for (size_t at = 0; at < last; at += piece)
            STORE(nu, target + at * growth, pool_fold(kind, source + at, step, taps, widen));
        STORE(nu, target + last * growth, pool_fold(kind, source + last, step, taps, widen));
        return;
    }
    nu total = pool_fold(kind, source, 0, 0, widen);
    for (size_t tap = 0; tap < taps; tap++) {
        uint8_t few[NATIVE_BYTES] = {0};
        copy_few(few, source + tap * step, size, piece);
        total = pool_combine(kind, pool_fold(kind, few, 0, 1, widen), total);
    }
    STORE(nu, target, total);
}

/* `size` bytes of outputs, from scratch. It may read a register beyond its cells, and write up to `room` bytes. */
INLINE void pool_across(pool_kind kind, uint8_t *target, const uint8_t *source, size_t size, size_t room, size_t step,
                        size_t taps, size_t rows)
{
    const float cells = (float)(int64_t)(taps * rows);
    for (size_t at = 0; at < size; at += NATIVE_BYTES) {
        nu total = pool_fold(kind, source + at, step, taps, 0);
        if (kind == POOL_AVERAGE_UINT8 || kind == POOL_AVERAGE_FLOAT32)
            total = (nu)((kind == POOL_AVERAGE_UINT8 ? nf_from_ints((ni)total) : (nf)total) / cells);
        if (__builtin_expect(at + NATIVE_BYTES <= room, 1)) {
            STORE(nu, target + at, total);
        } else {
            const nu few = total;
            copy_few(target + at, &few, size - at, NATIVE_BYTES);
        }
    }
}

/* Outputs whose windows are all inside the row, from the one that `target` and `source` belong to. */
INLINE void pool_interior(pool_kind kind, pool_args args, uint8_t *target, const uint8_t *source, size_t count,
                          size_t taps, size_t rows)
{
    const size_t pixel = args.channels * pool_unit(kind), step = args.across.dilation * pixel;
    const int dense = args.target_step == pixel, joined = dense && args.across.stride == 1; /* into one run */
    const size_t size = joined ? count * pixel : pixel;
    for (size_t left = joined ? 1 : count; left; left--) {
        pool_across(kind, target, source, size, dense ? left * size : size, step, taps, rows);
        target += args.target_step, source += args.across.stride * pixel;
    }
}

INLINE void pool_one_row(const pool_args *given, const uint8_t *source, size_t rows, uint8_t *target, uint8_t *scratch,
                         pool_kind kind, size_t height, size_t width)
{
    const pool_args args = *given; /* a copy, which no store can alias */
    const size_t pixel = args.channels * pool_unit(kind), source_pixel = kind == POOL_AVERAGE_UINT8 ? pixel / 4 : pixel;
    const size_t row_step = args.down.dilation * args.across.inputs * args.source_step;
    const size_t column_step = args.across.dilation * pixel;
    const int dense = args.source_step == source_pixel; /* then a whole row is one run */
    const size_t runs = dense ? 1 : args.across.inputs, size = dense ? args.across.inputs * source_pixel : source_pixel;
    /* Away from the edges, the counts of taps are the constants. */
    for (size_t run = 0; run < runs; run++)
        if (rows == height)
            pool_down(kind, scratch + run * pixel, source + run * args.source_step, size, row_step, height);
        else
            pool_down(kind, scratch + run * pixel, source + run * args.source_step, size, row_step, rows);
    for (size_t x = 0, count; x < args.across.outputs; x += count) {
        const pool_taps taps = taps_inside(args.across, x);
        const uint8_t *cells = scratch + taps.first * pixel;
        count = 1;
        if (taps.count == width) {
            const size_t slack = args.across.inputs - 1 - taps.first - (width - 1) * args.across.dilation;
            count = size_min(args.across.outputs - x, slack / args.across.stride + 1);
            pool_interior(kind, args, target + x * args.target_step, cells, count, width, rows);
        } else {
            pool_across(kind, target + x * args.target_step, cells, pixel, pixel, column_step, taps.count, rows);
        }
    }
}

#define POOL_ROW(name, ...)                                                                                 \
    void name(const pool_args *args, const uint8_t *source, size_t taps, uint8_t *target, uint8_t *scratch) \
    {                                                                                                       \
        pool_one_row(args, source, taps, target, scratch, __VA_ARGS__);                                     \
    }

#endif
