/* The steps by which a run learns a size, or refuses its inputs. */
#ifndef OCTAVO_MEASURE_H
#define OCTAVO_MEASURE_H

#include "kernels/step.h"

typedef struct {
    const int64_t *count;
    int64_t *size; /* the symbol to define, if there is one */
    int64_t *target;
    int64_t low, high;
} measure_args;
void KERNEL(measure)(const measure_args *, const worker *);

typedef struct {
    const uint8_t *condition;
    uint8_t *target;
} require_args;
void KERNEL(require)(const require_args *, const worker *);

#endif
