#include "kernels/taps.h"
#include "kernels/panels.h"

/* The outputs of a block for which one tap meets the picture, and the pixels that it meets there. */
typedef struct {
    span ys, xs;
    operand_rows pixels;
} rectangle;

INLINE size_t length(span s) { return s.end - s.first; }

/* The same axis, as a kernel of one cell sees it from the first of these positions. */
INLINE sweep one_cell(const sweep *s, span positions)
{
    return (sweep){.size = s->size, .positions = length(positions), .kernel = 1, .stride = s->stride, .dilation = 1};
}

static void gather_taps(const taps_args *a, size_t image, span lines, rectangle *met, uint8_t *scratch)
{
    const feature_map *in = &a->layer.patches.input;
    product tap = a->layer;
    for (size_t ky = 0; ky < in->y.kernel; ky++)
        for (size_t kx = 0; kx < in->x.kernel; kx++, met++) {
            met->ys = positions_inside(&in->y, ky, ky, lines);
            met->xs = positions_inside(&in->x, kx, kx, (span){0, in->x.positions});
            const size_t count = length(met->ys) * length(met->xs);
            if (!count)
                continue;
            const size_t top = image * in->y.size + met->ys.first * in->y.stride + ky * in->y.dilation - in->y.before;
            const size_t left = met->xs.first * in->x.stride + kx * in->x.dilation - in->x.before;
            tap.patches.input.data = in->data + (top * in->x.size + left) * in->stride;
            tap.patches.input.y = one_cell(&in->y, met->ys), tap.patches.input.x = one_cell(&in->x, met->xs);
            met->pixels = KERNEL(ready_rows)(&tap, 0, 0, count, scratch);
            tap.patches.copy_at += count * tap.patches.copy_stride;
            tap.patches.widened_at += 2 * count * tap.patches.copy_stride;
            tap.row_terms_at += count * sizeof(int32_t);
        }
}

static void add_rectangle(vi *totals, const vi *sums, const rectangle *met, size_t first_line, size_t width)
{
    for (size_t y = met->ys.first; y < met->ys.end; y++)
        for (size_t x = met->xs.first; x < met->xs.end; x++, sums++) {
            vi *const total = totals + (y - first_line) * width + x;
            FOR_PARTS(total->part[i] += sums->part[i])
        }
}

/* The panels of one tile, over a block. */
static void compute_panels(const taps_args *a, const rectangle *met, size_t image, span lines, span panels,
                           uint8_t *scratch)
{
    const feature_map *in = &a->layer.patches.input;
    const size_t taps = in->y.kernel * in->x.kernel, width = in->x.positions, positions = length(lines) * width;
    const size_t panel_bytes = taps * a->layer.steps * PANEL_STEP_BYTES;
    vi *const totals = (vi *)(void *)(scratch + a->totals_at), *const sums = (vi *)(void *)(scratch + a->sums_at);
    fill_bytes(totals, 0, length(panels) * positions * sizeof(vi));
    panel p = {.ahead = (uintptr_t)a->layer.weights + panels.end * panel_bytes, .sum_spacing = positions * sizeof(vi)};
    for (size_t tap = 0; tap < taps; tap++, met++) {
        const size_t count = length(met->ys) * length(met->xs);
        if (!count)
            continue;
        vi offsets[MOST_TILE_PANELS];
        select_panels(&p, &a->layer, met->pixels, panels.first * taps + tap, 1, LANES);
        for (size_t k = 0; p.offsets && k < length(panels); k++)
            offsets[k] = vi_load(p.offsets + k * taps * LANES);
        p.offsets = p.offsets ? (const int32_t *)offsets : NULL;
        p.count = length(panels), p.spacing = panel_bytes, p.ahead_rows = count;
        multiply_rows(&a->layer, sums, met->pixels, 0, count, &p);
        for (size_t k = 0; k < length(panels); k++)
            add_rectangle(totals + k * positions, sums + k * positions, met, lines.first, width);
    }
    for (size_t k = 0, column = panels.first * LANES; k < length(panels); k++, column += LANES)
        run_stage(&a->layer.finish, (block){(image * in->y.positions + lines.first) * width, positions, column,
                                            size_min(LANES, a->outputs - column), totals + k * positions, NULL});
}

void KERNEL(taps)(const taps_args *a, const worker *self)
{
    const feature_map *in = &a->layer.patches.input;
    const size_t height = in->y.positions;
    const region mine = share_grid(self, in->images * height, 1, 1, ceil_div(a->outputs, LANES));
    rectangle met[MOST_SEPARATE_TAPS];
    for (size_t first = mine.rows.first, count; first < mine.rows.end && length(mine.panels); first += count) {
        const size_t image = first / height, y = first % height;
        count = even_piece(size_min(mine.rows.end - first, height - y), a->block_lines);
        gather_taps(a, image, (span){y, y + count}, met, self->scratch);
        for (size_t index = mine.panels.first, taken; index < mine.panels.end; index += taken) {
            taken = next_panels(mine.panels.end - index);
            compute_panels(a, met, image, (span){y, y + count}, (span){index, index + taken}, self->scratch);
        }
    }
}
