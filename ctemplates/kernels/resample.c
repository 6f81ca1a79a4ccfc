#include "kernels/resample.h"
#include "formulas.h"
#include "kernels/copy.h"
#include "kernels/indices.h"

INLINE void resample_vector(resample_args args, const float *source, float *target, size_t i, size_t lanes)
{
    vf total = vf_splat(0);
    for (size_t tap = i * args.taps; tap < (i + 1) * args.taps; tap++) {
        const float *row = source + from_start(args.indices[tap], args.size) * args.inner;
        total = vf_Fma(vf_load_some(row, lanes), vf_splat(args.weights[tap]), total);
    }
    vf_store_some(target + i * args.inner, vf_PlainNan(total), lanes);
}

static void resample_slab(const resample_args *given, const float *source, float *target, span range)
{
    const resample_args args = *given;
    if (args.inner == 1)
        for (size_t i = range.first; i < range.end; i++)
            resample_vector(args, source, target, i, 1);
    else if (args.inner < LANES)
        for (size_t i = range.first; i < range.end; i++)
            resample_vector(args, source, target, i, args.inner);
    else
        for (size_t i = range.first; i < range.end; i++)
            for (size_t next = 0; next < args.inner; next += LANES) {
                const size_t column = size_min(next, args.inner - LANES);
                resample_vector(args, source + column, target + column, i, LANES);
            }
}

static void transpose(float *target, const float *source, size_t rows, size_t columns)
{
    const walk_axis down = {rows, (ptrdiff_t)columns * 4, 4}, across = {columns, 4, (ptrdiff_t)rows * 4};
    transpose_plane((box){(const uint8_t *)source, (uint8_t *)target, {1, 0, 0}, down, across}, sizeof(float), 4, 4);
}

static void resample_groups(const resample_args *args, const worker *self)
{
    const size_t before = args->size * args->inner, after = args->count * args->inner;
    float *source = (float *)self->scratch, *target = source + before * args->group;
    const span mine = share(self, args->outer, args->group);
    for (size_t slab = mine.first; slab < mine.end; slab += args->group) {
        const size_t slabs = size_min(args->group, mine.end - slab);
        resample_args wide = *args;
        wide.inner *= slabs;
        transpose(source, args->source + slab * before, slabs, before);
        resample_slab(&wide, source, target, (span){0, args->count});
        transpose(args->target + slab * after, target, after, slabs);
    }
}

void KERNEL(resample)(const resample_args *args, const worker *self)
{
    for (size_t tap = 0; tap < args->count * args->taps; tap++)
        if (from_start(args->indices[tap], args->size) >= args->size) {
            raise_fault(self);
            return;
        }
    if (args->group > 1) {
        resample_groups(args, self);
        return;
    }
    const span mine = share(self, args->outer * args->count, 1);
    for (size_t slab = 0; slab * args->count < mine.end; slab++)
        resample_slab(args, args->source + slab * args->size * args->inner,
                      args->target + slab * args->count * args->inner, within_slab(mine, slab, args->count));
}
