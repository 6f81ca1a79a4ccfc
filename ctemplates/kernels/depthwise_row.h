/* The body of every depthwise_row. Codegen instantiates it for each shape of kernel that a model has. */
#ifndef OCTAVO_DEPTHWISE_ROW_H
#define OCTAVO_DEPTHWISE_ROW_H

#include "simd/vector.h"

enum { WIDEST_TILE = 16 };

/* A tile of neighbouring outputs shares its loads of the inputs. Each sum gets its taps in order. */
INLINE void depthwise_tiles(float *sums, const float *const *rows, const float *weights, size_t width,
                            const size_t kernel_height, const size_t kernel_width, const size_t stride,
                            const size_t dilation, const size_t tile)
{
    for (size_t x = 0; x < width; x += tile)
        for (size_t lane = 0; lane < LANES; lane += NATIVE_LANES) {
            nf total[WIDEST_TILE];
            UNROLLED for (size_t t = 0; t < tile; t++) total[t] = nf_splat(0);
            for (size_t ky = 0; ky < kernel_height; ky++) {
                const float *in = rows[ky] + x * stride * LANES + lane;
                const float *taps = weights + ky * kernel_width * LANES + lane;
                UNROLLED for (size_t kx = 0; kx < kernel_width; kx++) {
                    const nf weight = LOAD(nf, taps + kx * LANES);
                    UNROLLED for (size_t t = 0; t < tile; t++)
                        total[t] = nf_fma(LOAD(nf, in + (t * stride + kx * dilation) * LANES), weight, total[t]);
                }
            }
            UNROLLED for (size_t t = 0; t < tile; t++) STORE(nf, sums + (x + t) * LANES + lane, total[t]);
        }
}

#endif
