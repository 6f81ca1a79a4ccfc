#include "kernels/place.h"

enum { BUFFER_ALIGNMENT = 64 };

void KERNEL(place)(const place_args *a, const worker *self)
{
    const int32_t *below = a->below;
    for (size_t buffer = 0; buffer < a->count && self->part == 0; buffer++, below++) {
        int64_t offset = a->first;
        for (; *below >= 0; below++)
            offset = dim_max(offset, a->offsets[*below] + dim_max(a->sizes[a->size_of[*below]], 0));
        a->offsets[buffer] = (offset + BUFFER_ALIGNMENT - 1) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT;
    }
}
