/* Other forms of weights, made from the one that weights.bin holds: int8 panels of [depth / 4][16][4]. */
#ifndef OCTAVO_PACKING_H
#define OCTAVO_PACKING_H

#include "kernels/step.h"

typedef struct {
    const void *source;
    void *target;
    size_t panels, depth;
    const int32_t *offsets;
} repacking;

typedef repacking weights_as_floats_args, weights_as_int16_args, flipped_offsets_args;
void KERNEL(weights_as_floats)(const repacking *, const worker *); /* [depth][16] */
void KERNEL(weights_as_int16)(const repacking *, const worker *);  /* [depth / 2][16][2], depth rounded up to 4 */
void KERNEL(flipped_offsets)(const repacking *, const worker *);   /* for codes from which 128 has been taken */

/* For each filter, the sum of -zero * weight. */
typedef struct {
    const void *source, *zeros; /* int8 and uint8, or both int16 */
    int is_int16;
    int32_t *target;
    size_t panels, depth;
} zero_offsets_args;
void KERNEL(zero_offsets)(const zero_offsets_args *, const worker *);

/* Float panels of [depth][16] from a matrix whose rows are the columns, or from one whose rows are the steps. */
void KERNEL(pack_columns)(float *panel, const float *source, size_t stride, size_t columns, size_t depth);
void KERNEL(pack_steps)(float *panel, const float *source, size_t stride, size_t columns, size_t depth);

/* For filters that are computed at run time. */
typedef struct {
    const float *source;
    float *target;
    size_t groups, group_outputs, depth;
} pack_filters_args;
void KERNEL(pack_filters)(const pack_filters_args *, const worker *);

#endif
