#include "kernels/winograd.h"
#include "kernels/panels.h"

enum { SIDE = 6, POINTS = SIDE * SIDE, OUT = 4 };
#define EACH(index, count) UNROLLED for (size_t index = 0; index < (count); index++)

/* The three transforms along one axis, for the points 0, 1, -1, 2, -2 and infinity, and for any vector type. The
 * filter's is 24 times the textbook's, but for its last row, which is 6 times so as to fit 16 bits; the output's
 * makes up that 4. Each reads and writes every `from`th and `to`th vector. */
#define TRANSFORM_FILTER(type, source, from, target, to)                                                  \
    do {                                                                                                  \
        const type *const g = source, ends = g[0] + g[2 * from], spread = g[0] + 4 * g[2 * from];         \
        type *const u = target;                                                                           \
        u[0] = 6 * g[0], u[5 * to] = 6 * g[2 * from];                                                     \
        u[to] = -(4 * (ends + g[from])), u[2 * to] = 4 * (g[from] - ends);                                \
        u[3 * to] = spread + 2 * g[from], u[4 * to] = spread - 2 * g[from];                               \
    } while (0)

#define TRANSFORM_INPUT(type, source, from, target, to)                                                   \
    do {                                                                                                  \
        const type *const d = source, even = d[4 * from] - 4 * d[2 * from], odd = d[3 * from] - 4 * d[from]; \
        const type far_even = d[4 * from] - d[2 * from], far_odd = 2 * (d[3 * from] - d[from]);           \
        const type first = 4 * (d[0] - d[2 * from]) + far_even, last = d[5 * from] - d[3 * from] - 2 * far_odd; \
        type *const v = target;                                                                           \
        v[0] = first, v[to] = even + odd, v[2 * to] = even - odd;                                         \
        v[3 * to] = far_even + far_odd, v[4 * to] = far_even - far_odd, v[5 * to] = last;                 \
    } while (0)

#define TRANSFORM_OUTPUT(type, source, from, target, to)                                                  \
    do {                                                                                                  \
        const type *const m = source, near_sum = m[from] + m[2 * from], near_gap = m[from] - m[2 * from]; \
        const type far_sum = m[3 * from] + m[4 * from], far_gap = m[3 * from] - m[4 * from];              \
        type *const y = target;                                                                           \
        y[0] = m[0] + near_sum + far_sum, y[to] = near_gap + 2 * far_gap;                                 \
        y[2 * to] = near_sum + 4 * far_sum, y[3 * to] = near_gap + 4 * (2 * far_gap + m[5 * from]);       \
    } while (0)

/* From the 9 taps of 16 filters to their 36 points. */
#define TRANSFORM_FILTERS(type, taps, points)                                                             \
    for (size_t i = 0; i < PARTS; i++) {                                                                  \
        type half[3 * SIDE];                                                                              \
        EACH(y, 3) TRANSFORM_FILTER(type, (const type *)(taps + 3 * y) + i, PARTS, half + SIDE * y, 1);   \
        for (size_t x = 0; x < SIDE; x++)                                                                 \
            TRANSFORM_FILTER(type, half + x, SIDE, (type *)(points + x) + i, SIDE * PARTS);               \
    }

void KERNEL(winograd_int16)(const repacking *a, const worker *self)
{
    const size_t channels = a->depth / 9;
    const span panels = share(self, a->panels, 1);
    for (size_t p = panels.first; p < panels.end; p++)
        for (size_t c = 0; c < channels; c += 2) {
            vi taps[9], points[2][POINTS];
            for (size_t odd = 0; odd < 2; odd++) {
                for (size_t tap = 0; tap < 9; tap++)
                    taps[tap] = weights_at(a->source, a->depth, p, tap * channels + c + odd);
                TRANSFORM_FILTERS(nu, taps, points[odd])
            }
            for (size_t point = 0; point < POINTS; point++)
                vi_store((int16_t *)a->target + ((p * POINTS + point) * channels + c) * LANES,
                         as_int16(points[0][point], points[1][point]));
        }
}

void KERNEL(winograd_floats)(const repacking *a, const worker *self)
{
    const size_t channels = a->depth / 9;
    const span panels = share(self, a->panels, 1);
    for (size_t p = panels.first; p < panels.end; p++)
        for (size_t c = 0; c < channels; c++) {
            vf taps[9], points[POINTS];
            for (size_t tap = 0; tap < 9; tap++)
                taps[tap] = ((const vf *)a->source)[(p * 9 + tap) * channels + c];
            TRANSFORM_FILTERS(nf, taps, points)
            for (size_t point = 0; point < POINTS; point++)
                ((vf *)a->target)[(p * POINTS + point) * channels + c] = vf_Mul(points[point], vf_splat(1.0f / 576));
        }
}

/* A tile's place: its image, and its first output row and column. */
typedef struct {
    size_t image, y, x;
} corner;

INLINE corner corner_of(const feature_map *in, size_t tile)
{
    const size_t across = ceil_div(in->x.positions, OUT), down = ceil_div(in->y.positions, OUT);
    return (corner){tile / across / down, tile / across % down * OUT, tile % across * OUT};
}

/* Writes one row of each point's matrix; the matrices are `plane` bytes apart. */
static void read_tile(const winograd_args *a, corner at, uint8_t *rows, size_t plane)
{
    const feature_map *in = &a->input;
    const uint8_t *pixels[SIDE][SIDE];
    for (size_t i = 0; i < SIDE; i++) {
        const size_t y = at.y + i - in->y.before, row = (at.image * in->y.size + y) * in->x.size;
        EACH(j, SIDE) {
            const size_t x = at.x + j - in->x.before;
            pixels[i][j] = y < in->y.size && x < in->x.size ? in->data + (row + x) * in->stride : in->padding;
        }
    }
#define READ_TILE(type, lanes, load)                                                                      \
    for (size_t c = 0; c < a->channels; c += lanes, rows += sizeof(type)) {                               \
        type line[SIDE], half[POINTS];                                                                    \
        for (size_t i = 0; i < SIDE; i++) {                                                               \
            EACH(j, SIDE) line[j] = load;                                                                 \
            TRANSFORM_INPUT(type, line, 1, half + SIDE * i, 1);                                           \
        }                                                                                                 \
        for (size_t j = 0; j < SIDE; j++)                                                                 \
            TRANSFORM_INPUT(type, half + j, SIDE, (type *)(rows + j * plane), SIDE * (plane / sizeof(type))); \
    }
    if (a->offsets)
        READ_TILE(ns, SHORT_LANES, ns_load_codes(pixels[i][j] + c))
    else
        READ_TILE(nf, NATIVE_LANES, LOAD(nf, pixels[i][j] + c * sizeof(float)))
}

/* From a tile's 36 sums to its 4 rows of 4 outputs, which are `stride` pixels apart. */
static void write_tile(const vi *sums, const int32_t *offsets, vi *outputs, size_t stride)
{
#define WRITE_TILE(type, result)                                                                          \
    for (size_t i = 0; i < PARTS; i++) {                                                                  \
        type half[OUT * SIDE], line[OUT];                                                                 \
        EACH(x, SIDE) TRANSFORM_OUTPUT(type, (const type *)(sums + x) + i, SIDE * PARTS, half + x, SIDE); \
        EACH(row, OUT) {                                                                                  \
            TRANSFORM_OUTPUT(type, half + SIDE * row, 1, line, 1);                                        \
            EACH(x, OUT) outputs[row * stride + x].part[i] = result;                                      \
        }                                                                                                 \
    }
    const uint32_t ninth = 0x38E38E39;
    if (offsets) {
        const vi offset = vi_load(offsets);
        WRITE_TILE(nu, (nu)((ni)(line[x] * ninth) >> 6) + offset.part[i])
    } else {
        WRITE_TILE(nf, (nu)line[x])
    }
}

/* Finishes a block's tiles for one panel, a stretch of neighbours at a time. */
static void write_block(const winograd_args *a, span tiles, size_t column, const vi *sums)
{
    enum { STRETCH = 32 };
    const sweep *down = &a->input.y, *across = &a->input.x;
    vi outputs[OUT * STRETCH];
    while (tiles.first < tiles.end) {
        const corner at = corner_of(&a->input, tiles.first);
        const size_t width = size_min(size_min(STRETCH, (tiles.end - tiles.first) * OUT), across->positions - at.x);
        for (size_t x = 0; x < width; x += OUT, tiles.first++, sums += POINTS + 1)
            write_tile(sums, a->offsets ? a->offsets + column : NULL, outputs + x, STRETCH);
        for (size_t y = 0; y < OUT && at.y + y < down->positions; y++)
            run_stage(&a->finish, (block){(at.image * down->positions + at.y + y) * across->positions + at.x, width,
                                          column, size_min(LANES, a->outputs - column), outputs + y * STRETCH, NULL});
    }
}

void KERNEL(winograd)(const winograd_args *a, const worker *self)
{
    const size_t tiles = a->input.images * ceil_div(a->input.y.positions, OUT) * ceil_div(a->input.x.positions, OUT);
    const region mine = KERNEL(share_grid)(self, tiles, 2, 12, ceil_div(a->outputs, LANES));
    /* The odd strides spread the points over the sets of the cache. */
    const size_t steps = a->offsets ? a->channels / 2 : a->channels, point_bytes = steps * PANEL_STEP_BYTES;
    const size_t row_bytes = steps * STEP_BYTES, plane_bytes = round_up(a->block_tiles * row_bytes, 128) + 64;
    const size_t panel_sums = a->block_tiles * (POINTS + 1);
    multiplier *const multiply = a->offsets ? KERNEL(multiply_int16) : KERNEL(multiply_floats);
    uint8_t *const planes = self->scratch;
    vi *const sums = (vi *)(planes + POINTS * plane_bytes);
    for (size_t first = mine.rows.first; first < mine.rows.end && mine.panels.first < mine.panels.end;) {
        const size_t left = mine.rows.end - first;
        const size_t count = left <= a->block_tiles ? left
            : size_min(a->block_tiles, round_up(even_piece(left, a->block_tiles), INT16_ROWS));
        for (size_t t = 0; t < count; t++)
            read_tile(a, corner_of(&a->input, first + t), planes + t * row_bytes, plane_bytes);
        /* Only a tile's fourth row needs the last row of points, and the map's last tiles may have none. */
        const size_t low = a->input.y.positions % OUT ? tiles - ceil_div(a->input.x.positions, OUT) : tiles;
        const size_t tall = size_min(count, size_max(low, first) - first);
        for (size_t index = mine.panels.first, taken; index < mine.panels.end; index += taken) {
            taken = size_min(TILE_PANELS, mine.panels.end - index);
            panel p = {
                .weights = a->weights + index * POINTS * point_bytes, .steps = steps, .pace = prefetch_pace(count)};
            if (taken > 1)
                p.twin = POINTS * point_bytes, p.twin_sums = panel_sums * sizeof(vi);
            for (size_t point = 0; point < POINTS; point++, p.weights += point_bytes) {
                p.ahead = (uintptr_t)p.weights + point_bytes;
                multiply(sums + point, (POINTS + 1) * sizeof(vi), (matrix){planes + point * plane_bytes, row_bytes},
                         point < POINTS - SIDE ? count : tall, &p);
            }
            for (size_t k = 0; k < taken; k++)
                write_block(a, (span){first, first + count}, (index + k) * LANES, sums + k * panel_sums);
        }
        first += count;
    }
}
