#include "kernels/paired.h"
#include "kernels/tile_loops.h"
#include "simd/cpu.h"

_Static_assert(NATIVE_LANES == LINE_STEPS, "a line of a row is one register, with a step in each lane");

/* A step's four codes or two int16, in each lane. */
INLINE nu add_elements(nu a, nu b, const int is_int16) { return is_int16 ? (nu)((ns)a + (ns)b) : (nu)((nb)a + (nb)b); }
INLINE nu add_products(nu sum, nu a, nu b, const int is_int16)
{
    return is_int16 ? int16_add(sum, a, b) : run_add(sum, a, b);
}

INLINE nu first_shifts(int shift) { return (nu)((nb){0} + (uint8_t)shift); }
INLINE nu second_shifts(int shift) { return (nu)((nb){0} + (uint8_t)(shift - 128)); }

void KERNEL(pairing_pays)(const pairing_pays_args *a, const worker *self)
{
    if (self->part == 0)
        *a->target = cpu_has_idle_adders();
}

/* A filter's term is what the paired product of a row of zeros has beyond that row's own term. */
void KERNEL(paired_offsets)(const paired_offsets_args *a, const worker *self)
{
    const span panels = share(self, *a->pays ? a->panels : 0, 1);
    const nu x0 = a->is_int16 ? (nu){0} : first_shifts(a->shift), x1 = a->is_int16 ? (nu){0} : second_shifts(a->shift);
    for (size_t p = panels.first; p < panels.end; p++) {
        nu paired = {0}, of_row = {0};
        for (size_t line = 0; line < a->steps; line += LINE_STEPS)
            for (size_t step = line; step + 3 <= size_min(a->steps, line + LINE_STEPS); step += 3) {
                const uint8_t *const w = a->source + (p * a->steps + step) * PANEL_STEP_BYTES;
                const nu w0 = LOAD(nu, w), w1 = LOAD(nu, w + PANEL_STEP_BYTES);
                paired = add_products(paired, add_elements(x0, w1, a->is_int16), add_elements(x1, w0, a->is_int16),
                                      a->is_int16);
                of_row = add_products(of_row, x0, x1, a->is_int16);
            }
        const nu plain = a->offsets ? LOAD(nu, a->offsets + p * LANES) : (nu){0};
        STORE(nu, a->target + p * LANES, plain - (paired - of_row));
    }
}

/* All bits are set in the lanes that hold x0 (place 0) or x1 (place 1), in a line of so many steps. */
INLINE nu lanes_of(uint32_t place, size_t steps)
{
    const nu lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (nu)(lane % 3 == place) & (nu)(lane < (uint32_t)(steps / 3 * 3));
}

INLINE nu shifts_of(int shift, size_t steps)
{
    return (first_shifts(shift) & lanes_of(0, steps)) | (second_shifts(shift) & lanes_of(1, steps));
}

INLINE void pair_rows(matrix x, const row_pairing *a, const int is_int16)
{
    const size_t whole_bytes = a->steps / LINE_STEPS * NATIVE_BYTES, last_steps = a->steps % LINE_STEPS;
    const nu shifts = shifts_of(a->shift, LINE_STEPS), firsts = lanes_of(0, LINE_STEPS);
    const nu last_shifts = shifts_of(a->shift, last_steps), last_firsts = lanes_of(0, last_steps);
    const row_pairing own = *a;
    for (size_t row = 0; row < own.rows; row++, x.data += x.stride) {
        nu products = {0};
        for (size_t at = 0; at < whole_bytes; at += NATIVE_BYTES) {
            nu line = LOAD(nu, x.data + at);
            if (!is_int16)
                STORE(nu, own.copy + row * own.copy_stride + at, line = add_elements(line, shifts, 0));
            products = add_products(products, line, nu_next_lanes(line), is_int16);
        }
        if (last_steps) {
            nu line = (nu)nb_load_some(x.data + whole_bytes, last_steps * STEP_BYTES);
            if (!is_int16)
                STORE(nu, own.copy + row * own.copy_stride + whole_bytes, line = add_elements(line, last_shifts, 0));
            products = add_products(products, line & last_firsts, nu_next_lanes(line), is_int16);
        }
        own.terms[row] = (int32_t)-nu_sum(products & firsts);
    }
}

matrix KERNEL(pair_rows_codes)(matrix x, const row_pairing *a)
{
    pair_rows(x, a, 0);
    return (matrix){a->copy, a->copy_stride};
}

matrix KERNEL(pair_rows_int16)(matrix x, const row_pairing *a)
{
    pair_rows(x, a, 1);
    return x;
}

#define LOAD_WEIGHTS(k)                                                                                  \
    FOR_TILE_PARTS(weights[k][i] = LOAD(nu, w + k * PANEL_STEP_BYTES + PART_BYTES(p->spacing)); PIN(weights[k][i]))
#define CODES(k) nu_splat(LOAD(uint32_t, tile_row(x, r, rows) + k * STEP_BYTES))
#define ADD_PAIRED()                                                                                     \
    const nu x0 = CODES(0), x1 = CODES(1);                                                               \
    FOR_TILE_PARTS(total[r][i] = add_products(total[r][i], add_elements(x0, weights[1][i], is_int16),    \
                                              add_elements(x1, weights[0][i], is_int16), is_int16))
#define ADD_PLAIN()                                                                                      \
    const nu x2 = CODES(2);                                                                              \
    FOR_TILE_PARTS(total[r][i] = add_products(total[r][i], x2, weights[2][i], is_int16))

/* The core spreads the two kinds best over its pipes if they take turns by row. But four panels' weights for three
 * steps do not fit in registers beside the sums. */
#define TRIPLE_STEP()                                                                                    \
    do {                                                                                                 \
        nu weights[3][TILE_PARTS];                                                                       \
        LOAD_WEIGHTS(0) LOAD_WEIGHTS(1)                                                                  \
        __builtin_prefetch((const void *)p->ahead, 0, 2);                                                \
        if (parts < MOST_TILE_PANELS) {                                                                  \
            LOAD_WEIGHTS(2)                                                                              \
            UNROLLED for (size_t r = 0; r < rows; r++) { ADD_PAIRED() ADD_PLAIN() }                      \
        } else {                                                                                         \
            UNROLLED for (size_t r = 0; r < rows; r++) { ADD_PAIRED() }                                  \
            __asm__ volatile("" : : : "memory"); /* or the next weights are loaded early, and spilt */   \
            LOAD_WEIGHTS(2)                                                                              \
            UNROLLED for (size_t r = 0; r < rows; r++) { ADD_PLAIN() }                                   \
        }                                                                                                \
        x.data += 3 * STEP_BYTES, w += 3 * PANEL_STEP_BYTES, p->ahead += 3 * p->pace;                    \
    } while (0)

INLINE void paired_tile(const size_t rows, const size_t parts, uint8_t *sums, size_t stride, matrix x, panel *p,
                        const int is_int16)
{
    nu total[LONE_ROWS(CODE_ROWS)][TILE_PARTS];
    if (p->resumes) {
        FOR_SUMS(total[r][i] = LOAD(nu, at))
    } else {
        FOR_SUMS(total[r][i] = LOAD(nu, p->offsets + i * NATIVE_LANES) + (uint32_t)p->row_terms[r])
        p->row_terms += rows;
    }
    const uint8_t *w = p->weights, *const end = w + p->steps * PANEL_STEP_BYTES;
    do {
        /* A plain step follows a line's triples. A second one at the very end counts as a line with none. */
        const uint8_t *const triples_end = end - w > (LINE_STEPS - 1) * PANEL_STEP_BYTES
                                               ? w + (LINE_STEPS - 1) * PANEL_STEP_BYTES
                                               : end - (size_t)(end - w) % (3 * PANEL_STEP_BYTES);
        while (w != triples_end)
            TRIPLE_STEP();
        if (w != end)
            TILE_STEP(total[r][i] = add_products(total[r][i], a, b, is_int16));
    } while (w != end);
    FOR_SUMS(STORE(nu, at, total[r][i]))
}

enum { WIDEST_ROWS = 4 }; /* by four panels: their sums, two steps of weights and the brackets take 28 registers */

#define paired_code_tile(...) paired_tile(__VA_ARGS__, 0)
#define paired_int16_tile(...) paired_tile(__VA_ARGS__, 1)

void KERNEL(multiply_paired_codes)(void *sums, size_t stride, matrix x, size_t rows, panel *p)
{
    stride = sizeof(vi);
    MULTIPLY_PANELS(paired_code_tile, CODE_ROWS, WIDEST_ROWS);
}

void KERNEL(multiply_paired_int16)(void *sums, size_t stride, matrix x, size_t rows, panel *p)
{
    MULTIPLY_PANELS(paired_int16_tile, CODE_ROWS, WIDEST_ROWS);
}
