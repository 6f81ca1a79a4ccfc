/* The steps that need no kernel of their own. */
#ifndef OCTAVO_ELEMENTWISE_H
#define OCTAVO_ELEMENTWISE_H

#include "kernels/stage.h"

typedef struct {
    size_t rows, columns;
    stage body;
} elementwise_args;
void KERNEL(elementwise)(const elementwise_args *, const worker *);

/* Writes an output that is an input, a constant, or a part of another tensor. */
typedef struct {
    const uint8_t *source;
    uint8_t *target;
    size_t bytes;
} deliver_args;
void KERNEL(deliver)(const deliver_args *, const worker *);

/* Raises a fault unless an expression in the symbolic sizes is zero, or at least not negative. */
typedef struct {
    int64_t value;
    int exact;
} check_args;
void KERNEL(check)(const check_args *, const worker *);

#endif
