/* The outer loops of every kernel that is a strided walk over one source and one target: copies and reductions.
 *
 * The innermost three axes are a `box`, which a generated function handles.
 */
#ifndef OCTAVO_WALK_H
#define OCTAVO_WALK_H

#include "kernels/step.h"

typedef struct {
    size_t count;
    ptrdiff_t from, to; /* the bytes from one element to the next, in the source and in the target */
} walk_axis;

typedef struct {
    const uint8_t *source;
    uint8_t *target;
    walk_axis planes, rows, columns;
} box;

typedef void box_kernel(const box *);

typedef struct {
    box_kernel *run;
    const void *source;
    void *target;
    const walk_axis *axes;
    size_t rank;          /* 3 or more */
    size_t shared, grain; /* the axis that workers share, and where it may be cut */
} walk_job;

typedef struct {
    const walk_job *jobs; /* their targets do not overlap */
    size_t count;
} walk_args;

void KERNEL(walk)(const walk_args *, const worker *);

/* The offsets are summed without a sign, which lets gcc turn the products into running sums. */
INLINE const uint8_t *box_source(box at, size_t row, size_t column)
{
    return at.source + (ptrdiff_t)(row * (size_t)at.rows.from + column * (size_t)at.columns.from);
}

INLINE uint8_t *box_target(box at, size_t row, size_t column)
{
    return at.target + (ptrdiff_t)(row * (size_t)at.rows.to + column * (size_t)at.columns.to);
}

/* Defines a box_kernel from a function of one plane, and that function's constant arguments. */
#define BOX_KERNEL(name, of_plane, ...)                                          \
    void name(const box *whole)                                                  \
    {                                                                            \
        const box first = *whole; /* a copy, which no store can alias */         \
        for (ptrdiff_t index = 0; index < (ptrdiff_t)first.planes.count; index++) { \
            box plane = first;                                                   \
            plane.source += index * first.planes.from;                           \
            plane.target += index * first.planes.to;                             \
            of_plane(plane, __VA_ARGS__);                                        \
        }                                                                        \
    }

#endif
