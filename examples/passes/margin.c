#include "margin.h"

#include <float.h>

void KERNEL(margin)(const margin_args *args, const worker *self)
{
    const span mine = share(self, args->rows, 1); /* every thread runs this, on its own rows */
    for (size_t row = mine.first; row < mine.end; row++) {
        float best = -FLT_MAX, second = -FLT_MAX;
        for (size_t column = 0; column < args->columns; column++) {
            const float score = args->scores[row * args->columns + column];
            second = score > best ? best : score > second ? score : second;
            best = score > best ? score : best;
        }
        args->margins[row] = best - second;
    }
}
