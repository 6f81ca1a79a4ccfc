/* Reading and writing through indices. The data is [outer, size, inner], and what is picked [outer, count, inner]. */
#ifndef OCTAVO_GATHER_H
#define OCTAVO_GATHER_H

#include "kernels/step.h"

typedef struct {
    const void *source;
    void *target;
    const int64_t *indices;
    size_t outer, size, count, inner; /* each of the `inner` elements has its own index */
    size_t unit;                      /* the bytes that one index moves */
    size_t index_step;                /* from one outer slab's indices to the next: 0 if they share them */
} indexed_moves;

typedef struct {
    indexed_moves moves;
} gather_args;

/* Picks whole filters out of a layer's panels, which are [panels][steps][panel_filters] words of 4 bytes. */
typedef struct {
    const uint32_t *panels;
    const int64_t *indices;
    uint8_t *target;
    size_t count, filters, steps, panel_filters;
} gather_filters_args;
void KERNEL(gather_filters)(const gather_filters_args *, const worker *);

typedef void scatter_combiner(uint8_t *target, const uint8_t *updates, size_t bytes);

typedef struct {
    indexed_moves moves;       /* the source is the updates */
    scatter_combiner *combine; /* none to replace */
} scatter_args;

void KERNEL(gather)(const gather_args *, const worker *);
void KERNEL(scatter)(const scatter_args *, const worker *);

#endif
