/* The steps of branches and loops. None is shared between threads. Distances count steps from the next one. */
#ifndef OCTAVO_CONTROL_H
#define OCTAVO_CONTROL_H

#include "kernels/step.h"

typedef struct {
    const uint8_t *flag; /* NULL ends a path */
    uint8_t wanted;
} guard_test;

/* Skips some steps, unless all the tests of some path pass. A flag after a failed test is never read. */
typedef struct {
    const guard_test *tests;
    size_t count, distance;
} guard_args;
void KERNEL(guard)(const guard_args *, const worker *);

/* Ends an iteration, and goes back if there is to be another. */
typedef struct {
    int64_t *index;
    const uint8_t *again;
    size_t distance;
} repeat_args;
void KERNEL(repeat)(const repeat_args *, const worker *);

/* Sets several sizes at once: a value may be made of the sizes as they were. */
typedef int64_t *counter_address;
typedef struct {
    const counter_address *targets;
    const int64_t *values;
    size_t count;
} assign_args;
void KERNEL(assign)(const assign_args *, const worker *);

/* Puts `count` entries after the `*filled` that are there. If they do not fit, that is a fault unless `optional`. */
typedef struct {
    const uint8_t *source;
    uint8_t *target;
    int64_t *filled;
    size_t count, capacity, entry_bytes;
    int optional;
} append_args;
void KERNEL(append)(const append_args *, const worker *);

#endif
