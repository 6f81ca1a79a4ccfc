#include "kernels/depthwise.h"
#include "kernels/panels.h"

/* One image's band of rows. */
typedef struct {
    size_t image;
    span outputs, inputs;
    operand_rows patches; /* the feeder's, from the first input row on */
    vf *rings;
    size_t ring_pixels;
    float *sums;
    size_t *places;
} band;

INLINE size_t columns_of(const depthwise_args *a, size_t index) { return size_min(LANES, a->channels - index * LANES); }

static void read_pixels(const depthwise_args *a, size_t position, size_t count, size_t index, vf *to)
{
    const feature_map *in = &a->input;
    const size_t stride = in->stride, column = index * LANES, columns = columns_of(a, index);
    const uint8_t *from = in->data + position * stride + column * (in->padding ? 1 : sizeof(float));
    const vf zero = in->padding ? vf_load_some_codes(in->padding + column, columns) : vf_splat(0);
#define READ(pixel) for (; count; count--, from += stride) *to++ = pixel
    if (in->padding && columns == LANES)
        READ(vf_Sub(vf_load_codes(from), zero));
    else if (in->padding)
        READ(vf_Sub(vf_load_some_codes(from, columns), zero));
    else if (columns == LANES)
        READ(vf_load((const float *)from));
    else
        READ(vf_load_some((const float *)from, columns));
}

/* Puts a strip of input rows in each panel's ring. The feeder's sums are finished where they lie. */
static void fill_rings(const depthwise_args *a, const band *b, span panels, span rows, panel *p)
{
    const size_t width = a->input.x.size, pixels = (rows.end - rows.first) * width;
    const size_t position = (b->image * a->input.y.size + rows.first) * width;
    vf *to = b->rings + b->places[rows.first - b->inputs.first] / LANES;
    if (a->feeder)
        multiply_rows(a->feeder, to, b->patches, (rows.first - b->inputs.first) * width, pixels, p);
    for (size_t index = panels.first; index < panels.end; index++, to += b->ring_pixels) {
        if (a->feeder)
            run_stage(&a->feeder->finish,
                      (block){position, pixels, index * LANES, columns_of(a, index), to, (float *)to});
        else
            read_pixels(a, position, pixels, index, to);
    }
}

static void convolve_rings(const depthwise_args *a, const band *b, span panels, span rows)
{
    const size_t width = a->input.x.positions, taps = a->input.y.kernel * a->input.x.kernel;
    for (size_t y = rows.first; y < rows.end; y += a->batch) {
        const size_t end = size_min(rows.end, y + a->batch), position = (b->image * a->input.y.positions + y) * width;
        for (size_t index = panels.first; index < panels.end; index++) {
            const depthwise_task task = {.input = &a->input, .outputs = {y, end}, .places = b->places,
                                         .first_row = b->inputs.first,
                                         .ring = (const float *)(b->rings + (index - panels.first) * b->ring_pixels),
                                         .weights = a->weights + index * taps * LANES,
                                         .columns = columns_of(a, index), .sums = b->sums};
            a->convolve(&task);
            run_stage(&a->finish, (block){position, (end - y) * width, index * LANES, task.columns, b->sums, NULL});
        }
    }
}

/* Strips of input rows take turns with the output rows that they complete. */
static void compute_panels(const depthwise_args *a, const band *b, span panels)
{
    const sweep *down = &a->input.y;
    const size_t reach = (down->kernel - 1) * down->dilation;
    panel p = {.sum_spacing = b->ring_pixels * sizeof(vf)};
    const size_t column = panels.first * LANES, columns = size_min(a->channels, panels.end * LANES) - column;
    prefetch_columns(&a->finish, column, columns);
    if (a->feeder) {
        prefetch_columns(&a->feeder->finish, column, columns);
        select_panels(&p, a->feeder, b->patches, panels.first, panels.end - panels.first, columns_of(a, panels.first));
        prefetch_offsets(p.offsets, a->rings);
        p.ahead = (uintptr_t)a->feeder->weights + panels.end * p.steps * PANEL_STEP_BYTES;
        p.ahead_rows = (b->inputs.end - b->inputs.first) * a->input.x.size;
    }
    for (size_t made = b->inputs.first, y = b->outputs.first; y < b->outputs.end;) {
        const span strip = {made, size_min(b->inputs.end, made + a->strip)};
        if (strip.first < strip.end)
            fill_rings(a, b, panels, strip, &p);
        made = strip.end;
        size_t ready = made == b->inputs.end ? b->outputs.end : y;
        while (ready < b->outputs.end && ready * down->stride + reach < made + down->before)
            ready++;
        convolve_rings(a, b, panels, (span){y, ready});
        y = ready;
    }
}

/* The first row of the picture at or below a row of the padded one. */
INLINE size_t unpadded(const sweep *down, size_t row)
{
    return size_min(down->size, size_max(row, down->before) - down->before);
}

void KERNEL(depthwise)(const depthwise_args *a, const worker *self)
{
    const sweep *down = &a->input.y;
    const size_t reach = (down->kernel - 1) * down->dilation, width = a->input.x.size;
    const region mine = share_grid(self, a->input.images * down->positions, 1, reach / down->stride,
                                   a->input.x.positions ? ceil_div(a->channels, LANES) : 0);
    band b = {.rings = (vf *)(void *)(self->scratch + a->rings_at), .ring_pixels = a->slots * width,
              .sums = (float *)(void *)(self->scratch + a->sums_at),
              .places = (size_t *)(void *)(self->scratch + a->places_at)};
    for (size_t first = mine.rows.first, count; first < mine.rows.end && mine.panels.first < mine.panels.end;
         first += count) {
        const size_t y = first % down->positions;
        count = even_piece(size_min(mine.rows.end - first, down->positions - y), a->band);
        b.image = first / down->positions;
        b.outputs = (span){y, y + count};
        b.inputs = (span){unpadded(down, y * down->stride), unpadded(down, (y + count - 1) * down->stride + reach + 1)};
        const size_t height = b.inputs.end - b.inputs.first;
        for (size_t row = 0, slot = 0; row < height; row++, slot = slot + 1 == a->slots ? 0 : slot + 1)
            b.places[row] = slot * width * LANES;
        if (a->feeder)
            b.patches = KERNEL(ready_rows)(a->feeder, 0, (b.image * down->size + b.inputs.first) * width,
                                           height * width, self->scratch);
        for (size_t index = mine.panels.first, taken; index < mine.panels.end; index += taken) {
            taken = next_panels(size_min(a->rings, mine.panels.end - index));
            compute_panels(a, &b, (span){index, index + taken});
        }
    }
}
