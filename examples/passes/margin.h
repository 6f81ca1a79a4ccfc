#include "kernels/step.h"

typedef struct {
    const float *scores;
    float *margins;
    size_t rows, columns;
} margin_args;

void KERNEL(margin)(const margin_args *args, const worker *self);
