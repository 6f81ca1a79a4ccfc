#include "kernels/gather.h"
#include "kernels/copy.h"
#include "kernels/indices.h"

/* Fills one slab's results in a range of its `count`. False if an index is outside. */
INLINE int gather_slab(indexed_moves args, size_t slab, span range, size_t inner, size_t unit)
{
    const uint8_t *source = (const uint8_t *)args.source + slab * args.size * inner * unit;
    uint8_t *target = (uint8_t *)args.target + slab * args.count * inner * unit;
    const int64_t *indices = args.indices + slab * args.index_step;
    for (size_t i = range.first; i < range.end; i++)
        for (size_t j = 0; j < inner; j++) {
            const uint64_t index = from_start(indices[i * inner + j], args.size);
            if (index >= args.size)
                return 0;
            copy_run(target + (i * inner + j) * unit, source + (index * inner + j) * unit, unit);
        }
    return 1;
}

INLINE int gather_units(indexed_moves args, size_t slab, span range, size_t unit)
{
    return args.inner == 1 ? gather_slab(args, slab, range, 1, unit) : gather_slab(args, slab, range, args.inner, unit);
}

void KERNEL(gather)(const gather_args *given, const worker *self)
{
    const indexed_moves args = given->moves;
    const span mine = share(self, args.outer * args.count, 1);
    if (mine.first == mine.end)
        return;
    for (size_t slab = mine.first / args.count; slab * args.count < mine.end; slab++) {
        const span range = within_slab(mine, slab, args.count);
        const int inside = args.unit == 1   ? gather_units(args, slab, range, 1)
                           : args.unit == 4 ? gather_units(args, slab, range, 4)
                                            : gather_slab(args, slab, range, args.inner, args.unit);
        if (!inside)
            raise_fault(self);
    }
}

/* Updates may land on each other, so workers share only whole slabs. */
void KERNEL(scatter)(const scatter_args *given, const worker *self)
{
    const indexed_moves args = given->moves;
    const span mine = share(self, args.outer, 1);
    const uint8_t *update = (const uint8_t *)args.source + mine.first * args.index_step * args.unit;
    const int64_t *next = args.indices + mine.first * args.index_step;
    for (size_t slab = mine.first; slab < mine.end; slab++)
        for (size_t i = 0; i < args.count; i++)
            for (size_t j = 0; j < args.inner; j++, update += args.unit) {
                const uint64_t index = from_start(*next++, args.size);
                if (index >= args.size) {
                    raise_fault(self);
                    return;
                }
                uint8_t *target = (uint8_t *)args.target + ((slab * args.size + index) * args.inner + j) * args.unit;
                if (given->combine)
                    given->combine(target, update, args.unit);
                else if (args.unit == 4)
                    copy_bytes(target, update, 4);
                else
                    copy_run(target, update, args.unit);
            }
}

void KERNEL(gather_filters)(const gather_filters_args *given, const worker *self)
{
    const gather_filters_args args = *given;
    const span mine = share(self, args.count, 1);
    for (size_t i = mine.first; i < mine.end; i++) {
        const uint64_t filter = from_start(args.indices[i], args.filters);
        if (filter >= args.filters) {
            raise_fault(self);
            return;
        }
        const size_t width = args.panel_filters, column = (size_t)filter % width;
        const uint32_t *words = args.panels + ((size_t)filter - column) * args.steps + column;
        for (size_t s = 0; s < args.steps; s++)
            __builtin_memcpy(args.target + (i * args.steps + s) * sizeof *words, words + s * width, sizeof *words);
    }
}
