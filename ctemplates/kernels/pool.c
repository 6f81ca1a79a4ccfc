#include "kernels/pool.h"

void KERNEL(pool)(const pool_args *args, const worker *self)
{
    const span mine = share(self, args->images * args->down.outputs, 1);
    for (size_t row = mine.first; row < mine.end; row++) {
        const pool_taps taps = taps_inside(args->down, row % args->down.outputs);
        const size_t first = row / args->down.outputs * args->down.inputs + taps.first;
        args->row(args, (const uint8_t *)args->source + first * args->across.inputs * args->source_step, taps.count,
                  (uint8_t *)args->target + row * args->across.outputs * args->target_step, self->scratch);
    }
}
