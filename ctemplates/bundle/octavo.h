/* The types that all models share, so that one program can run several on the same threads and workspace. */
#ifndef OCTAVO_H
#define OCTAVO_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef __GNUC__
#define OCTAVO_API __attribute__((visibility("default")))
#else /* another compiler can only call the library */
#define OCTAVO_API
#endif

/* Of the weights, the prepared memory and the workspace. Every size of theirs is a multiple of it. */
#define OCTAVO_ALIGNMENT 64

typedef enum {
    OCTAVO_UNSUPPORTED_CPU = 1,
    OCTAVO_BAD_WEIGHTS, /* truncated, damaged, or another model's */
    OCTAVO_BAD_MEMORY,  /* missing, misaligned or too small */
    OCTAVO_BAD_SIZE,    /* a symbolic size is outside its bounds */
    OCTAVO_FAULT        /* a node could not go on with these inputs, as when an index is out of range */
} octavo_code;

/* Functions return NULL for success, or else a pointer to one of these. They are constants: never free one. */
typedef struct {
    octavo_code code;
    const char *message;
} octavo_error;

/* A prepared model. Runs only read it, so any number of them may share it at once. */
typedef struct {
    const char *target; /* the name of the instruction set in use */
    const void *program, *weights;
    void *prepared;
} octavo_model;

/* Threads to share the work. Use the pool that comes with the model, or fill one in around your own.
 * `run` calls `task` once for each part in 0..count-1, in any order on any threads, and returns when all have. */
typedef struct octavo_threads {
    size_t count;
    void (*run)(struct octavo_threads *self, void (*task)(void *argument, size_t part), void *argument);
} octavo_threads;

/* What one run works with. Runs at the same time each need their own workspace, but may share threads. */
typedef struct {
    void *workspace; /* holds nothing between runs */
    size_t workspace_bytes;
    octavo_threads *threads; /* NULL: only the calling thread */
    int64_t (*clock)(void);  /* NULL, unless you want a profile: */
    int64_t *step_times;     /* the run then stores here how far the clock moved in each step */
} octavo_context;

typedef struct {
    const char *name; /* as in the ONNX model, in UTF-8 */
    const char *type; /* as in NumPy: "float32", "int64", "bool"... */
    size_t element_bytes, rank;
    size_t max_bytes; /* enough at any sizes */
} octavo_tensor;

typedef struct {
    const char *layer; /* the name of the main ONNX node that the step computes */
    const char *kernel;
    int64_t macs; /* multiply-adds */
} octavo_step;

#ifdef __cplusplus
}
#endif

#endif
