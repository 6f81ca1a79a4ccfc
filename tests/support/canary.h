#include "kernels/step.h"

typedef struct {
    const size_t *places; /* of guards of 64 bytes in scratch */
    size_t count;
    int inspects; /* or else it paints them */
} canary_args;

void KERNEL(canary)(const canary_args *, const worker *);
