#include "kernels/walk.h"

static void descend(const walk_job *job, size_t shared_count, size_t depth, const uint8_t *source, uint8_t *target)
{
    walk_axis axes[3];
    for (size_t i = 0; i < 3; i++) {
        axes[i] = job->axes[depth + i];
        if (depth + i == job->shared)
            axes[i].count = shared_count;
    }
    if (depth + 3 == job->rank)
        job->run(&(box){source, target, axes[0], axes[1], axes[2]});
    else
        for (ptrdiff_t i = 0; i < (ptrdiff_t)axes[0].count; i++)
            descend(job, shared_count, depth + 1, source + i * axes[0].from, target + i * axes[0].to);
}

void KERNEL(walk)(const walk_args *args, const worker *self)
{
    for (const walk_job *job = args->jobs; job < args->jobs + args->count; job++) {
        const walk_axis shared = job->axes[job->shared];
        const span mine = share(self, shared.count, job->grain);
        if (mine.first < mine.end)
            descend(job, mine.end - mine.first, 0, (const uint8_t *)job->source + (ptrdiff_t)mine.first * shared.from,
                    (uint8_t *)job->target + (ptrdiff_t)mine.first * shared.to);
    }
}
