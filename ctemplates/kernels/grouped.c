#include "kernels/grouped.h"
#include "simd/vector.h"

enum { SLAB = NATIVE_BYTES, SLAB_PANELS = SLAB / LANES, TILE = 6, CHUNK = 8 * TILE };
#define EACH(index, count) UNROLLED for (size_t index = 0; index < (count); index++)

void KERNEL(grouped_weights)(const grouped_weights_args *a, const worker *self)
{
    const size_t steps = a->depth / STEP_BYTES, tap_steps = steps / a->taps;
    const span slabs = share(self, ceil_div(a->panels, SLAB_PANELS), 1);
    for (size_t filter = slabs.first * SLAB; filter < slabs.end * SLAB; filter++)
        for (size_t k = 0; k < a->taps * a->group_steps; k++) {
            const size_t group_start = filter / STEP_BYTES % tap_steps / a->group_steps * a->group_steps;
            const size_t step = k / a->group_steps * tap_steps + group_start + k % a->group_steps;
            const size_t from = (filter / LANES * steps + step) * LANES + filter % LANES;
            const size_t to = ((filter / SLAB * a->taps * a->group_steps + k) * 4 + filter % 4) * LANES + filter % SLAB / 4;
            ((uint32_t *)a->target)[to] = filter < a->panels * LANES ? ((const uint32_t *)a->source)[from] : 0;
        }
}

/* The pixels that so many positions along an axis read. */
INLINE size_t extent(const sweep *s, size_t positions)
{
    return (positions - 1) * s->stride + (s->kernel - 1) * s->dilation + 1;
}

static void copy_padded(const feature_map *in, size_t image, span lines, span channels, nb *to)
{
    const size_t count = channels.end - channels.first, width = extent(&in->x, in->x.positions);
    const nb padding = nb_load_some(in->padding + channels.first, count);
    for (size_t row = 0; row < extent(&in->y, lines.end - lines.first); row++) {
        const size_t y = lines.first * in->y.stride + row - in->y.before; /* these wrap outside the picture */
        const size_t size = y < in->y.size ? in->x.size : 0, start = (image * in->y.size + y) * in->x.size;
        for (size_t column = 0, x = -in->x.before; column < width; column++, x++)
            *to++ = x < size ? nb_load_some(in->data + (start + x) * in->stride + channels.first, count) : padding;
    }
}

/* `corners` has each output's first pixel. The sums go to their panels, which are CHUNK apart. */
static void multiply_tile(const grouped_args *a, const nu *const *corners, const nu *w, const vi *offsets, vi *sums)
{
    const sweep down = a->input.y, across = a->input.x;
    const size_t width = extent(&across, across.positions), steps = a->group_steps;
    const nu group_starts = (nu){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} & (uint32_t)-steps;
    nu total[TILE][4] = {{{0}}};
    for (size_t ky = 0; ky < down.kernel; ky++)
        for (size_t kx = 0; kx < across.kernel; kx++) {
            const size_t tap = ky * down.dilation * width + kx * across.dilation;
            nu lanes = group_starts;
            for (const nu *const end = w + 4 * steps; w != end; w += 4, lanes += 1) {
                nu weights[4];
                EACH(k, 4) weights[k] = w[k];
                EACH(r, TILE) {
                    const nu codes = nu_pick(corners[r][tap], lanes);
                    EACH(k, 4) total[r][k] = run_add(total[r][k], codes, weights[k]);
                }
            }
        }
    EACH(r, TILE) {
        nu_interleave_four(total[r]);
        EACH(k, SLAB_PANELS) sums[k * CHUNK + r].part[0] = total[r][k] + offsets[k].part[0];
    }
}

static void compute_slab(const grouped_args *a, size_t image, span lines, size_t slab, nb *pixels)
{
    const feature_map *in = &a->input;
    const span channels = {slab * SLAB, size_min(a->channels, (slab + 1) * SLAB)};
    const size_t width = in->x.positions, positions = (lines.end - lines.first) * width;
    const size_t line_pixels = in->y.stride * extent(&in->x, width);
    const nu *const weights = (const nu *)a->weights + slab * in->y.kernel * in->x.kernel * a->group_steps * 4;
    vi offsets[SLAB_PANELS] = {{{{0}}}}, sums[SLAB_PANELS * CHUNK];
    copy_bytes(offsets, a->offsets + channels.first, (channels.end - channels.first) * sizeof(int32_t));
    copy_padded(in, image, lines, channels, pixels);
    const nu *line = (const nu *)pixels;
    for (size_t first = 0, x = 0; first < positions; first += CHUNK) {
        const size_t count = size_min(CHUNK, positions - first);
        const nu *corners[CHUNK];
        for (size_t k = 0; k < count; k++) {
            corners[k] = line + x * in->x.stride;
            if (++x == width && first + k + 1 < positions)
                x = 0, line += line_pixels;
        }
        for (size_t k = count; k % TILE; k++) /* the last tile repeats an output */
            corners[k] = corners[0];
        for (size_t k = 0; k < count; k += TILE)
            multiply_tile(a, corners + k, weights, offsets, sums + k);
        for (size_t column = channels.first; column < channels.end; column += LANES)
            run_stage(&a->finish, (block){(image * in->y.positions + lines.first) * width + first, count, column, LANES,
                                          sums + column % SLAB / LANES * CHUNK, NULL});
    }
}

void KERNEL(grouped)(const grouped_args *a, const worker *self)
{
    const size_t height = a->input.y.positions, slabs = a->input.x.positions ? ceil_div(a->channels, SLAB) : 0;
    const region mine = share_grid(self, a->input.images * height, 1, 1, slabs);
    for (size_t first = mine.rows.first, count; first < mine.rows.end; first += count) {
        const size_t y = first % height;
        count = even_piece(size_min(mine.rows.end - first, height - y), a->band);
        for (size_t slab = mine.panels.first; slab < mine.panels.end; slab++)
            compute_slab(a, first / height, (span){y, y + count}, slab, (nb *)(void *)(self->scratch + a->pixels_at));
    }
}
