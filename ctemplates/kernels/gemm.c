#include "kernels/gemm.h"
#include "simd/vector.h"

region KERNEL(share_grid)(const worker *self, size_t rows, size_t grain, size_t extra_rows, size_t panels)
{
    enum { EXTRA_PANELS = 5 };
    size_t across = 1;
    uint64_t least = UINT64_MAX;
    for (size_t parts = 1; parts <= self->parts && self->parts > 1; parts++) {
        if (self->parts % parts)
            continue;
        const uint64_t height = size_min(rows, round_up(ceil_div(rows, self->parts / parts), grain));
        const uint64_t cost = (height + extra_rows) * (ceil_div(panels, parts) + EXTRA_PANELS);
        if (cost < least)
            least = cost, across = parts;
    }
    return (region){piece(rows, grain, self->part / across, self->parts / across),
                    piece(panels, 1, self->part % across, across)};
}

/* Copies `count` pieces. Where the source goes on far enough, each is rounded up to whole vectors: what spills
 * over is either overwritten by the next tap or lies in the slack after a patch. */
static void copy_pieces(uint8_t *to, size_t to_stride, const uint8_t *from, size_t from_stride, size_t count,
                        size_t bytes, size_t readable)
{
    const size_t whole = round_up(bytes, sizeof(vb));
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
            __asm__(""); /* or this becomes a call of memcpy */
        }
    for (count += quick; count; count--, to += to_stride, from += from_stride)
        copy_bytes(to, from, bytes);
}

/* The positions at which cells first..last of the kernel all fall inside the picture. */
INLINE span positions_inside(const sweep *s, size_t first, size_t last, span within)
{
    const size_t low = first * s->dilation, high = last * s->dilation, limit = s->before + s->size;
    const size_t start = size_max(within.first, low < s->before ? ceil_div(s->before - low, s->stride) : 0);
    const size_t end = size_min(within.end, high < limit ? ceil_div(limit - high, s->stride) : 0);
    return start < end ? (span){start, end} : (span){within.first, within.first};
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
static void gather_row(const gemm_args *a, size_t group, size_t image, size_t y, span xs, uint8_t *to, size_t stride)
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

matrix KERNEL(gather_patches)(const gemm_args *a, size_t group, size_t first, size_t count, uint8_t *scratch)
{
    const feature_map *in = &a->input;
    if (a->form == IN_PLACE)
        return (matrix){in->data + first * in->stride + group * a->group_bytes, in->stride};
    const size_t stride = round_up(in->y.kernel * in->x.kernel * a->group_bytes + sizeof(vb) - 1, sizeof(vb));
    const size_t bytes = count * stride;
    uint8_t *const patches = scratch + (a->form == WIDENED ? bytes : 0);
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
        STORE(ns, scratch + 2 * at, ns_load_codes(patches + at));
    return (matrix){scratch, a->form == WIDENED ? 2 * stride : stride};
}

/* Multiplies the patches of positions first..first + rows. Whole tiles in the first and the last row of the map skip
 * the row of the kernel that meets only padding: on a small map that is much of the work. */
static void multiply_patches(const gemm_args *a, vi *sums, matrix x, size_t first, size_t rows, panel *p)
{
    const sweep *down = &a->input.y;
    const size_t width = a->input.x.positions, last_row = (a->input.images * down->positions - 1) * width;
    size_t top = 0, bottom = 0;
    if (a->blank_steps && down->before && first < width)
        top = size_min(rows, width - first) / CODE_ROWS * CODE_ROWS;
    const size_t lowest = (down->positions - 1) * down->stride + (down->kernel - 1) * down->dilation;
    if (a->blank_steps && lowest >= down->before + down->size && first + rows > last_row)
        bottom = size_min(rows - top, first + rows - last_row) / CODE_ROWS * CODE_ROWS;
    a->multiply(sums + top, sizeof(vi), (matrix){x.data + top * x.stride, x.stride}, rows - top - bottom, p);
    if (top + bottom == 0)
        return;
    panel rest = *p;
    rest.steps -= a->blank_steps;
    a->multiply(sums + rows - bottom, sizeof(vi), (matrix){x.data + (rows - bottom) * x.stride, x.stride}, bottom,
                &rest);
    rest.weights += a->blank_steps * PANEL_STEP_BYTES;
    a->multiply(sums, sizeof(vi), (matrix){x.data + a->blank_steps * STEP_BYTES, x.stride}, top, &rest);
    p->ahead = rest.ahead;
}

/* Computes one panel, or two, at some positions. `columns` go from the panel's first to the end of its group. */
INLINE void multiply_panels(const gemm_args *a, matrix x, span positions, size_t index, size_t taken, span columns)
{
    vi sums[TILE_PANELS][CHUNK_ROWS];
    panel p = panel_of(a, index, positions.end - positions.first, size_min(LANES, columns.end - columns.first));
    if (taken > 1)
        p.twin = a->steps * PANEL_STEP_BYTES, p.twin_sums = sizeof *sums, p.ahead += p.twin, p.pace *= 2;
    for (size_t row = positions.first; row < positions.end; row += CHUNK_ROWS, x.data += CHUNK_ROWS * x.stride) {
        const size_t rows = size_min(CHUNK_ROWS, positions.end - row);
        multiply_patches(a, *sums, x, row, rows, &p);
        for (size_t k = 0, column = columns.first; k < taken; k++, column += LANES)
            run_stage(&a->finish, (block){row, rows, column, size_min(LANES, columns.end - column), sums[k], NULL});
    }
}

void KERNEL(gemm)(const gemm_args *a, const worker *self)
{
    const size_t positions = a->input.images * a->input.y.positions * a->input.x.positions;
    const size_t group_panels = ceil_div(a->group_outputs, LANES);
    const region mine = KERNEL(share_grid)(self, positions, 2, 2, a->groups * group_panels);
    for (size_t first = mine.rows.first; first < mine.rows.end;) {
        const size_t left = mine.rows.end - first; /* even blocks, so that none streams the weights for a few rows */
        const size_t count = size_min(left, round_up(even_piece(left, a->block_rows), CODE_ROWS));
        for (size_t index = mine.panels.first; index < mine.panels.end;) {
            const size_t group = index / group_panels, end = size_min(mine.panels.end, (group + 1) * group_panels);
            const matrix x = KERNEL(gather_patches)(a, group, first, count, self->scratch);
            for (size_t taken; index < end; index += taken) {
                taken = size_min(TILE_PANELS, end - index);
                multiply_panels(a, x, (span){first, first + count}, index, taken,
                                (span){group * a->group_outputs + (index - group * group_panels) * LANES,
                                       (group + 1) * a->group_outputs});
            }
        }
        first += count;
    }
}
