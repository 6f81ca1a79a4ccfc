/* Kernels that make int64 indices and sizes. */
#ifndef OCTAVO_INDICES_H
#define OCTAVO_INDICES_H

#include "kernels/step.h"

typedef struct {
    const int64_t *values;
    int64_t *target;
    size_t count;
} sizes_args;

typedef struct {
    int64_t *target;
    size_t count;
} iota_args;

typedef struct {
    const int64_t *coordinates, *shape;
    int64_t *target;
    size_t count, rank;
} locate_args;

typedef struct {
    const uint8_t *source;
    int64_t *target;
    size_t count;
} non_zero_args;

typedef struct {
    const int64_t *count;
    int64_t *size; /* the symbol to define, if there is one */
    size_t capacity;
} trim_args;

void KERNEL(sizes)(const sizes_args *, const worker *);
void KERNEL(iota)(const iota_args *, const worker *);
void KERNEL(locate)(const locate_args *, const worker *);
void KERNEL(non_zero)(const non_zero_args *, const worker *);
void KERNEL(trim)(const trim_args *, const worker *);

/* An index that may count from the end, counted from the start: `size` or more if it is outside. */
INLINE uint64_t from_start(int64_t index, size_t size) { return (uint64_t)index + (index < 0 ? size : 0); }

/* What falls in one slab of `count` items, of a span over all the slabs that ends after this one starts. */
INLINE span within_slab(span all, size_t slab, size_t count)
{
    const size_t start = slab * count;
    return (span){size_max(all.first, start) - start, size_min(all.end - start, count)};
}

#endif
