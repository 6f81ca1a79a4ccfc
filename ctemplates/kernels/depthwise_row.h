/* The body of every depthwise_row. Codegen instantiates it for each shape of kernel that a model has. */
#ifndef OCTAVO_DEPTHWISE_ROW_H
#define OCTAVO_DEPTHWISE_ROW_H

#include "simd/vector.h"

enum { WIDEST_TILE = 16 };

/* Neighbouring outputs share their loads of the inputs. Each sum gets its taps in order. */
INLINE void add_kernel_row(nf *total, const float *in, const float *taps, const size_t kernel_width,
                           const size_t stride, const size_t dilation, const size_t tile)
{
    OPAQUE(in);
    UNROLLED for (size_t kx = 0; kx < kernel_width; kx++) {
        const nf weight = LOAD(nf, taps + kx * LANES);
        UNROLLED for (size_t t = 0; t < tile; t++)
            total[t] = nf_fma(LOAD(nf, in + (t * stride + kx * dilation) * LANES), weight, total[t]);
    }
}

INLINE void depthwise_tiles(float *sums, const float *const *rows, size_t count, const float *weights, size_t width,
                            size_t columns, const size_t kernel_width, const size_t stride,
                            const size_t dilation, const size_t tile)
{
    for (size_t lane = 0; lane < columns; lane += NATIVE_LANES)
        for (size_t x = 0; x < width; x += tile) {
            const size_t start = x * stride * LANES + lane;
            const float *taps = weights + lane;
            float *out = sums + x * LANES + lane;
            OPAQUE(taps);
            OPAQUE(out);
            nf total[WIDEST_TILE];
            UNROLLED for (size_t t = 0; t < tile; t++) total[t] = nf_splat(0);
            for (size_t ky = 0; ky < count; ky++, taps += kernel_width * LANES)
                add_kernel_row(total, rows[ky] + start, taps, kernel_width, stride, dilation, tile);
            UNROLLED for (size_t t = 0; t < tile; t++) STORE(nf, out + t * LANES, total[t]);
        }
}

#endif
