/* The first step of a model with symbolic sizes: it packs the arena's buffers as tightly as this run's sizes allow. */
#ifndef OCTAVO_PLACE_H
#define OCTAVO_PLACE_H

#include "kernels/step.h"

typedef struct {
    int64_t *offsets; /* one for each buffer, at the start of the arena */
    size_t count;
    int64_t first;          /* the offset after that table */
    const int64_t *sizes;   /* in bytes, each distinct one once */
    const int32_t *size_of; /* for each buffer, which of those it has */
    const int32_t *below;   /* for each buffer, the earlier ones that it must lie above, and then -1 */
} place_args;
void KERNEL(place)(const place_args *, const worker *);

#endif
