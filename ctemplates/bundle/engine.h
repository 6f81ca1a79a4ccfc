/* Checks a call and walks a schedule. It is the same for every model: model.c describes one to it. */
#ifndef OCTAVO_ENGINE_H
#define OCTAVO_ENGINE_H

#include "kernels/step.h"
#include "octavo.h"

typedef struct {
    size_t step;
    octavo_error error;
} step_fault;

/* The model, compiled for one target. */
typedef struct {
    const char *target;
    unsigned needs; /* CPU features, from simd/cpu.h */
    const schedule *schedule;
    size_t arena_bytes, scratch_bytes;
    const step_fault *faults; /* ends with one for step SIZE_MAX, which stands for any other */
} program;

typedef struct {
    const program *programs; /* the best first */
    size_t program_count;
    size_t weight_bytes;
    uint64_t checksum[2];
    octavo_error unsupported;
} description;

const octavo_error *KERNEL(engine_prepare)(const description *, octavo_model *, const void *weights,
                                           size_t weight_bytes, void *prepared, octavo_threads *);
const octavo_error *KERNEL(engine_run)(const octavo_model *, const void *const *inputs, void *const *outputs,
                                       int64_t *sizes, stream_cache *caches, const octavo_context *);

#endif
