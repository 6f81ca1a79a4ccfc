#include "kernels/measure.h"

void KERNEL(measure)(const measure_args *a, const worker *self)
{
    const int64_t count = dim_max(*a->count, 0);
    if (count < a->low || count > a->high) {
        raise_fault(self);
        return;
    }
    if (self->part != 0)
        return;
    if (a->size)
        *a->size = count;
    for (int64_t i = 0; i < count; i++)
        a->target[i] = i;
}

void KERNEL(require)(const require_args *a, const worker *self)
{
    if (!*a->condition)
        raise_fault(self);
    if (self->part == 0)
        *a->target = 1;
}
