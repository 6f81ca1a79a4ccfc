/* The lists of kernels/sparse.c, with 32-byte registers.
 *
 * An entry is two codes. Its products are summed in 16 bits for as long as the codes and their channels' largest
 * weights prove that safe.
 */
#ifndef OCTAVO_SPARSE_AVX2_H
#define OCTAVO_SPARSE_AVX2_H

#include "simd/vector.h"

/* One channel's weights, from int32. A register of 16-bit sums has a panel's first 8 filters in its even lanes, so
 * that widening needs no shuffle. */
INLINE void pack_band(int8_t *target, const vi *panels)
{
    __m256i shorts[BAND_PANELS];
    for (size_t k = 0; k < BAND_PANELS; k++)
        shorts[k] = (__m256i)((panels[k].part[0] & 0xFFFF) | panels[k].part[1] << 16);
    for (size_t k = 0; k < BAND_PANELS; k += 2)
        STORE(nb, target + k * LANES, (nb)_mm256_packs_epi16(shorts[k], shorts[k + 1]));
}

INLINE uint32_t nb_nonzero_bits(nb x) { return ~(uint32_t)_mm256_movemask_epi8((__m256i)(x == 0)); }

/* Each int16 of sums[0] and sums[1] gains one code times a weight of `first`, and the other times one of `second`. */
INLINE void add_two_channels(nu *sums, nu codes, nb first, nb second)
{
    PIN(first);
    const __m256i a = (__m256i)first, b = (__m256i)second;
    ADD_IN_PLACE("vpaddw", sums[0], _mm256_maddubs_epi16((__m256i)codes, _mm256_unpacklo_epi8(a, b)));
    ADD_IN_PLACE("vpaddw", sums[1], _mm256_maddubs_epi16((__m256i)codes, _mm256_unpackhi_epi8(a, b)));
}

typedef struct {
    uint32_t codes; /* the two of them, twice */
    uint8_t first, second, starts_run;
} entry;

/* Writes the channels whose codes are not zero, and up to three more bytes. */
static size_t find_codes(uint8_t *found, const uint8_t *codes, size_t channels)
{
    static const uint32_t places[16] = {0, 0,      1,      0x0100,   2,      0x0200,   0x0201,   0x020100,
                                        3, 0x0300, 0x0301, 0x030100, 0x0302, 0x030200, 0x030201, 0x03020100};
    size_t count = 0;
    for (uint32_t c = 0; c < channels; c += NATIVE_BYTES) {
        const uint32_t present = nb_nonzero_bits(LOAD(nb, codes + c));
        UNROLLED for (uint32_t k = 0; k < NATIVE_BYTES; k += 4) {
            STORE(uint32_t, found + count, places[present >> k & 15] + (c + k) * 0x01010101);
            count += (size_t)__builtin_popcount(present & 15u << k);
        }
    }
    return count;
}

/* Returns the end of the list, where it writes one more entry, to end the last run. */
static entry *list_codes(entry *list, const uint8_t *codes, const uint8_t *peaks, size_t channels)
{
    uint8_t found[SPARSE_SEGMENT + 4];
    const size_t count = find_codes(found, codes, channels);
    uint32_t load = INT16_MAX;
    found[count] = 0;
    for (size_t k = 0; k < count; k += 2, list++) {
        const uint8_t first = found[k], second = found[k + 1];
        uint32_t both = codes[first] | (uint32_t)codes[second] << 8;
        uint32_t own = codes[first] * peaks[first] + codes[second] * peaks[second];
        if (__builtin_expect(own > INT16_MAX || k + 1 == count, 0))
            both = codes[first], own = both * peaks[first], k--;
        const uint32_t continues = load + own < INT16_MAX;
        load = (load & -continues) + own;
        list->codes = both * 0x10001, list->first = first, list->second = second, list->starts_run = !continues;
    }
    list->starts_run = 1;
    return list;
}

/* Adds a list's products to one row of each panel's sums. */
INLINE void add_listed(vi *sums, const entry *list, const entry *end, const int8_t *weights)
{
    while (list != end) {
        nu run[BAND_PANELS] = {{0}};
        do {
            const nu codes = nu_splat(list->codes);
            const nb *first = (const nb *)(weights + list->first * SPARSE_BAND);
            const nb *second = (const nb *)(weights + list->second * SPARSE_BAND);
            UNROLLED for (size_t k = 0; k < BAND_PANELS / 2; k++)
                add_two_channels(run + 2 * k, codes, first[k], second[k]);
        } while (!(++list)->starts_run);
        UNROLLED for (size_t k = 0; k < BAND_PANELS; k++) {
            sums[k * SPARSE_ROWS].part[0] += (nu)((ni)(run[k] << 16) >> 16);
            sums[k * SPARSE_ROWS].part[1] += (nu)((ni)run[k] >> 16);
        }
    }
}

#endif
