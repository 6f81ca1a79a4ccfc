#include "canary.h"

void KERNEL(canary)(const canary_args *a, const worker *self)
{
    for (size_t k = 0; k < a->count; k++)
        for (size_t at = a->places[k]; at < a->places[k] + 64; at++)
            if (!a->inspects)
                self->scratch[at] = (uint8_t)(at * 37 + 11);
            else if (self->scratch[at] != (uint8_t)(at * 37 + 11))
                raise_fault(self);
}
