/* Kernels that put elements in order. */
#ifndef OCTAVO_RANK_H
#define OCTAVO_RANK_H

#include "kernels/step.h"

/* Smaller keys come first. */
typedef struct {
    uint64_t key;
    size_t index;
} ranked;

/* Appends the elements from *next on whose keys are not above `bar`, until there is no room; returns how many. */
typedef size_t rank_scanner(const void *row, size_t *next, size_t size, uint64_t bar, ranked *found, size_t room);

typedef struct {
    rank_scanner *scan;
    const void *source;
    int64_t *target;
    size_t rows, size, row_bytes, count;
    size_t batch; /* candidates to collect before sorting; scratch holds 2 * (count + batch) */
} top_k_args;

typedef struct {
    const float *boxes, *scores, *overlap, *floor;
    int64_t *target;
    size_t images, classes, size, count;
} suppress_args;

void KERNEL(top_k)(const top_k_args *, const worker *);
void KERNEL(suppress)(const suppress_args *, const worker *);

#endif
