/* Convolution of codes in small groups, each with as many outputs as inputs, on 64-byte registers.
 *
 * A register holds a *slab* of 64 channels of one pixel, a step of four in each lane. Lane l makes outputs 4l..4l+3,
 * in four registers of sums, from the steps of its own group. So all the groups of a slab share each product.
 */
#ifndef OCTAVO_GROUPED_H
#define OCTAVO_GROUPED_H

#include "kernels/grid.h"
#include "kernels/patches.h"
#include "kernels/stage.h"

typedef struct {
    feature_map input;
    size_t channels, group_steps; /* the steps of a group divide 16 */
    const int8_t *weights;        /* [slabs][taps][group_steps][4][16 lanes][4] */
    const int32_t *offsets;
    size_t band;                  /* the rows of the output whose inputs are copied, with their padding, at once */
    size_t pixels_at;             /* in scratch */
    stage finish;
} grouped_args;
void KERNEL(grouped)(const grouped_args *, const worker *);

/* From int8 panels, in which groups of under 16 channels are merged. */
typedef struct {
    const void *source;
    void *target;
    size_t panels, depth, taps, group_steps;
} grouped_weights_args;
void KERNEL(grouped_weights)(const grouped_weights_args *, const worker *);

#endif
