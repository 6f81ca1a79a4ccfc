/* The body of every depthwise_row. Codegen instantiates it for each shape of kernel that a model has. */
#ifndef OCTAVO_DEPTHWISE_ROW_H
#define OCTAVO_DEPTHWISE_ROW_H

#include "simd/vector.h"

enum { WIDEST_TILE = 16, HELD_TAPS = 7 };

/* Each sum gets its taps in order. Where windows overlap and their weights fit in registers, each input is read once
 * and used at once: left to share the loads by themselves, compilers hold too many, and spill. */
INLINE void add_kernel_row(nf *total, const float *in, const float *taps, const size_t kernel_width,
                           const size_t stride, const size_t dilation, const size_t tile)
{
    OPAQUE(in);
#define ADD_TAP(t, kx, x) total[t] = nf_fma(LOAD(nf, in + (x) * LANES), LOAD(nf, taps + (kx) * LANES), total[t])
    if (dilation == 1 && stride < kernel_width && kernel_width <= HELD_TAPS) {
        UNROLLED for (size_t x = 0; x < (tile - 1) * stride + kernel_width; x++)
            UNROLLED for (size_t kx = 0; kx < kernel_width; kx++)
                if (kx <= x && (x - kx) % stride == 0 && (x - kx) / stride < tile)
                    ADD_TAP((x - kx) / stride, kx, x);
    } else {
        UNROLLED for (size_t kx = 0; kx < kernel_width; kx++)
            UNROLLED for (size_t t = 0; t < tile; t++) ADD_TAP(t, kx, t * stride + kx * dilation);
    }
}

INLINE void depthwise_tiles(float *sums, const float *const *rows, size_t count, const float *weights, size_t width,
                            size_t columns, const size_t kernel_width, const size_t stride, const size_t dilation,
                            const size_t tile)
{
    for (size_t lane = 0; lane < columns; lane += NATIVE_LANES)
        for (size_t x = 0; x < width; x += tile) {
            const float *taps = weights + lane;
            OPAQUE(taps);
            nf total[WIDEST_TILE];
            UNROLLED for (size_t t = 0; t < tile; t++) total[t] = nf_splat(0);
            for (size_t ky = 0; ky < count; ky++, taps += kernel_width * LANES)
                add_kernel_row(total, rows[ky] + x * stride * LANES + lane, taps, kernel_width, stride, dilation, tile);
            float *out = sums + x * LANES + lane;
            OPAQUE(out);
            UNROLLED for (size_t t = 0; t < tile; t++) STORE(nf, out + t * LANES, total[t]);
        }
}

#endif
