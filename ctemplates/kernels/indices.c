#include "kernels/indices.h"

void KERNEL(sizes)(const sizes_args *args, const worker *self)
{
    const span mine = share(self, args->count, 8);
    for (size_t i = mine.first; i < mine.end; i++)
        args->target[i] = args->values[i];
}

void KERNEL(iota)(const iota_args *args, const worker *self)
{
    const span mine = share(self, args->count, 8);
    for (size_t i = mine.first; i < mine.end; i++)
        args->target[i] = (int64_t)i;
}

void KERNEL(locate)(const locate_args *given, const worker *self)
{
    const locate_args args = *given;
    const span mine = share(self, args.count, 8);
    for (size_t i = mine.first; i < mine.end; i++) {
        uint64_t position = 0;
        for (size_t axis = 0; axis < args.rank; axis++) {
            const size_t size = (size_t)args.shape[axis];
            const uint64_t coordinate = from_start(args.coordinates[i * args.rank + axis], size);
            if (coordinate >= size)
                raise_fault(self);
            position = position * size + coordinate;
        }
        args.target[i] = (int64_t)position;
    }
}

void KERNEL(non_zero)(const non_zero_args *given, const worker *self)
{
    const non_zero_args args = *given;
    if (self->part)
        return;
    size_t found = 0;
    for (size_t i = 0; i < args.count; i++) {
        args.target[found] = (int64_t)i;
        found += args.source[i] != 0;
    }
    for (; found < args.count; found++)
        args.target[found] = -1;
}

void KERNEL(trim)(const trim_args *args, const worker *self)
{
    if ((uint64_t)*args->count > args->capacity)
        raise_fault(self);
    else if (args->size && !self->part)
        *args->size = *args->count;
}
