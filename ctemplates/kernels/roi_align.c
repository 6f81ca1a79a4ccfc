#include "kernels/roi_align.h"
#include "kernels/indices.h"
#include "simd/vector.h"

/* One axis of a bin. Its points are evenly spaced, so those that lie on the map are consecutive. */
typedef struct {
    float start, step;
    size_t size, points;
    span near;
} side;

typedef struct {
    size_t cell;
    float weight;
} tap;

INLINE float place_of(const side *along, size_t point)
{
    return along->start + ((float)point + 0.5f) * along->step / (float)along->points;
}

INLINE int is_near(const side *along, size_t point)
{
    const float place = place_of(along, point);
    return place >= -1 && place <= (float)along->size && along->size > 0;
}

static side side_of(const roi_align_args *args, float start, float end, size_t bin, size_t bins, size_t size)
{
    if (args->half_pixel) {
        start -= 0.5f;
        end -= 0.5f;
    }
    const float step = (args->half_pixel || end - start > 1 ? end - start : 1) / (float)bins;
    side along = {start + (float)bin * step, step, size, args->points, {0, 0}};
    if (!along.points && step > 0) {
        along.points = step < (float)args->most_points ? (size_t)step : args->most_points;
        if ((float)along.points < step && along.points < args->most_points)
            along.points++;
    }
    while (along.near.first < along.points && !is_near(&along, along.near.first))
        along.near.first++;
    along.near.end = along.near.first;
    while (along.near.end < along.points && is_near(&along, along.near.end))
        along.near.end++;
    return along;
}

/* Point i has the taps 2i and 2i + 1: the cells before and after it. */
INLINE tap tap_of(const side *along, size_t index)
{
    const float last = (float)(along->size - 1), exact = place_of(along, index / 2);
    const float place = exact < 0 ? 0 : exact > last ? last : exact;
    const size_t cell = size_min((size_t)place, along->size - 1);
    const float beyond = place - (float)cell;
    return index % 2 ? (tap){size_min(cell + 1, along->size - 1), beyond} : (tap){cell, 1 - beyond};
}

static void add_cell(const roi_align_args *args, float *target, const float *cell, float weight)
{
    for (size_t c = 0; c < args->channels; c += LANES) {
        const size_t lanes = size_min(LANES, args->channels - c);
        const vf x = vf_load_some(cell + c, lanes), share = vf_splat(weight), pooled = vf_load_some(target + c, lanes);
        vf_store_some(target + c, args->is_max ? vf_Max(vf_Mul(x, share), pooled) : vf_Fma(x, share, pooled), lanes);
    }
}

static void pool_bin(const roi_align_args *args, float *target, const float *image, side down, side across)
{
    const uint64_t points = (uint64_t)down.points * across.points;
    const uint64_t near = (uint64_t)(down.near.end - down.near.first) * (across.near.end - across.near.first);
    const float initial = args->is_max && points > 0 && near == points ? -__builtin_inff() : 0;
    for (size_t c = 0; c < args->channels; c++)
        target[c] = initial;
    for (size_t i = 2 * down.near.first; i < 2 * down.near.end; i++) {
        const tap row = tap_of(&down, i);
        for (size_t j = 2 * across.near.first; j < 2 * across.near.end; j++) {
            const tap column = tap_of(&across, j);
            const float *cell = image + (row.cell * args->width + column.cell) * args->channels;
            add_cell(args, target, cell, row.weight * column.weight);
        }
    }
    if (!args->is_max && points > 1)
        for (size_t c = 0; c < args->channels; c += LANES) {
            const size_t lanes = size_min(LANES, args->channels - c);
            vf_store_some(target + c, vf_Div(vf_load_some(target + c, lanes), vf_splat((float)points)), lanes);
        }
}

void KERNEL(roi_align)(const roi_align_args *args, const worker *self)
{
    const span mine = share(self, args->count * args->rows, 1);
    for (size_t line = mine.first; line < mine.end; line++) {
        const float *box = args->boxes + line / args->rows * 4;
        const uint64_t index = from_start(args->images[line / args->rows], args->batch);
        if (index >= args->batch) {
            raise_fault(self);
            return;
        }
        const float *image = args->source + index * args->height * args->width * args->channels;
        const side down = side_of(args, box[1], box[3], line % args->rows, args->rows, args->height);
        for (size_t column = 0; column < args->columns; column++) {
            const side across = side_of(args, box[0], box[2], column, args->columns, args->width);
            pool_bin(args, args->target + (line * args->columns + column) * args->channels, image, down, across);
        }
    }
}
