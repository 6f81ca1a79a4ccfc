/* The lists of kernels/sparse.c, with AVX-512's dot products. An entry is four codes. */
#ifndef OCTAVO_SPARSE_AVX512_H
#define OCTAVO_SPARSE_AVX512_H

#include "simd/vector.h"

typedef struct {
    uint32_t codes;
    uint16_t places[4]; /* of their channels' weights */
} entry;

/* One channel's weights, from int32, in the order that add_listed's shuffles undo. */
INLINE void pack_band(int8_t *target, const vi *panels)
{
    for (size_t k = 0; k < BAND_PANELS; k += 4) {
        const __m512i low = _mm512_packs_epi32((__m512i)panels[k].part[0], (__m512i)panels[k + 1].part[0]);
        const __m512i high = _mm512_packs_epi32((__m512i)panels[k + 2].part[0], (__m512i)panels[k + 3].part[0]);
        STORE(nb, target + k * LANES, (nb)_mm512_packs_epi16(low, high));
    }
}

/* Returns the end of the list. Zeros fill the last entry. */
static entry *list_codes(entry *list, const uint8_t *codes, const uint8_t *peaks, size_t channels)
{
    (void)peaks; /* these sums cannot overflow */
    uint8_t found[SPARSE_SEGMENT + LANES];
    uint16_t places[SPARSE_SEGMENT + LANES];
    ni place = (ni){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * SPARSE_BAND << 8;
    size_t count = 0;
    for (size_t c = 0; c < channels; c += LANES, place += LANES * SPARSE_BAND << 8) {
        const ni some = ni_load_codes(codes + c);
        const __mmask16 present = _mm512_test_epi32_mask((__m512i)some, (__m512i)some);
        const ni packed = (ni)_mm512_maskz_compress_epi32(present, (__m512i)(some | place));
        STORE(vb, found + count, __builtin_convertvector(packed, vb));
        STORE(nh, places + count, __builtin_convertvector(packed >> 8, nh));
        count += (size_t)__builtin_popcount(present);
    }
    STORE(uint32_t, found + count, 0);
    STORE(uint64_t, places + count, 0);
    for (size_t k = 0; k < count; k += 4, list++) {
        list->codes = LOAD(uint32_t, found + k);
        copy_bytes(list->places, places + k, sizeof list->places);
    }
    return list;
}

/* Adds a list's products to one row of each panel's sums. Two rounds of shuffles interleave four channels' weights. */
INLINE void add_listed(vi *sums, const entry *list, const entry *end, const int8_t *weights)
{
    if (list == end)
        return;
    nu total[BAND_PANELS];
    UNROLLED for (size_t k = 0; k < BAND_PANELS; k++) total[k] = sums[k * SPARSE_ROWS].part[0];
    for (; list != end; list++) {
        const nu codes = nu_splat(list->codes);
        UNROLLED for (size_t k = 0; k < BAND_PANELS; k += 4) {
            __m512i w[4];
            UNROLLED for (size_t j = 0; j < 4; j++) {
                w[j] = *(const __m512i *)(const void *)(weights + list->places[j] + k * LANES);
                PIN(w[j]);
            }
            const __m512i low01 = _mm512_unpacklo_epi8(w[0], w[1]), high01 = _mm512_unpackhi_epi8(w[0], w[1]);
            const __m512i low23 = _mm512_unpacklo_epi8(w[2], w[3]), high23 = _mm512_unpackhi_epi8(w[2], w[3]);
            total[k] = run_add(total[k], codes, (nu)_mm512_unpacklo_epi16(low01, low23));
            total[k + 1] = run_add(total[k + 1], codes, (nu)_mm512_unpackhi_epi16(low01, low23));
            total[k + 2] = run_add(total[k + 2], codes, (nu)_mm512_unpacklo_epi16(high01, high23));
            total[k + 3] = run_add(total[k + 3], codes, (nu)_mm512_unpackhi_epi16(high01, high23));
        }
    }
    UNROLLED for (size_t k = 0; k < BAND_PANELS; k++) sums[k * SPARSE_ROWS].part[0] = total[k];
}

#endif
