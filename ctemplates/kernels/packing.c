#include "kernels/packing.h"
#include "kernels/copy.h"
#include "kernels/panels.h"

void KERNEL(weights_as_floats)(const repacking *a, const worker *self)
{
    const span panels = share(self, a->panels, 1);
    for (size_t p = panels.first; p < panels.end; p++)
        for (size_t k = 0; k < a->depth; k++)
            vf_store((float *)a->target + (p * a->depth + k) * LANES,
                     vf_from_ints(weights_at(a->source, a->depth, p, k)));
}

void KERNEL(weights_as_int16)(const repacking *a, const worker *self)
{
    const span panels = share(self, a->panels, 1);
    const size_t depth = round_up(a->depth, 4);
    for (size_t p = panels.first; p < panels.end; p++)
        for (size_t k = 0; k < depth; k += 2)
            vi_store((int16_t *)a->target + (p * depth + k) * LANES,
                     as_int16(weights_at(a->source, depth, p, k), weights_at(a->source, depth, p, k + 1)));
}

void KERNEL(flipped_offsets)(const repacking *a, const worker *self)
{
    const span panels = share(self, a->panels, 1);
    for (size_t p = panels.first; p < panels.end; p++) {
        vi total = a->offsets ? vi_load(a->offsets + p * LANES) : (vi){{{0}}};
        for (size_t k = 0; k < a->depth; k++) {
            const vi weights = weights_at(a->source, a->depth, p, k);
            FOR_PARTS(total.part[i] += weights.part[i] * 128)
        }
        vi_store((int32_t *)a->target + p * LANES, total);
    }
}

void KERNEL(zero_offsets)(const zero_offsets_args *a, const worker *self)
{
    const span panels = share(self, a->panels, 1);
    for (size_t p = panels.first; p < panels.end; p++) {
        vi total = {{{0}}};
        for (size_t k = 0; k < a->depth; k++) {
            const int32_t zero = a->is_int16 ? ((const int16_t *)a->zeros)[k] : ((const uint8_t *)a->zeros)[k];
            const vi weights = a->is_int16 ? int16_weights_at(a->source, a->depth, p, k)
                                           : weights_at(a->source, a->depth, p, k);
            FOR_PARTS(total.part[i] -= weights.part[i] * (uint32_t)zero)
        }
        vi_store(a->target + p * LANES, total);
    }
}

void KERNEL(pack_columns)(float *panel, const float *source, size_t stride, size_t columns, size_t depth)
{
    size_t k = 0;
    for (; columns == LANES && k + 4 <= depth; k += 4)
        UNROLLED for (size_t column = 0; column < LANES; column += 4)
            transpose_block((uint8_t *)(panel + k * LANES + column), sizeof(vf),
                            (const uint8_t *)(source + column * stride + k), (ptrdiff_t)(stride * sizeof(float)),
                            sizeof(float), 4, 4);
    for (; k < depth; k++) {
        vf_store(panel + k * LANES, vf_splat(0));
        for (size_t column = 0; column < columns; column++)
            panel[k * LANES + column] = source[column * stride + k];
    }
}

void KERNEL(pack_steps)(float *panel, const float *source, size_t stride, size_t columns, size_t depth)
{
    for (size_t k = 0; k < depth; k++)
        vf_store(panel + k * LANES, vf_load_some(source + k * stride, columns));
}

void KERNEL(pack_filters)(const pack_filters_args *a, const worker *self)
{
    const size_t group_panels = ceil_div(a->group_outputs, LANES);
    const span panels = share(self, a->groups * group_panels, 1);
    for (size_t p = panels.first; p < panels.end; p++) {
        const size_t column = p % group_panels * LANES, filter = p / group_panels * a->group_outputs + column;
        KERNEL(pack_columns)(a->target + p * a->depth * LANES, a->source + filter * a->depth, a->depth,
                             size_min(LANES, a->group_outputs - column), a->depth);
    }
}
