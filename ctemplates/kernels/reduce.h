/* Reductions of one plane of a walk. Its rows are what is combined, and each column gives one result.
 *
 * `_across` needs adjacent columns, and `_along` adjacent rows; `_numbers` takes anything, one element at a time.
 */
#ifndef OCTAVO_REDUCE_H
#define OCTAVO_REDUCE_H

#include "kernels/numbers.h"
#include "kernels/walk.h"

/* Rows that are combined before they join the total. Long sums round less, and memory is read in a few streams. */
enum { CHUNK = 16 };

INLINE vf fold_vectors(const uint8_t *source, ptrdiff_t step, size_t count, size_t lanes, combiner how)
{
    vf total = vf_identity(how);
    for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++)
        total = vf_combine(how, vf_load_some((const float *)(source + i * step), lanes), total);
    return total;
}

INLINE number fold_numbers(const uint8_t *source, ptrdiff_t step, size_t count, number_type type, combiner how)
{
    number total = number_identity(type, how);
    for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++)
        total = number_combine(type, how, number_load(type, source + i * step), total);
    return total;
}

INLINE float fold_lanes(vf x, combiner how) { FOLD_LANES(x, vf_combine(how, a, b)); }

/* Combines adjacent floats. */
INLINE float fold_run(const uint8_t *source, size_t count, combiner how)
{
    if (count < LANES)
        return fold_numbers(source, sizeof(float), count, NUMBER_TYPE('f', 4), how).real;
    const vf last = vf_combine(how, vf_load((const float *)source + count - LANES), vf_identity(how));
    vf total = vf_Where(vf_first_lanes(LANES - count % LANES), vf_identity(how), last);
    for (size_t done = 0; done < count / LANES; done += CHUNK) {
        const size_t vectors = size_min(CHUNK, count / LANES - done);
        total = vf_combine(how, fold_vectors(source + done * sizeof(vf), sizeof(vf), vectors, LANES, how), total);
    }
    return fold_lanes(total, how);
}

INLINE void reduce_along(box plane, combiner how)
{
    for (size_t column = 0; column < plane.columns.count; column++) {
        const float total = fold_run(box_source(plane, 0, column), plane.rows.count, how);
        STORE(float, box_target(plane, 0, column), how == COMBINE_MEAN ? total / (float)plane.rows.count : total);
    }
}

INLINE void reduce_chunk(box plane, size_t row, size_t column, size_t lanes, combiner how)
{
    float *target = (float *)plane.target + column;
    const size_t count = size_min(CHUNK, plane.rows.count - row);
    vf total = fold_vectors(box_source(plane, row, column), plane.rows.from, count, lanes, how);
    if (row)
        total = vf_combine(how, total, vf_load_some(target, lanes));
    if (how == COMBINE_MEAN && row + count == plane.rows.count)
        total = vf_Div(total, vf_splat((float)plane.rows.count));
    vf_store_some(target, total, lanes);
}

INLINE void reduce_across(box plane, combiner how)
{
    const size_t whole = plane.columns.count / LANES * LANES;
    for (size_t row = 0; row < size_max(plane.rows.count, 1); row += CHUNK) {
        for (size_t column = 0; column < whole; column += LANES)
            reduce_chunk(plane, row, column, LANES, how);
        if (whole < plane.columns.count)
            reduce_chunk(plane, row, whole, plane.columns.count - whole, how);
    }
}

/* The mean of integers is a float. */
INLINE void reduce_numbers(box plane, number_type type, combiner how)
{
    for (size_t column = 0; column < plane.columns.count; column++) {
        const number total = fold_numbers(box_source(plane, 0, column), plane.rows.from, plane.rows.count, type, how);
        if (how == COMBINE_MEAN)
            STORE(float, box_target(plane, 0, column), (float)total.whole / (float)plane.rows.count);
        else
            number_store(type, box_target(plane, 0, column), total);
    }
}

/* Combines blocks of integers, of `size` bytes and `step` apart, element by element. Compilers vectorise this. */
INLINE void fold_blocks(uint8_t *totals, const uint8_t *source, size_t size, ptrdiff_t step, size_t count,
                        number_type type, combiner how)
{
    for (size_t at = 0; at < size; at += type.size)
        number_store(type, totals + at, number_identity(type, how));
    for (ptrdiff_t i = 0; i < (ptrdiff_t)count; i++)
        for (size_t at = 0; at < size; at += type.size) {
            const number x = number_load(type, source + i * step + at);
            number_store(type, totals + at, number_combine(type, how, x, number_load(type, totals + at)));
        }
}

INLINE void reduce_integers_along(box plane, number_type type, combiner how)
{
    enum { BLOCK = 128 };
    const size_t lanes = BLOCK / type.size, blocks = plane.rows.count / lanes, rest = plane.rows.count % lanes;
    for (size_t column = 0; column < plane.columns.count; column++) {
        number total = fold_numbers(box_source(plane, blocks * lanes, column), type.size, rest, type, how);
        if (blocks) {
            uint8_t totals[BLOCK];
            fold_blocks(totals, box_source(plane, 0, column), BLOCK, BLOCK, blocks, type, how);
            total = number_combine(type, how, fold_numbers(totals, type.size, lanes, type, how), total);
        }
        number_store(type, box_target(plane, 0, column), total);
    }
}

INLINE void reduce_integers_across(box plane, number_type type, combiner how)
{
    enum { BLOCK = 32 };
    const size_t lanes = BLOCK / type.size;
    if (plane.columns.count < lanes) {
        reduce_numbers(plane, type, how);
        return;
    }
    for (size_t next = 0; next < plane.columns.count; next += lanes) {
        const size_t column = size_min(next, plane.columns.count - lanes);
        uint8_t totals[BLOCK];
        fold_blocks(totals, box_source(plane, 0, column), BLOCK, plane.rows.from, plane.rows.count, type, how);
        copy_bytes(box_target(plane, 0, column), totals, BLOCK);
    }
}

/* The means of 16 * `vectors` columns of under 2^23 codes. Sums of 128 fit in 16 bits. */
INLINE void mean_code_columns(box plane, size_t column, int vectors)
{
    typedef int16_t halves __attribute__((vector_size(NATIVE_BYTES / 2)));
    enum { MOST = 4 * LANES, SHORT_ROWS = 128 };
    ni totals[MOST / NATIVE_LANES] = {{0}};
    for (size_t first = 0; first < plane.rows.count; first += SHORT_ROWS) {
        ns sums[MOST / SHORT_LANES] = {{0}};
        for (size_t row = first; row < size_min(first + SHORT_ROWS, plane.rows.count); row++)
            UNROLLED for (int i = 0; i * SHORT_LANES < vectors * LANES; i++)
                sums[i] += ns_load_codes_over(box_source(plane, row, column) + i * SHORT_LANES,
                                              size_min(SHORT_LANES, vectors * LANES));
        UNROLLED for (int i = 0; i < vectors * PARTS; i++)
            totals[i] += __builtin_convertvector(LOAD(halves, (int16_t *)sums + i * NATIVE_LANES), ni);
    }
    UNROLLED for (int i = 0; i < vectors * PARTS; i++)
        STORE(nf, box_target(plane, 0, column) + i * NATIVE_BYTES, nf_from_ints(totals[i]) / (float)plane.rows.count);
}

INLINE void mean_codes_across(box plane, number_type type)
{
    if (plane.columns.count < LANES || plane.rows.count >> 23) {
        reduce_numbers(plane, type, COMBINE_MEAN);
        return;
    }
    size_t column = 0;
    for (; column + 4 * LANES <= plane.columns.count; column += 4 * LANES)
        mean_code_columns(plane, column, 4);
    for (; column < plane.columns.count; column += LANES)
        mean_code_columns(plane, size_min(column, plane.columns.count - LANES), 1);
}

/* A later row wins a tie: so to find the first, the rows are searched backwards. */
INLINE size_t row_to_search(box plane, size_t turn, int last) { return last ? turn : plane.rows.count - 1 - turn; }

INLINE void find_numbers(box plane, number_type type, combiner goal, int last)
{
    for (size_t column = 0; column < plane.columns.count; column++) {
        number best = number_identity(type, goal);
        size_t place = 0;
        for (size_t turn = 0; turn < plane.rows.count; turn++) {
            const size_t row = row_to_search(plane, turn, last);
            const number x = number_load(type, box_source(plane, row, column));
            place = number_reaches(type, goal, x, best) ? row : place;
            best = number_combine(type, goal, x, best);
        }
        STORE(int64_t, box_target(plane, 0, column), (int64_t)place);
    }
}

INLINE void find_along(box plane, combiner goal, int last)
{
    for (size_t column = 0; column < plane.columns.count; column++) {
        const float *run = (const float *)box_source(plane, 0, column);
        const float best = fold_run((const uint8_t *)run, plane.rows.count, goal);
        size_t turn = 0;
        while (turn < plane.rows.count && run[row_to_search(plane, turn, !last)] != best)
            turn++;
        const size_t place = turn < plane.rows.count ? row_to_search(plane, turn, !last) : 0;
        STORE(int64_t, box_target(plane, 0, column), (int64_t)place);
    }
}

/* There are under 2^32 rows. */
INLINE void find_across(box plane, combiner goal, int last)
{
    if (plane.columns.count < LANES) {
        find_numbers(plane, NUMBER_TYPE('f', 4), goal, last);
        return;
    }
    for (size_t next = 0; next < plane.columns.count; next += LANES) {
        const size_t column = size_min(next, plane.columns.count - LANES);
        vf best = vf_identity(goal), places = vf_splat(0); /* the bits of integers */
        for (size_t turn = 0; turn < plane.rows.count; turn++) {
            const size_t row = row_to_search(plane, turn, last);
            const vf x = vf_load((const float *)box_source(plane, row, column));
            const vf reaches = goal == COMBINE_MIN ? vf_LessOrEqual(x, best) : vf_LessOrEqual(best, x);
            FOR_PARTS(places.part[i] = nf_select((ni)reaches.part[i], (nf)nu_splat((uint32_t)row), places.part[i]))
            best = vf_combine(goal, x, best);
        }
        for (size_t lane = 0; lane < LANES; lane++)
            STORE(int64_t, box_target(plane, 0, column + lane), LOAD(uint32_t, (float *)&places + lane));
    }
}

INLINE void accumulate_numbers(box plane, number_type type, combiner how)
{
    for (size_t column = 0; column < plane.columns.count; column++) {
        number total = number_identity(type, how);
        for (size_t row = 0; row < plane.rows.count; row++) {
            total = number_combine(type, how, number_load(type, box_source(plane, row, column)), total);
            number_store(type, box_target(plane, row, column), total);
        }
    }
}

INLINE void accumulate_across(box plane, combiner how)
{
    if (plane.columns.count < LANES) {
        accumulate_numbers(plane, NUMBER_TYPE('f', 4), how);
        return;
    }
    for (size_t row = 0; row < plane.rows.count; row++)
        for (size_t next = 0; next < plane.columns.count; next += LANES) {
            const size_t column = size_min(next, plane.columns.count - LANES);
            const vf before = row ? vf_load((float *)box_target(plane, row - 1, column)) : vf_identity(how);
            const vf x = vf_load((const float *)box_source(plane, row, column));
            vf_store((float *)box_target(plane, row, column), vf_combine(how, x, before));
        }
}

#endif
