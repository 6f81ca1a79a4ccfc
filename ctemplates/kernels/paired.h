/* Paired products: two steps of a sum for one multiplication, by Winograd's identity of 1968,
 *
 *     x0 w0 + x1 w1 = (x0 + w1)(x1 + w0) - x0 x1 - w0 w1.
 *
 * A core such as Zen's has four vector pipes, of which two multiply. The other two take the additions, so a paired
 * step and a plain one fill all four, and cover three steps in the time of two. The last two terms are summed once for
 * each row and once for each filter. The result is the plain sum to the bit, so other cores run the plain loop.
 *
 * Each line of 16 steps is five such triples and one plain step; a shorter last line has as many triples as fit.
 *
 * Both brackets must fit their type, which codegen proves from the weights. For int16 that is all. The product of
 * bytes takes one unsigned and one signed, so with codes in 0..top, weights in -shift..shift and
 * top + 2 shift <= 255, the rows are copied with x0 + shift in place of x0, and x1 + shift - 128 in place of x1.
 */
#ifndef OCTAVO_PAIRED_H
#define OCTAVO_PAIRED_H

#include "kernels/tiles.h"

typedef struct {
    size_t rows, steps;
    int shift;
    uint8_t *copy; /* for codes: where the shifted rows go, which may be where they are */
    size_t copy_stride;
    int32_t *terms; /* for each row, the sum of -x0 x1 */
} row_pairing;

/* Returns the rows to multiply. */
typedef matrix row_pairer(matrix x, const row_pairing *);
row_pairer KERNEL(pair_rows_codes), KERNEL(pair_rows_int16);
multiplier KERNEL(multiply_paired_codes), KERNEL(multiply_paired_int16);

/* What a layer does on a CPU where pairing pays. */
typedef struct {
    const int *pays;
    row_pairer *pair_rows;
    multiplier *multiply;
    const int32_t *offsets; /* with the filters' terms */
    int shift;
} pairing;

INLINE int is_paired(const pairing *option) { return option && *option->pays; }

/* These two run when the model is loaded. */
typedef struct {
    int *target;
} pairing_pays_args;
void KERNEL(pairing_pays)(const pairing_pays_args *, const worker *);

typedef struct {
    const int *pays;
    const uint8_t *source;
    size_t panels, steps;
    int is_int16, shift;
    const int32_t *offsets; /* the plain loop's, or NULL */
    int32_t *target;
} paired_offsets_args;
void KERNEL(paired_offsets)(const paired_offsets_args *, const worker *);

#endif
