#include "kernels/control.h"

void KERNEL(guard)(const guard_args *a, const worker *self)
{
    int passes = 1;
    for (size_t i = 0; i < a->count; i++) {
        const guard_test *test = &a->tests[i];
        if (test->flag)
            passes = passes && (*test->flag != 0) == test->wanted;
        else if (passes)
            return;
        else
            passes = 1;
    }
    *self->next_step += a->distance;
}

void KERNEL(repeat)(const repeat_args *a, const worker *self)
{
    ++*a->index;
    if (*a->again)
        *self->next_step -= a->distance;
}

void KERNEL(assign)(const assign_args *a, const worker *self)
{
    (void)self;
    for (size_t i = 0; i < a->count; i++)
        *a->targets[i] = a->values[i];
}

void KERNEL(append)(const append_args *a, const worker *self)
{
    const size_t filled = (size_t)*a->filled;
    if (filled + a->count <= a->capacity) {
        if (a->count && a->entry_bytes)
            __builtin_memcpy(a->target + filled * a->entry_bytes, a->source, a->count * a->entry_bytes);
        *a->filled = (int64_t)(filled + a->count);
    } else if (!a->optional) {
        raise_fault(self);
    }
}
