/* The steps of an RNN, GRU or LSTM. ir/ops/recurrent.py gives the shapes. */
#ifndef OCTAVO_RECURRENT_H
#define OCTAVO_RECURRENT_H

#include "kernels/step.h"
#include "layout.h"

typedef enum { CELL_RNN = 1, CELL_GRU = 3, CELL_LSTM = 4 } cell_kind; /* its count of gates */

/* May work in place. The count is a multiple of 16. */
typedef void recurrent_activation(float *target, const float *source, size_t count);

typedef struct {
    struct {
        const float *weights;
        size_t hidden, gates;
    } layer;
    float *target; /* panels [hidden, 16] */
} pack_recurrent_args;

typedef struct {
    cell_kind cell;
    recurrent_activation *activate[3];
    const float *source, *panels, *start, *extra;
    const int64_t *lengths;
    float *target;
    size_t steps, batch, hidden;
    int reverse;
} recurrent_args;

void KERNEL(pack_recurrent)(const pack_recurrent_args *, const worker *);
void KERNEL(recurrent)(const recurrent_args *, const worker *);

/* Defines an activation from an expression in the vector x. */
#define RECURRENT_ACTIVATION(name, ...)                          \
    void name(float *target, const float *source, size_t count)  \
    {                                                            \
        for (size_t at = 0; at < count; at += LANES) {           \
            const vf x = vf_load(source + at);                   \
            vf_store(target + at, __VA_ARGS__);                  \
        }                                                        \
    }

#endif
