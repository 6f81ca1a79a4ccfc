/* Reading the int8 panels of weights.bin. */
#ifndef OCTAVO_PANELS_H
#define OCTAVO_PANELS_H

#include "simd/vector.h"

/* Weight k of the 16 filters in a panel, as int32. */
INLINE vi weights_at(const int8_t *source, size_t depth, size_t panel_index, size_t k)
{
    const vi step = vi_load(source + (panel_index * round_up(depth, 4) + k / 4 * 4) * LANES);
    const unsigned above = 24 - 8 * (unsigned)(k % 4);
    RETURN_PARTS(vi, (nu)((ni)(step.part[i] << above) >> 24));
}

INLINE vi as_int16(vi low, vi high) { RETURN_PARTS(vi, (low.part[i] & 0xFFFF) | high.part[i] << 16); }

#endif
