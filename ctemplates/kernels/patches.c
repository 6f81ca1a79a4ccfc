#include "kernels/patches.h"
#include "simd/vector.h"

/* Copies `count` pieces. Where the source goes on far enough, each is rounded up to whole vectors: what spills
 * over is either overwritten by the next tap or lies in the slack after a patch. */
static void copy_pieces(uint8_t *to, size_t to_stride, const uint8_t *from, size_t from_stride, size_t count,
                        size_t bytes, size_t readable)
{
    const size_t whole = round_up(bytes, sizeof(vb));
    if (bytes % sizeof(nb) == 0 && bytes > 2 * sizeof(vb)) {
        for (; count; count--, to += to_stride, from += from_stride)
            for (size_t at = 0; at < bytes; at += sizeof(nb)) {
                STORE(nb, to + at, LOAD(nb, from + at));
                __asm__(""); /* or this becomes a call of memcpy */
            }
        return;
    }
    size_t quick = readable < whole ? 0 : count;
    while (quick && (quick - 1) * from_stride + whole > readable)
        quick--;
    count -= quick;
    if (whole == sizeof(vb))
        for (; quick; quick--, to += to_stride, from += from_stride)
            STORE(vb, to, LOAD(vb, from));
    if (whole == 2 * sizeof(vb))
        for (; quick; quick--, to += to_stride, from += from_stride)
            copy_bytes(to, from, 2 * sizeof(vb));
    for (; quick && bytes <= 256; quick--, to += to_stride, from += from_stride)
        for (size_t at = 0; at < whole; at += sizeof(vb)) {
            STORE(vb, to + at, LOAD(vb, from + at));
            __asm__("");
        }
    for (count += quick; count; count--, to += to_stride, from += from_stride)
        copy_bytes(to, from, bytes);
}

/* Copies `count` neighbouring pixels of a row, from `column` on, where some are beyond its ends. */
INLINE void gather_edge(uint8_t *to, const uint8_t *pixels, const uint8_t *padding, size_t tap, size_t stride,
                        size_t width, size_t column, size_t count)
{
    for (; count; count--, column++, to += tap) {
        const uint8_t *const from = column < width ? pixels + column * stride : padding;
        if (tap == 3) /* a picture, whose wide first layer has many such pixels */
            copy_bytes(to, from, 3);
        else if (tap < sizeof(vb))
            copy_few(to, from, tap, sizeof(vb));
        else
            copy_bytes(to, from, tap);
    }
}

/* The patches for some positions in one row of one image. */
static void gather_row(const patching *a, size_t group, size_t image, size_t y, span xs, uint8_t *to, size_t stride)
{
    const feature_map *in = &a->input;
    const sweep *across = &in->x;
    const size_t tap = a->group_bytes, hop = across->stride * in->stride;
    const int dense = in->stride == tap * a->groups; /* else what lies between the pixels may be another's to write */
    const size_t joined = in->stride == tap && across->dilation == 1 ? across->kernel : 1;
    const uint8_t *padding = in->padding + group * tap;
    for (size_t ky = 0; ky < in->y.kernel; ky++) {
        const size_t row = y * in->y.stride + ky * in->y.dilation - in->y.before; /* wraps above the picture */
        const uint8_t *pixels =
            in->data + (row < in->y.size ? (image * in->y.size + row) * across->size * in->stride : 0);
        for (size_t kx = 0; kx < across->kernel; kx += joined, to += joined * tap) {
            const span inside =
                row < in->y.size ? positions_inside(across, kx, kx + joined - 1, xs) : (span){xs.first, xs.first};
            if (inside.first < inside.end) {
                const size_t start =
                    (inside.first * across->stride + kx * across->dilation - across->before) * in->stride + group * tap;
                const size_t readable = dense ? across->size * in->stride - start : tap % sizeof(vb) ? 0 : SIZE_MAX;
                copy_pieces(to + (inside.first - xs.first) * stride, stride, pixels + start, hop,
                            inside.end - inside.first, joined * tap, readable);
            }
            for (size_t x = xs.first; x < xs.end; x++) {
                if (x == inside.first && (x = inside.end) == xs.end)
                    break;
                const size_t column = x * across->stride + kx * across->dilation - across->before;
                gather_edge(to + (x - xs.first) * stride, pixels + group * tap, padding, tap, in->stride,
                            row < in->y.size ? across->size : 0, column, joined);
            }
        }
    }
}

matrix KERNEL(gather_patches)(const patching *a, size_t group, size_t first, size_t count, uint8_t *scratch)
{
    const feature_map *in = &a->input;
    if (a->form == IN_PLACE)
        return (matrix){in->data + first * in->stride + group * a->group_bytes, in->stride};
    const size_t stride = a->copy_stride, bytes = count * stride;
    uint8_t *const patches = scratch + a->copy_at, *const widened = scratch + a->widened_at;
    for (size_t done = 0; done < count;) {
        const size_t row = (first + done) / in->x.positions, x = (first + done) % in->x.positions;
        const size_t taken = size_min(count - done, in->x.positions - x);
        gather_row(a, group, row / in->y.positions, row % in->y.positions, (span){x, x + taken},
                   patches + done * stride, stride);
        done += taken;
    }
    for (size_t at = 0; a->form == FLIPPED && at < bytes; at += sizeof(vb))
        STORE(vb, patches + at, LOAD(vb, patches + at) ^ 128);
    for (size_t at = 0; a->form == WIDENED && at < bytes; at += SHORT_LANES)
        STORE(ns, widened + 2 * at, ns_load_codes(patches + at));
    return a->form == WIDENED ? (matrix){widened, 2 * stride} : (matrix){patches, stride};
}
