/* Products of two activations that are rounded as they are read.
 *
 * Every sum stays below 2^24, so it is the same whether the codes are held as bytes, as int16 or as floats: each
 * target takes the form that it multiplies fastest. As in tiles.h, one step multiplies a word (4 bytes) of each row
 * by a word in each of a panel's 16 lanes.
 */
#ifndef OCTAVO_EXACT_PRODUCTS_H
#define OCTAVO_EXACT_PRODUCTS_H

#include "simd/vector.h"

#ifndef float_add
#define float_add(sum, x, w) nf_fma(x, w, sum)
#endif
#ifndef run_add_by_splat
#define run_add_by_splat run_add
#endif

typedef enum { AS_FLOATS = 1, AS_INT16 = 2, AS_BYTES = 4 } code_form; /* by the codes in a word */

enum { BYTE_BIAS = 128, INT16_BIAS = 32768, ORIGIN_BITS = 0x4B000000 /* of 2^23 */ };

/* The rows of a tile. It has 16 registers of sums where there is room, and 8 divides most depths. */
enum { EXACT_ROWS = PARTS == 1 ? 8 : FLOAT_ROWS < 4 ? 2 : 4 };

/* A code is carried as the float 2^23 + bias + code: making it rounds, and leaves bias + code in the lowest bits. */
INLINE float code_origin(code_form form) { return 0x1p23f + (form == AS_BYTES ? BYTE_BIAS : INT16_BIAS); }

/* The code nearest to x * gain, within the levels; NaN gets the lowest. */
INLINE vf carried_code(vf x, vf gain, float levels, code_form form)
{
    const float origin = code_origin(form);
    return vf_Min(vf_Max(vf_Fma(x, gain, vf_splat(origin)), vf_splat(origin - levels)), vf_splat(origin + levels));
}

INLINE vf code_value(vf carried, code_form form) { return vf_Sub(carried, vf_splat(code_origin(form))); }

/* In each lane, the word of `form` carried codes. Bytes keep their bias if they are to be unsigned. */
INLINE vi as_word(const vf *carried, code_form form, int is_unsigned)
{
    if (form == AS_FLOATS)
        return vi_bits(code_value(carried[0], form));
    const uint32_t biases = form == AS_INT16 ? 0x80008000u : is_unsigned ? 0 : 0x80808080u;
    vi word;
    FOR_PARTS(word.part[i] = nu_splat(biases ^ ORIGIN_BITS))
    UNROLLED for (unsigned c = 0; c < form; c++) {
        FOR_PARTS(word.part[i] ^= (nu)carried[c].part[i] << (c * 32 / form))
    }
    return word;
}

/* Stores 16 carried codes one after another. */
INLINE void store_codes(uint8_t *target, vf carried, code_form form, int is_unsigned)
{
    if (form == AS_FLOATS) {
        vf_store((float *)target, code_value(carried, form));
    } else if (form == AS_INT16) {
        FOR_PARTS(STORE(nh, target + i * sizeof(nh), __builtin_convertvector((nu)carried.part[i] ^ INT16_BIAS, nh)))
    } else {
        const vb codes = vf_to_codes(vf_Sub(carried, vf_splat(0x1p23f)));
        STORE(vb, target, is_unsigned ? codes : codes ^ BYTE_BIAS);
    }
}

/* Words of EXACT_ROWS rows. The strides are in bytes. */
typedef struct {
    const uint8_t *data;
    size_t row_stride, step_stride;
} word_rows;

#define FOR_EXACT_SUMS(...)                                 \
    UNROLLED for (size_t r = 0; r < EXACT_ROWS; r++)        \
        UNROLLED for (size_t p = 0; p < panels; p++) {      \
            FOR_PARTS(__VA_ARGS__)                          \
        }

/* sums[r][p] = the sum over the steps of row r times panel p, whose words are at words[step * TILE_PANELS + p].
 * Where a target multiplies unsigned bytes by signed ones, the rows are the unsigned ones unless the panel is. */
INLINE void multiply_exactly(vf sums[EXACT_ROWS][TILE_PANELS], word_rows rows, const vi *words, size_t steps,
                             const size_t panels, const code_form form, const int panel_is_unsigned)
{
    run_sum of_bytes[EXACT_ROWS][TILE_PANELS][PARTS];
    nu of_int16[EXACT_ROWS][TILE_PANELS][PARTS];
    FOR_EXACT_SUMS(of_bytes[r][p][i] = (run_sum){0}, of_int16[r][p][i] = (nu){0}, sums[r][p].part[i] = nf_splat(0))
    const vi *const end = words + steps * TILE_PANELS;
    OPAQUE(rows.data);
    do {
        FOR_EXACT_SUMS(
            const nu x = nu_splat(LOAD(uint32_t, rows.data + r * rows.row_stride)), w = words[p].part[i];
            if (form == AS_FLOATS) sums[r][p].part[i] = float_add(sums[r][p].part[i], (nf)x, (nf)w);
            else if (form == AS_INT16) of_int16[r][p][i] = int16_add(of_int16[r][p][i], x, w);
            else if (panel_is_unsigned) of_bytes[r][p][i] = run_add_by_splat(of_bytes[r][p][i], w, x);
            else of_bytes[r][p][i] = run_add(of_bytes[r][p][i], x, w))
        rows.data += rows.step_stride, words += TILE_PANELS;
    } while (words != end);
    if (form != AS_FLOATS)
        FOR_EXACT_SUMS(sums[r][p].part[i] =
                           nf_from_ints((ni)(form == AS_INT16 ? of_int16[r][p][i] : run_total(of_bytes[r][p][i]))))
}

#endif
