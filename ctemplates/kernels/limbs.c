#include "kernels/limbs.h"
#include "kernels/panels.h"
#include "simd/shuffle.h"

enum { GROUP_STEPS = 8 };                     /* of a row, whose limbs fill a vector each */
enum { SLICE_STEPS = 128, CHUNK_ROWS = 24 };  /* that are split at once: 25 KB on the stack, with their sums */
enum { LEAST_STEPS = 16, LEAST_ROWS = 12 };   /* with fewer, splitting takes about what the products save */

/* Into an int8 panel of as many steps: the low limbs, and then the high ones. */
static void split_weights(vi *target, const uint8_t *weights, size_t steps)
{
    for (size_t pair = 0; pair < steps / 2; pair++, weights += 2 * PANEL_STEP_BYTES) {
        const vi first = vi_load(weights), second = vi_load(weights + PANEL_STEP_BYTES);
        FOR_PARTS(
            const ns a = (ns)first.part[i] + 128, b = (ns)second.part[i] + 128; /* a negative low limb borrows */
            const vb low = SHUFFLE(vb, a, b, 0, 2, 16, 18, 4, 6, 20, 22, 8, 10, 24, 26, 12, 14, 28, 30);
            const vb high = SHUFFLE(vb, a, b, 1, 3, 17, 19, 5, 7, 21, 23, 9, 11, 25, 27, 13, 15, 29, 31);
            target[pair].part[i] = (nu)(low ^ 128), target[steps / 2 + pair].part[i] = (nu)high)
    }
}

/* Into the limbs of x - LIMB_OFFSET, which are codes as the target reads them: the high ones, and then the low. */
static void split_rows(uint8_t *target, matrix x, size_t rows, size_t steps)
{
    const size_t values = 2 * steps;
    for (size_t row = 0; row < rows; row++, target += 2 * values, x.data += x.stride)
        for (size_t k = 0; k < values; k += sizeof(vb)) {
            const vb a = LOAD(vb, x.data + 2 * k), b = LOAD(vb, x.data + 2 * k + sizeof(vb));
            STORE(vb, target + k, vb_unzip(a, b, 1, 1) ^ (uint8_t)((uint16_t)LIMB_OFFSET >> 8));
            STORE(vb, target + values + k, vb_unzip(a, b, 1, 0) ^ (uint8_t)LIMB_OFFSET);
        }
}

/* What taking LIMB_OFFSET from the rows has taken from each sum. */
static vi offset_sums(const uint8_t *weights, size_t steps)
{
    const nu offsets = (nu)((ns){0} + LIMB_OFFSET);
    vi total = {{{0}}};
    for (size_t step = 0; step < steps; step++, weights += PANEL_STEP_BYTES) {
        FOR_PARTS(total.part[i] = int16_add(total.part[i], offsets, vi_load(weights).part[i]))
    }
    return total;
}

/* Adds the products of some steps, from the first of `x` and of `weights` on. `p` says what to prefetch. */
static void add_slice(uint8_t *sums, size_t stride, matrix x, size_t rows, const uint8_t *weights, size_t steps,
                      panel *p)
{
    vi limbs[SLICE_STEPS], highs[CHUNK_ROWS], crossed[CHUNK_ROWS], lows[CHUNK_ROWS];
    uint8_t codes[CHUNK_ROWS * SLICE_STEPS * STEP_BYTES];
    const vi missing = offset_sums(weights, steps);
    const size_t half = steps / 2;
    const matrix from_high = {codes, steps * STEP_BYTES}, from_low = {codes + half * STEP_BYTES, steps * STEP_BYTES};
    panel low = {.weights = (const uint8_t *)limbs, .steps = half, .columns = LANES, .ahead = (uintptr_t)limbs};
    panel high = low, both = low;
    low.offsets = (const int32_t *)&missing, high.weights = (const uint8_t *)(limbs + half);
    both.steps = steps, both.ahead = p->ahead, both.ahead_rows = p->ahead_rows;
    split_weights(limbs, weights, steps);
    for (size_t first = 0, count; first < rows; first += count) {
        count = next_rows(rows - first, CHUNK_ROWS);
        split_rows(codes, from_row(x, first), count, steps);
        KERNEL(multiply_codes)(highs, sizeof(vi), from_high, count, &high);
        KERNEL(multiply_codes)(crossed, sizeof(vi), from_high, count, &both);
        KERNEL(multiply_codes)(lows, sizeof(vi), from_low, count, &low);
        for (size_t row = 0; row < count; row++, sums += stride) {
            vi total = vi_load(sums);
            FOR_PARTS(total.part[i] += (highs[row].part[i] << 16) + (crossed[row].part[i] << 8) + lows[row].part[i])
            vi_store(sums, total);
        }
    }
    p->ahead = both.ahead;
}

void KERNEL(multiply_int16_by_limbs)(void *sums, size_t stride, matrix x, size_t rows, panel *p)
{
    if (rows < LEAST_ROWS || p->steps < LEAST_STEPS) {
        KERNEL(multiply_int16)(sums, stride, x, rows, p);
        return;
    }
    /* The sums start from the offsets, and from the steps that fill no group. */
    const size_t whole = p->steps / GROUP_STEPS * GROUP_STEPS;
    panel rest = *p;
    rest.steps -= whole, rest.weights += whole * PANEL_STEP_BYTES;
    if (rest.steps)
        KERNEL(multiply_int16)(sums, stride, (matrix){x.data + whole * STEP_BYTES, x.stride}, rows, &rest);
    else
        for (size_t row = 0; row < rows; row++)
            vi_store((uint8_t *)sums + row * stride, p->offsets ? vi_load(p->offsets) : (vi){{{0}}});
    for (size_t first = 0, steps; first < whole; first += steps) {
        steps = round_up(even_piece(whole - first, SLICE_STEPS), GROUP_STEPS);
        add_slice(sums, stride, (matrix){x.data + first * STEP_BYTES, x.stride}, rows,
                  p->weights + first * PANEL_STEP_BYTES, steps, p);
    }
}
