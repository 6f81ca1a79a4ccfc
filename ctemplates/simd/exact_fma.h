/* A fused multiply-add for 16-byte registers on a CPU that has none. */
#ifndef OCTAVO_EXACT_FMA_H
#define OCTAVO_EXACT_FMA_H

typedef double doubles __attribute__((vector_size(16)));
typedef int64_t wide_lanes __attribute__((vector_size(16)));
typedef double four_doubles __attribute__((vector_size(32)));
typedef union { four_doubles all; doubles half[2]; } widened;

/* The product of two floats is exact in a double. The sum is rounded to odd: towards zero, with its last bit set if
 * anything was lost. Rounding that to a float gives what rounding the exact sum would. */
INLINE doubles multiply_add_to_odd(doubles a, doubles b, doubles c)
{
    const doubles product = a * b, sum = product + c, shared = sum - product;
    const doubles lost = (product - (sum - shared)) + (c - shared); /* Knuth's two-sum; NaN unless all are finite */
    const doubles direction = lost * sum, zero = {0};
    const wide_lanes too_large = (wide_lanes)(direction < zero), too_small = (wide_lanes)(direction > zero);
    return (doubles)(((wide_lanes)sum + too_large) | ((too_large | too_small) & 1));
}

static __attribute__((noinline, const, unused)) nf nf_fma(nf a, nf b, nf c)
{
    const widened x = {__builtin_convertvector(a, four_doubles)}, y = {__builtin_convertvector(b, four_doubles)};
    widened z = {__builtin_convertvector(c, four_doubles)};
    z.half[0] = multiply_add_to_odd(x.half[0], y.half[0], z.half[0]);
    z.half[1] = multiply_add_to_odd(x.half[1], y.half[1], z.half[1]);
    return __builtin_convertvector(z.all, nf);
}

#endif
