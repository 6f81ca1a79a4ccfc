#include "kernels/depthwise.h"
#include "simd/vector.h"

/* One image's band of rows, for one panel of channels. */
typedef struct {
    size_t image, column, columns;
    span outputs, inputs;
    matrix patches; /* the feeder's, from the first input row on */
    float *ring, *sums;
    size_t slots;
} task;

INLINE float *slot(const depthwise_args *a, const task *t, size_t index)
{
    return t->ring + index * a->row_pixels * LANES;
}
INLINE size_t next_slot(const task *t, size_t index) { return index + 1 == t->slots ? 0 : index + 1; }

static void read_rows(const depthwise_args *a, const task *t, size_t row, size_t count, size_t index)
{
    const feature_map *in = &a->input;
    const size_t width = in->x.size, stride = in->stride, columns = t->columns;
    const uint8_t *from =
        in->data + (t->image * in->y.size + row) * width * stride + t->column * (in->padding ? 1 : sizeof(float));
    const vf zero = in->padding ? vf_load_some_codes(in->padding + t->column, columns) : vf_splat(0);
    for (; count; count--, index = next_slot(t, index)) {
        float *to = slot(a, t, index) + in->x.before * LANES, *const end = to + width * LANES;
#define READ(pixel) for (; to != end; to += LANES, from += stride) vf_store(to, pixel)
        if (in->padding && columns == LANES)
            READ(vf_Sub(vf_load_codes(from), zero));
        else if (in->padding)
            READ(vf_Sub(vf_load_some_codes(from, columns), zero));
        else if (columns == LANES)
            READ(vf_load((const float *)from));
        else
            READ(vf_load_some((const float *)from, columns));
    }
}

static void compute_rows(const depthwise_args *a, const task *t, panel *p, size_t row, size_t count, size_t index)
{
    const size_t width = a->input.x.size, pixels = count * width;
    const size_t position = (t->image * a->input.y.size + row) * width;
    const uint8_t *patches = t->patches.data + (row - t->inputs.first) * width * t->patches.stride;
    if (count == 1) { /* a wide row is finished in place, since the ring nearly fills the cache */
        float *const ring_row = slot(a, t, index) + a->input.x.before * LANES;
        a->feeder->multiply(ring_row, sizeof(vi), (matrix){patches, t->patches.stride}, width, p);
        run_stage(&a->feeder->finish, (block){position, width, t->column, t->columns, ring_row, ring_row});
        return;
    }
    vi sums[CHUNK_ROWS];
    for (size_t first = 0, x = 0; first < pixels; first += CHUNK_ROWS) {
        const size_t chunk = size_min(CHUNK_ROWS, pixels - first);
        a->feeder->multiply(sums, sizeof(vi), (matrix){patches + first * t->patches.stride, t->patches.stride}, chunk,
                            p);
        for (size_t done = 0; done < chunk;) {
            const size_t taken = size_min(chunk - done, width - x);
            run_stage(&a->feeder->finish, (block){position + first + done, taken, t->column, t->columns, sums + done,
                                                  slot(a, t, index) + (a->input.x.before + x) * LANES});
            done += taken, x += taken;
            if (x == width)
                x = 0, index = next_slot(t, index);
        }
    }
}

static void convolve(const depthwise_args *a, const task *t, const float **rows)
{
    const sweep *down = &a->input.y;
    const size_t width = a->input.x.positions, reach = (down->kernel - 1) * down->dilation;
    const float *weights = a->weights + t->column * down->kernel * a->input.x.kernel;
    panel p = {0};
    if (a->feeder)
        p = panel_of(a->feeder, t->column / LANES, size_max(1, (t->inputs.end - t->inputs.first) * a->input.x.size),
                     t->columns);
    size_t made = t->inputs.first, free_slot = 0, waiting = 0;
    for (size_t y = t->outputs.first; y < t->outputs.end; y++) {
        while (made < t->inputs.end && made + down->before <= y * down->stride + reach) {
            const size_t count = size_min(a->strip, t->inputs.end - made);
            if (a->feeder)
                compute_rows(a, t, &p, made, count, free_slot);
            else
                read_rows(a, t, made, count, free_slot);
            made += count, free_slot += count;
            free_slot -= free_slot >= t->slots ? t->slots : 0;
        }
        size_t count = 0, end = 0; /* of the kernel's rows that meet the picture; the others would add only zeros */
        for (size_t ky = 0; ky < down->kernel; ky++) {
            const size_t row = y * down->stride + ky * down->dilation - down->before, age = made - row;
            if (row < down->size)
                rows[count++] = slot(a, t, free_slot - age + (age > free_slot ? t->slots : 0)), end = ky + 1;
        }
        a->row(t->sums + waiting * LANES, rows, count, weights + (end - count) * a->input.x.kernel * LANES, width,
               t->columns);
        waiting += width;
        if (waiting + width > a->batch_pixels || y + 1 == t->outputs.end) {
            const size_t done = (t->image * down->positions + y + 1) * width;
            run_stage(&a->finish, (block){done - waiting, waiting, t->column, t->columns, t->sums, NULL});
            waiting = 0;
        }
    }
}

void KERNEL(depthwise)(const depthwise_args *a, const worker *self)
{
    const sweep *down = &a->input.y;
    const size_t reach = (down->kernel - 1) * down->dilation, width = a->input.x.size;
    const region mine = KERNEL(share_grid)(self, a->input.images * down->positions, 1, reach / down->stride,
                                           a->input.x.positions ? ceil_div(a->channels, LANES) : 0);
    task t = {.ring = (float *)self->scratch, .slots = reach + a->strip};
    t.sums = slot(a, &t, t.slots);
    const float **rows = (const float **)(t.sums + a->sum_pixels * LANES);
    uint8_t *const patches = (uint8_t *)rows + round_up(down->kernel * sizeof *rows, 64);
    fill_bytes(t.ring, 0, t.slots * a->row_pixels * sizeof(vf));
    for (size_t first = mine.rows.first; first < mine.rows.end && mine.panels.first < mine.panels.end;) {
        const size_t y = first % down->positions, left = size_min(mine.rows.end - first, down->positions - y);
        const size_t count = even_piece(left, a->band);
        const size_t top = y * down->stride, bottom = (y + count - 1) * down->stride + reach + 1;
        t.image = first / down->positions;
        t.outputs = (span){y, y + count};
        t.inputs = (span){size_min(down->size, size_max(top, down->before) - down->before),
                          size_min(down->size, size_max(bottom, down->before) - down->before)};
        if (a->feeder)
            t.patches = KERNEL(gather_patches)(a->feeder, 0, (t.image * down->size + t.inputs.first) * width,
                                               (t.inputs.end - t.inputs.first) * width, patches);
        for (size_t index = mine.panels.first; index < mine.panels.end; index++) {
            t.column = index * LANES;
            t.columns = size_min(LANES, a->channels - t.column);
            convolve(a, &t, rows);
        }
        first += count;
    }
}
