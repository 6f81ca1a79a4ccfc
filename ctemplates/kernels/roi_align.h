/* Boxes of a map [batch, height, width, channels], each pooled into bins: [count, rows, columns, channels]. */
#ifndef OCTAVO_ROI_ALIGN_H
#define OCTAVO_ROI_ALIGN_H

#include "kernels/step.h"

typedef struct {
    const float *source, *boxes; /* left, top, right, bottom */
    const int64_t *images;
    float *target;
    size_t batch, height, width, channels, count, rows, columns;
    size_t points, most_points; /* along a bin's side; with 0, as many as the cells that it spans */
    int is_max, half_pixel;
} roi_align_args;

void KERNEL(roi_align)(const roi_align_args *, const worker *);

#endif
