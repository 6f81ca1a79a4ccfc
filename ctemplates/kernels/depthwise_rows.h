/* The body of every depthwise_rows. Codegen instantiates it for each shape of kernel that a model has. */
#ifndef OCTAVO_DEPTHWISE_ROWS_H
#define OCTAVO_DEPTHWISE_ROWS_H

#include "kernels/depthwise.h"
#include "simd/vector.h"

enum { HELD_TAPS = 7 }; /* of one row of the kernel: more do not fit in registers beside the sums */

/* The constants of one instance, along a row. */
typedef struct {
    size_t kernel, stride, dilation;
    size_t before, after; /* the most pixels that a window may reach beyond each end */
    size_t tile;          /* the outputs that are summed at once */
    size_t size;          /* of the input, if one tile always covers the row; else 0 */
} row_shape;

INLINE size_t tile_reach(const row_shape s) { return (s.tile - 1) * s.stride + (s.kernel - 1) * s.dilation + 1; }

/* Where one tile covers the row, the taps in the padding are known, and left out. */
INLINE int is_left_out(const row_shape s, const size_t x) { return s.size && x - s.before >= s.size; }

/* Pixel x of a tile's inputs, which start at `first`, in column `start`. That wraps left of the picture. */
INLINE nf tile_pixel(const row_shape s, uintptr_t first, size_t start, size_t size, const size_t x)
{
    static const nf zeros;
    const int may_be_outside = !s.size && (x < s.before || x + s.after >= tile_reach(s));
    return *(may_be_outside && start + x >= size ? &zeros : (const nf *)(first + x * sizeof(vf)));
}

/* Each sum gets its taps in order. Where windows overlap and their weights fit in registers, each input is read once
 * and used at once: left to share the loads by themselves, compilers hold too many, and spill. */
INLINE void add_kernel_row(const row_shape s, nf *total, const float *row, size_t start, size_t size, const float *taps)
{
    uintptr_t first = (uintptr_t)row + start * sizeof(vf);
    OPAQUE(first);
#define ADD_TAP(t, kx, pixel) total[t] = nf_fma(pixel, LOAD(nf, taps + (kx) * LANES), total[t])
    if (s.dilation == 1 && s.stride < s.kernel && s.kernel <= HELD_TAPS) {
        UNROLLED for (size_t x = 0; x < tile_reach(s); x++) {
            if (is_left_out(s, x))
                continue;
            const nf pixel = tile_pixel(s, first, start, size, x);
            UNROLLED for (size_t kx = 0; kx < s.kernel; kx++)
                if (kx <= x && (x - kx) % s.stride == 0 && (x - kx) / s.stride < s.tile)
                    ADD_TAP((x - kx) / s.stride, kx, pixel);
        }
    } else {
        UNROLLED for (size_t kx = 0; kx < s.kernel; kx++)
            UNROLLED for (size_t t = 0; t < s.tile; t++)
                if (!is_left_out(s, t * s.stride + kx * s.dilation))
                    ADD_TAP(t, kx, tile_pixel(s, first, start, size, t * s.stride + kx * s.dilation));
    }
}

/* The last tile of a row ends with it, and may repeat some outputs. Rows of padding would add only zeros. */
INLINE void depthwise_tiles(const depthwise_task *task, const row_shape s)
{
    const depthwise_task t = *task;
    const sweep down = t.input->y, across = t.input->x;
    const size_t width = s.size ? s.tile : across.positions, before = s.size ? s.before : across.before;
    for (size_t lane = 0; lane < t.columns; lane += NATIVE_LANES)
        for (size_t y = t.outputs.first; y < t.outputs.end; y++)
            for (size_t next = 0; next < width; next += s.tile) {
                const size_t x = size_min(next, width - s.tile);
                const float *taps = t.weights + lane;
                OPAQUE(taps);
                nf total[WIDEST_DEPTHWISE_TILE];
                UNROLLED for (size_t k = 0; k < s.tile; k++) total[k] = nf_splat(0);
                size_t row = y * down.stride - down.before; /* wraps above the picture */
                for (size_t ky = 0; ky < down.kernel; ky++, row += down.dilation, taps += s.kernel * LANES)
                    if (row < down.size)
                        add_kernel_row(s, total, t.ring + t.places[row - t.first_row] + lane, x * s.stride - before,
                                       across.size, taps);
                float *out = t.sums + ((y - t.outputs.first) * width + x) * LANES + lane;
                OPAQUE(out);
                UNROLLED for (size_t k = 0; k < s.tile; k++) STORE(nf, out + k * LANES, total[k]);
            }
}

#endif
