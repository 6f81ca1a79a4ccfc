#include "kernels/winograd.h"
#include "kernels/panels.h"
#include "kernels/winograd_transforms.h"

enum { MOST_SIDE = 6, MOST_POINTS = MOST_SIDE * MOST_SIDE, STRETCH = 4 * MOST_WINOGRAD_DILATION };
#define EACH(index, count) UNROLLED for (size_t index = 0; index < (count); index++)

/* A tile has `out` by `out` outputs, and `out + 2` by `out + 2` inputs and points. */
INLINE size_t out_of(winograd_kind kind) { return kind == OF_WIDE_CODES ? 2 : 4; }
INLINE size_t points_of(winograd_kind kind) { return (out_of(kind) + 2) * (out_of(kind) + 2); }

/* From the 9 taps of 16 filters to their points. */
#define TRANSFORM_FILTERS(out, type, taps, points)                                                        \
    for (size_t i = 0; i < PARTS; i++) {                                                                  \
        enum { SIDE = out + 2 };                                                                          \
        type half[3 * SIDE];                                                                              \
        EACH(y, 3) FILTER_##out(type, (const type *)(taps + 3 * y) + i, PARTS, half + SIDE * y, 1);       \
        for (size_t x = 0; x < SIDE; x++)                                                                 \
            FILTER_##out(type, half + x, SIDE, (type *)(points + x) + i, SIDE * PARTS);                   \
    }

/* One channel of one panel. Floats come as their bits. */
static void transform_filters(const winograd_weights_args *a, size_t p, size_t channel, vi *points)
{
    vi taps[9];
    for (size_t tap = 0, k = channel; tap < 9; tap++, k += a->depth / 9)
        taps[tap] = a->kind == OF_CODES        ? weights_at(a->source, a->depth, p, k)
                    : a->kind == OF_WIDE_CODES ? int16_weights_at(a->source, a->depth, p, k)
                                               : ((const vi *)a->source)[p * a->depth + k];
    if (a->kind == OF_CODES) {
        TRANSFORM_FILTERS(4, nu, taps, points)
    } else if (a->kind == OF_WIDE_CODES) {
        TRANSFORM_FILTERS(2, nu, taps, points)
    } else {
        TRANSFORM_FILTERS(4, nf, taps, points)
        for (size_t point = 0; point < MOST_POINTS; point++)
            points[point] = vi_bits(vf_Mul(vf_load((const float *)(points + point)), vf_splat(1.0f / 576)));
    }
}

void KERNEL(winograd_weights)(const winograd_weights_args *a, const worker *self)
{
    const size_t points = points_of(a->kind), step_channels = a->kind == OF_FLOATS ? 1 : 2;
    const size_t steps = a->depth / 9 / step_channels;
    const span panels = share(self, a->panels, 1);
    for (size_t p = panels.first; p < panels.end; p++) {
        const size_t first = p - p % a->band_panels, together = size_min(a->band_panels, a->panels - first);
        vi *const target = (vi *)a->target + (first * points + p - first) * steps;
        for (size_t step = 0; step < steps; step++) {
            vi transformed[2][MOST_POINTS];
            for (size_t k = 0; k < step_channels; k++)
                transform_filters(a, p, step * step_channels + k, transformed[k]);
            for (size_t point = 0; point < points; point++)
                target[point * together * steps + step] =
                    a->kind == OF_FLOATS ? transformed[0][point] : as_int16(transformed[0][point], transformed[1][point]);
        }
    }
}

/* A tile's place: its image, and its first output row and column. */
typedef struct {
    size_t image, y, x;
} corner;

/* With a dilation of d, a tile takes every d-th pixel. So d tiles interleave, and cover a period of `out * d`. */
INLINE size_t tiles_along(const sweep *s, size_t out) { return ceil_div(s->positions, out * s->dilation) * s->dilation; }
INLINE size_t start_of(const sweep *s, size_t tile, size_t out) { return tile * out - tile % s->dilation * (out - 1); }

INLINE corner corner_of(const feature_map *in, size_t tile, size_t out)
{
    const size_t across = tiles_along(&in->x, out), down = tiles_along(&in->y, out);
    return (corner){tile / across / down, start_of(&in->y, tile / across % down, out),
                    start_of(&in->x, tile % across, out)};
}

/* The corner that is so many columns further on, or else the next row's first. */
INLINE corner advanced(const feature_map *in, corner at, size_t columns, size_t out)
{
    if (at.x + columns < in->x.positions)
        return (corner){at.image, at.y, at.x + columns};
    if ((at.y + 1) % in->y.dilation)
        return (corner){at.image, at.y + 1, 0};
    const size_t next_period = at.y + 1 + (out - 1) * in->y.dilation;
    return next_period < in->y.positions ? (corner){at.image, next_period, 0} : (corner){at.image + 1, 0, 0};
}

/* Writes one row of each point's plane. The last vector may spill into the next row, which is written later. */
INLINE void read_tile(const winograd_args *a, corner at, uint8_t *rows, const winograd_kind kind)
{
    const feature_map *in = &a->input;
    const size_t side = out_of(kind) + 2, plane = a->plane_bytes, channels = a->channels;
    const uint8_t *pixels[MOST_SIDE][MOST_SIDE];
    for (size_t i = 0; i < side; i++) {
        const size_t y = at.y + i * in->y.dilation - in->y.before, row = (at.image * in->y.size + y) * in->x.size;
        EACH(j, side) {
            const size_t x = at.x + j * in->x.dilation - in->x.before;
            pixels[i][j] = y < in->y.size && x < in->x.size ? in->data + (row + x) * in->stride : in->padding;
        }
    }
#define READ_TILE(out, type, lanes, load)                                                                 \
    for (size_t c = 0; c < channels; c += lanes, rows += sizeof(type)) {                                  \
        enum { SIDE = out + 2 };                                                                          \
        const size_t count = size_min(lanes, channels - c);                                               \
        type line[SIDE], half[SIDE * SIDE], column[SIDE];                                                 \
        for (size_t i = 0; i < SIDE; i++) {                                                               \
            EACH(j, SIDE) line[j] = load;                                                                 \
            INPUT_##out(type, line, 1, half + SIDE * i, 1);                                               \
        }                                                                                                 \
        for (size_t j = 0; j < SIDE; j++) {                                                               \
            INPUT_##out(type, half + j, SIDE, column, 1);                                                 \
            EACH(i, SIDE) STORE(type, rows + (i * SIDE + j) * plane, column[i]);                          \
        }                                                                                                 \
    }
    if (kind == OF_CODES)
        READ_TILE(4, ns, SHORT_LANES, ns_load_codes_over(pixels[i][j] + c, count))
    else if (kind == OF_WIDE_CODES)
        READ_TILE(2, ns, SHORT_LANES, ns_load_over(pixels[i][j] + c * sizeof(int16_t), count))
    else
        READ_TILE(4, nf, NATIVE_LANES, nf_load_some((const float *)pixels[i][j] + c, 0, count))
}

/* From a tile's sums at each point to its outputs, in rows of STRETCH pixels. */
INLINE void write_tile(const vi *sums, vi offsets, vi *outputs, size_t dilation, const winograd_kind kind)
{
#define WRITE_TILE(out, type, result)                                                                     \
    for (size_t i = 0; i < PARTS; i++) {                                                                  \
        enum { SIDE = out + 2 };                                                                          \
        type half[out * SIDE], line[out];                                                                 \
        EACH(x, SIDE) OUTPUT_##out(type, (const type *)(sums + x) + i, SIDE * PARTS, half + x, SIDE);     \
        EACH(row, out) {                                                                                  \
            OUTPUT_##out(type, half + SIDE * row, 1, line, 1);                                            \
            EACH(x, out) outputs[row * STRETCH + x * dilation].part[i] = result;                          \
        }                                                                                                 \
    }
    const uint32_t ninth = 0x38E38E39;
    if (kind == OF_CODES)
        WRITE_TILE(4, nu, (nu)((ni)(line[x] * ninth + 64 * offsets.part[i]) >> 6))
    else if (kind == OF_WIDE_CODES)
        WRITE_TILE(2, nu, (nu)((ni)(line[x] + 4 * offsets.part[i]) >> 2))
    else
        WRITE_TILE(4, nf, (nu)line[x])
}

/* A block of tiles, which is transformed once for all panels. It holds whole periods along a row. */
typedef struct {
    corner first;
    size_t count;
    size_t tall; /* the first so many need the last row of points, which only a tile's last row of outputs reads */
    size_t steps;
    uint8_t *planes;
    vi *sums;
    int32_t *row_terms; /* NULL unless they are paired */
} tile_block;

INLINE void read_block(const winograd_args *a, const tile_block *b, const winograd_kind kind)
{
    const size_t out = out_of(kind), dilation = a->input.x.dilation;
    corner at = b->first;
    for (size_t t = 0; t < b->count; at = advanced(&a->input, at, out * dilation, out))
        for (size_t x = at.x; x < at.x + dilation; x++, t++)
            read_tile(a, (corner){at.image, at.y, x}, b->planes + t * b->steps * STEP_BYTES, kind);
}

/* Finishes a block's tiles for one panel, a stretch of neighbours at a time. */
INLINE void write_block(const winograd_args *a, const tile_block *b, size_t column, const vi *sums,
                        const winograd_kind kind)
{
    const sweep *down = &a->input.y, *across = &a->input.x;
    const size_t out = out_of(kind), dilation = across->dilation, period = out * dilation;
    const size_t longest = STRETCH / period * period;
    const vi offsets = kind == OF_FLOATS ? (vi){{{0}}} : vi_load(a->offsets + column);
    vi outputs[4 * STRETCH];
    corner at = b->first;
    for (size_t left = b->count; left;) {
        const size_t width = size_min(size_min(longest, left * out), across->positions - at.x);
        for (size_t start = 0; start < width; start += period, left -= dilation)
            for (size_t x = start; x < start + dilation; x++, sums += a->tile_sums)
                write_tile(sums, offsets, outputs + x, dilation, kind);
        for (size_t row = 0, y = at.y; row < out && y < down->positions; row++, y += down->dilation)
            run_stage(&a->finish, (block){(at.image * down->positions + y) * across->positions + at.x, width, column,
                                          size_min(LANES, a->outputs - column), outputs + row * STRETCH, NULL});
        at = advanced(&a->input, at, width, out);
    }
}

/* Calls one of those two with its kind as a constant. */
#define BY_KIND(function, ...)                                                                            \
    (a->kind == OF_CODES        ? function(__VA_ARGS__, OF_CODES)                                         \
     : a->kind == OF_WIDE_CODES ? function(__VA_ARGS__, OF_WIDE_CODES)                                    \
                                : function(__VA_ARGS__, OF_FLOATS))

INLINE matrix plane_of(const winograd_args *a, const tile_block *b, size_t point)
{
    return (matrix){b->planes + point * a->plane_bytes, b->steps * STEP_BYTES};
}

static void transform_block(const winograd_args *a, const tile_block *b)
{
    BY_KIND(read_block, a, b);
    for (size_t point = 0; b->row_terms && point < points_of(a->kind); point++)
        a->paired->pair_rows(plane_of(a, b, point), &(row_pairing){.rows = b->count, .steps = b->steps,
                                                                   .terms = b->row_terms + point * b->count});
}

/* One product at each point, for a band of panels. */
static void compute_panels(const winograd_args *a, const tile_block *b, size_t index, size_t count)
{
    const size_t points = points_of(a->kind), side = out_of(a->kind) + 2, panel_bytes = b->steps * PANEL_STEP_BYTES;
    const size_t panel_sums = b->count * a->tile_sums;
    multiplier *const multiply = b->row_terms ? a->paired->multiply : a->multiply;
    panel p = {.steps = b->steps, .ahead_rows = b->count, .spacing = panel_bytes, .sum_spacing = panel_sums * sizeof(vi)};
    for (size_t point = 0, place = index * points; point < points; point++)
        for (size_t k = 0; k < count; k += p.count, place += p.count) {
            p.count = next_panels(count - k), p.weights = a->weights + place * panel_bytes;
            p.ahead = (uintptr_t)p.weights + p.count * panel_bytes;
            if (b->row_terms) {
                p.row_terms = b->row_terms + point * b->count, p.offsets = a->paired->offsets + place * LANES;
                prefetch_offsets(p.offsets, p.count);
            }
            multiply(b->sums + k * panel_sums + point, a->tile_sums * sizeof(vi), plane_of(a, b, point),
                     point < points - side ? b->count : b->tall, &p);
        }
    for (size_t k = 0; k < count; k++)
        BY_KIND(write_block, a, b, (index + k) * LANES, b->sums + k * panel_sums);
}

void KERNEL(winograd)(const winograd_args *a, const worker *self)
{
    const feature_map *in = &a->input;
    const size_t out = out_of(a->kind), across = tiles_along(&in->x, out), down = tiles_along(&in->y, out);
    const size_t tiles = in->images * down * across, panels = ceil_div(a->outputs, LANES);
    const size_t short_rows = size_min(down * out - in->y.positions, in->y.dilation);
    const size_t tall_tiles = tiles ? tiles - short_rows * across : 0;
    const region mine = share_grid(self, tiles, 2 * in->x.dilation, 12, ceil_div(panels, a->band_panels));
    tile_block b = {.steps = a->kind == OF_FLOATS ? a->channels : a->channels / 2,
                    .planes = self->scratch + a->planes_at, .sums = (vi *)(void *)(self->scratch + a->sums_at),
                    .row_terms = is_paired(a->paired) ? (int32_t *)(void *)(self->scratch + a->row_terms_at) : NULL};
    for (size_t first = mine.rows.first; first < mine.rows.end && mine.panels.first < mine.panels.end;
         first += b.count) {
        b.first = corner_of(in, first, out);
        b.count = size_min(a->block_tiles, round_up(next_rows(mine.rows.end - first, a->block_tiles), in->x.dilation));
        b.tall = size_min(b.count, size_max(tall_tiles, first) - first);
        transform_block(a, &b);
        for (size_t band = mine.panels.first; band < mine.panels.end; band++)
            compute_panels(a, &b, band * a->band_panels, size_min(a->band_panels, panels - band * a->band_panels));
    }
}
