/* The inner loops of every matrix product.
 *
 * Weights lie in panels of 16 columns. One step multiplies 4 bytes of each row by the next 64 bytes of the panel:
 * four codes by int8 weights, two int16 by int16, or one float by floats.
 */
#ifndef OCTAVO_TILES_H
#define OCTAVO_TILES_H

#include "kernels/step.h"
#include "layout.h"

typedef struct {
    const uint8_t *weights;
    size_t steps;
    size_t columns;           /* for codes: those that matter; a register of sums beyond them may be skipped */
    size_t run;               /* for codes: the steps that can be summed before widening (see runs.py) */
    const int32_t *offsets;   /* for integers: what each column's sum starts from, or NULL */
    const int32_t *row_terms; /* for paired products: what each row's sums start from (see paired.h) */
    int resumes;              /* the sums start from what they hold instead */
    uintptr_t ahead;          /* the weights that come next, of which as many are prefetched as are read... */
    size_t ahead_rows;        /* ...evenly over so many rows, or never if that is 0 */
    size_t pace;              /* the multiplier's own: the bytes to prefetch for each step of each tile */
    size_t count;             /* of panels that are multiplied together: see next_panels(). 0 is as 1. */
    size_t spacing, sum_spacing; /* the bytes from one of those to the next, and from its sums to the next's */
} panel;

typedef struct {
    const uint8_t *data;
    size_t stride; /* in bytes */
} matrix;

INLINE matrix from_row(matrix x, size_t row) { return (matrix){x.data + row * x.stride, x.stride}; }

/* Writes 16 sums, int32 or float, for each row of x; the rows of sums are `stride` bytes apart. */
typedef void multiplier(void *sums, size_t stride, matrix x, size_t rows, panel *);
multiplier KERNEL(multiply_codes), KERNEL(multiply_int16), KERNEL(multiply_floats);

/* Floats by a panel that has just been packed, and so is in cache. Strides are in floats. */
INLINE void multiply_packed(float *sums, size_t sums_stride, const float *x, size_t x_stride, size_t rows,
                            const float *packed, size_t depth)
{
    panel p = {.weights = (const uint8_t *)packed, .steps = depth, .ahead = (uintptr_t)packed};
    KERNEL(multiply_floats)(sums, sums_stride * sizeof(float), (matrix){(const uint8_t *)x, x_stride * sizeof(float)},
                            rows, &p);
}

#endif
