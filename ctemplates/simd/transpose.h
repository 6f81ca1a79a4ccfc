/* Transposing a square of 16 vectors in registers. */
#ifndef OCTAVO_TRANSPOSE_H
#define OCTAVO_TRANSPOSE_H

#include "simd/vector.h"

#define FOUR_LANES(f, at, d) f(at, d), f(at + 1, d), f(at + 2, d), f(at + 3, d)
#if NATIVE_BYTES == 64
#define ALL_LANES(f, d) FOUR_LANES(f, 0, d), FOUR_LANES(f, 4, d), FOUR_LANES(f, 8, d), FOUR_LANES(f, 12, d)
#elif NATIVE_BYTES == 32
#define ALL_LANES(f, d) FOUR_LANES(f, 0, d), FOUR_LANES(f, 4, d)
#else
#define ALL_LANES(f, d) FOUR_LANES(f, 0, d)
#endif

#ifdef __clang__
#define PICK_LANES(a, b, f, d) __builtin_shufflevector(a, b, ALL_LANES(f, d))
#else
#define PICK_LANES(a, b, f, d) __builtin_shuffle(a, b, (ni){ALL_LANES(f, d)})
#endif

/* Within each four lanes, those of a and b in turn, from their low (0) or high (2) pair. */
#define ZIPPED(lane, from) ((lane) / 4 * 4 + (from) + (lane) % 4 / 2 + (lane) % 2 * NATIVE_LANES)
/* The even (0) or odd (1) fours of a, then those of b. */
#define UNZIPPED_FOURS(lane, odd) (((lane) / 4 * 8 + (odd) * 4 + (lane) % 4) % (2 * NATIVE_LANES))

/* Transposes squares of 4 by 4 lanes, then the square of those squares. Each shuffle is one instruction on all CPUs. */
INLINE void nf_transpose(nf rows[NATIVE_LANES])
{
    enum { FOURS = NATIVE_LANES / 4 };
    nf next[NATIVE_LANES];
    UNROLLED for (int round = 0; round < 2; round++) {
        UNROLLED for (int first = 0; first < NATIVE_LANES; first += 4)
            UNROLLED for (int r = 0; r < 2; r++) {
                next[first + 2 * r] = PICK_LANES(rows[first + r], rows[first + r + 2], ZIPPED, 0);
                next[first + 2 * r + 1] = PICK_LANES(rows[first + r], rows[first + r + 2], ZIPPED, 2);
            }
        UNROLLED for (int r = 0; r < NATIVE_LANES; r++) rows[r] = next[r];
    }
    UNROLLED for (int round = 0; round < FOURS / 2; round++) {
        UNROLLED for (int pair = 0; pair < FOURS / 2; pair++)
            UNROLLED for (int r = 0; r < 4; r++) {
                const nf a = rows[8 * pair + r], b = rows[8 * pair + 4 + r];
                next[4 * pair + r] = PICK_LANES(a, b, UNZIPPED_FOURS, 0);
                next[4 * (pair + FOURS / 2) + r] = PICK_LANES(a, b, UNZIPPED_FOURS, 1);
            }
        UNROLLED for (int r = 0; r < NATIVE_LANES; r++) rows[r] = next[r];
    }
}

/* Lane c of source[r] becomes lane r of target[c * stride]. The two do not overlap. */
INLINE void vf_transpose(vf *target, size_t stride, const vf *source)
{
    for (int down = 0; down < PARTS; down++)
        for (int across = 0; across < PARTS; across++) {
            nf square[NATIVE_LANES];
            UNROLLED for (int r = 0; r < NATIVE_LANES; r++) square[r] = source[down * NATIVE_LANES + r].part[across];
            nf_transpose(square);
            UNROLLED for (int r = 0; r < NATIVE_LANES; r++)
                target[(across * NATIVE_LANES + r) * stride].part[down] = square[r];
        }
}

#endif
