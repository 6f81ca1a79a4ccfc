/* Shuffles of two 16-byte vectors, whose elements have 1 or 4 bytes. Every target does these in a step or two. */
#ifndef OCTAVO_SHUFFLE_H
#define OCTAVO_SHUFFLE_H

#include "simd/vector.h"

typedef uint32_t quad __attribute__((vector_size(16)));

#ifdef __clang__
#define SHUFFLE(type, a, b, ...) (vb) __builtin_shufflevector((type)(a), (type)(b), __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) (vb) __builtin_shuffle((type)(a), (type)(b), (type){__VA_ARGS__})
#endif

/* Elements of a and b in turn, from their low or high halves. */
INLINE vb vb_zip(vb a, vb b, size_t unit, int high)
{
    if (unit == 4)
        return high ? SHUFFLE(quad, a, b, 2, 6, 3, 7) : SHUFFLE(quad, a, b, 0, 4, 1, 5);
    return high ? SHUFFLE(vb, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31)
                : SHUFFLE(vb, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
}

/* The even or the odd elements of a, then those of b. */
INLINE vb vb_unzip(vb a, vb b, size_t unit, int odd)
{
    if (unit == 4)
        return odd ? SHUFFLE(quad, a, b, 1, 3, 5, 7) : SHUFFLE(quad, a, b, 0, 2, 4, 6);
    return odd ? SHUFFLE(vb, a, b, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31)
               : SHUFFLE(vb, a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
}

#endif
