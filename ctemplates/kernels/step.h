/* What a schedule is, and what every kernel is given.
 *
 * A kernel `name` is `void KERNEL(name)(const name_args *, const worker *)`. Every worker calls it with the same
 * arguments, and computes its own share of the outputs. Sums are never split, so the shares cannot change a bit.
 */
#ifndef OCTAVO_STEP_H
#define OCTAVO_STEP_H

#include <stddef.h>
#include <stdint.h>

/* OCTAVO_SCOPE names the model and the target, so that several of each link into one program. */
#define OCTAVO_PASTE(a, b) a##_##b
#define OCTAVO_JOIN(a, b) OCTAVO_PASTE(a, b)
#define KERNEL(name) OCTAVO_JOIN(OCTAVO_SCOPE, name)

#define INLINE static inline __attribute__((always_inline))

/* A cache of keys or values that a stream keeps. The run says what became of it, and the stream takes that over only
 * if the whole run succeeds. */
typedef struct {
    uint8_t *memory, *spare;
    int64_t tokens;
    int restarted; /* in `spare` */
} stream_cache;

/* The memory of one run. The first three are aligned to 64 bytes; inputs and outputs only to their elements. */
typedef struct {
    const uint8_t *weights;
    uint8_t *prepared;
    uint8_t *arena;
    const void *const *inputs;
    void *const *outputs;
    int64_t *sizes; /* one for each symbol: the caller sets those of the inputs, and steps set the others */
    stream_cache *caches; /* one for each state, in a stream's run */
    uint8_t is_stream;
} frame;

typedef struct {
    size_t part, parts;
    uint8_t *scratch; /* this part's own, aligned to 64 bytes */
    int *fault;       /* shared by the parts; the run stops after a step that sets it */
    size_t *next_step; /* a step that is not shared may change it, to jump */
} worker;

typedef struct {
    void (*run)(const frame *, const size_t *at, const worker *);
    const size_t *at; /* where its data lie: steps that differ in nothing else share their function */
    int parallel; /* otherwise too small to be worth sharing */
} step;

typedef struct {
    const step *preparation; /* run once; these touch only weights and prepared memory, and need no scratch */
    size_t preparation_count;
    const step *steps;
    size_t step_count;
} schedule;

typedef struct {
    size_t first, end;
} span;

INLINE size_t size_min(size_t a, size_t b) { return a < b ? a : b; }
INLINE size_t size_max(size_t a, size_t b) { return a > b ? a : b; }
INLINE size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }
INLINE size_t round_up(size_t a, size_t b) { return ceil_div(a, b) * b; }
/* The size of the first of the fewest nearly equal pieces, of at most `most`, that make up `count`. */
INLINE size_t even_piece(size_t count, size_t most) { return ceil_div(count, ceil_div(count, most)); }

/* One of `parts` nearly equal pieces of 0..count, cut at multiples of `grain`. */
INLINE span piece(size_t count, size_t grain, size_t part, size_t parts)
{
    if (parts == 1)
        return (span){0, count};
    const uint64_t grains = ceil_div(count, grain);
    return (span){size_min(count, (size_t)(grains * part / parts) * grain),
                  size_min(count, (size_t)(grains * (part + 1) / parts) * grain)};
}

INLINE span share(const worker *self, size_t count, size_t grain)
{
    return piece(count, grain, self->part, self->parts);
}

INLINE void raise_fault(const worker *self) { __atomic_store_n(self->fault, 1, __ATOMIC_RELAXED); }

/* The functions in symbolic dimensions. */
INLINE int64_t dim_min(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t dim_max(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t dim_floordiv(int64_t a, int64_t b) { return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0; }

#endif
