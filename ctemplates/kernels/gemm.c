#include "kernels/gemm.h"
#include "kernels/panels.h"

operand_rows KERNEL(ready_rows)(const product *a, size_t group, size_t first, size_t count, uint8_t *scratch)
{
    const matrix patches = KERNEL(gather_patches)(&a->patches, group, first, count, scratch);
    if (!is_paired(a->paired))
        return (operand_rows){patches, NULL};
    const row_pairing how = {.rows = count, .steps = a->steps, .shift = a->paired->shift,
                             .copy = scratch + a->patches.copy_at, .copy_stride = a->patches.copy_stride,
                             .terms = (int32_t *)(void *)(scratch + a->row_terms_at)};
    return (operand_rows){a->paired->pair_rows(patches, &how), how.terms};
}

/* The patches of some output positions. */
typedef struct {
    operand_rows x, shortcut_x;
    span positions;
} patch_block;

/* Whole tiles in the first and the last row of the map skip the row of the kernel that meets only padding: on a small
 * map that is much of the work. `p` must be selected again afterwards. */
static void multiply_chunk(const gemm_args *a, vi *sums, const patch_block *b, size_t first, size_t rows, panel *p)
{
    const feature_map *in = &a->layer.patches.input;
    const size_t width = in->x.positions, last_row = (in->images * in->y.positions - 1) * width;
    const size_t lowest = (in->y.positions - 1) * in->y.stride + (in->y.kernel - 1) * in->y.dilation;
    const size_t start = first - b->positions.first;
    size_t top = 0, bottom = 0;
    if (a->blank_steps && in->y.before && first < width)
        top = whole_tiles(size_min(rows, width - first));
    if (a->blank_steps && lowest >= in->y.before + in->y.size && first + rows > last_row)
        bottom = whole_tiles(size_min(rows - top, first + rows - last_row));
    multiply_rows(&a->layer, sums + top, b->x, start + top, rows - top - bottom, p);
    if (top + bottom == 0)
        return;
    operand_rows x = b->x;
    p->steps -= a->blank_steps;
    multiply_rows(&a->layer, sums + rows - bottom, x, start + rows - bottom, bottom, p);
    p->weights += a->blank_steps * PANEL_STEP_BYTES, x.rows.data += a->blank_steps * STEP_BYTES;
    multiply_rows(&a->layer, sums, x, start, top, p);
}

/* Before a band's first chunk: the weights of the next band are to be prefetched over the whole block. */
INLINE panel start_band(const gemm_args *a, const product *layer, const patch_block *b, span panels)
{
    return (panel){.ahead = (uintptr_t)layer->weights + panels.end * layer->steps * PANEL_STEP_BYTES,
                   .ahead_rows = b->positions.end - b->positions.first,
                   .sum_spacing = a->chunk_rows * sizeof(vi)};
}

/* A band's panels are finished one after another for a few rows, so each line of the result is fetched only once.
 * `columns` go from the band's first to the end of its group. */
static void compute_band(const gemm_args *a, const patch_block *b, span panels, span columns, uint8_t *scratch)
{
    const size_t count = panels.end - panels.first;
    vi *const sums = (vi *)(void *)(scratch + a->sums_at), *const kept = (vi *)(void *)(scratch + a->shortcut_sums_at);
    panel p = start_band(a, &a->layer, b, panels), of_shortcut = a->shortcut ? start_band(a, a->shortcut, b, panels) : p;
    prefetch_columns(&a->layer.finish, columns.first, size_min(count * LANES, columns.end - columns.first));
    for (size_t row = b->positions.first, rows; row < b->positions.end; row += rows) {
        rows = next_rows(b->positions.end - row, a->chunk_rows);
        for (size_t k = 0, taken; k < count; k += taken) {
            taken = next_panels(count - k);
            const size_t width = size_min(LANES, columns.end - columns.first - k * LANES);
            select_panels(&p, &a->layer, b->x, panels.first + k, taken, width);
            prefetch_offsets(p.offsets, taken);
            multiply_chunk(a, sums + k * a->chunk_rows, b, row, rows, &p);
            if (a->shortcut) {
                select_panels(&of_shortcut, a->shortcut, b->shortcut_x, panels.first + k, taken, width);
                multiply_rows(a->shortcut, kept + k * a->chunk_rows, b->shortcut_x, row - b->positions.first, rows,
                              &of_shortcut);
            }
        }
        for (size_t k = 0, column = columns.first; k < count; k++, column += LANES) {
            const size_t width = size_min(LANES, columns.end - column);
            float *const beside = (float *)(kept + k * a->chunk_rows);
            if (a->shortcut)
                run_stage(&a->shortcut->finish, (block){row, rows, column, width, beside, beside});
            run_stage(&a->layer.finish, (block){row, rows, column, width, sums + k * a->chunk_rows, beside});
        }
    }
}

void KERNEL(gemm)(const gemm_args *a, const worker *self)
{
    const feature_map *in = &a->layer.patches.input;
    const size_t positions = in->images * in->y.positions * in->x.positions;
    const size_t group_panels = ceil_div(a->group_outputs, LANES);
    const region mine = share_grid(self, positions, 2, 2, a->layer.patches.groups * group_panels);
    for (size_t first = mine.rows.first, count; first < mine.rows.end; first += count) {
        count = next_rows(mine.rows.end - first, a->block_rows);
        for (size_t index = mine.panels.first; index < mine.panels.end;) {
            const size_t group = index / group_panels, end = size_min(mine.panels.end, (group + 1) * group_panels);
            patch_block b = {.x = KERNEL(ready_rows)(&a->layer, group, first, count, self->scratch),
                             .positions = {first, first + count}};
            if (a->shortcut)
                b.shortcut_x = KERNEL(ready_rows)(a->shortcut, group, first, count, self->scratch);
            while (index < end) {
                const span band = {index, size_min(end, index + a->band_panels)};
                const span columns = {group * a->group_outputs + (index - group * group_panels) * LANES,
                                      (group + 1) * a->group_outputs};
                compute_band(a, &b, band, columns, self->scratch);
                index = band.end;
            }
        }
    }
}
