/* A stage is a generated loop that computes a run of elementwise operators, alone or on another kernel's results. */
#ifndef OCTAVO_STAGE_H
#define OCTAVO_STAGE_H

#include "kernels/step.h"
#include "layout.h"

/* A tensor that a stage reads or writes. Row r of the result meets its row r, or (r / repeat) % rows if it is
 * broadcast along some of the leading axes. */
typedef struct {
    const void *data;
    size_t stride, repeat, rows;
} operand;

/* The part of the result to compute. A kernel that ends in a stage hands over its own values in `source`: rows of
 * 16 lanes for a panel, or else one whole row. A stage that feeds a kernel leaves such rows in `kept`, and
 * one with a shortcut finds it there. */
typedef struct {
    size_t row, rows, column, columns;
    const void *source;
    float *kept;
} block;

typedef void stage_loop(const operand *, const block *);

typedef struct {
    stage_loop *loop;
    const operand *operands;
    uint32_t per_column; /* a bit for each of the first operands that has a float for each column, such as a bias */
} stage;

/* Each run reads those once, so they are in no near cache. A kernel can have them fetched while it multiplies. */
INLINE void prefetch_columns(const stage *self, size_t first, size_t count)
{
    for (uint32_t left = self->per_column; left; left &= left - 1) {
        const float *const data = self->operands[__builtin_ctz(left)].data;
        for (size_t column = first; column < first + count; column += PANEL_COLUMNS)
            __builtin_prefetch(data + column);
    }
}

INLINE void run_stage(const stage *self, block where) { self->loop(self->operands, &where); }

/* Follows a broadcast operand from row to row without dividing. */
typedef struct {
    size_t row, left;
} cursor;

INLINE cursor cursor_at(const operand *o, size_t row)
{
    return (cursor){row / o->repeat % o->rows, o->repeat - row % o->repeat};
}

INLINE void cursor_advance(cursor *at, const operand *o)
{
    if (--at->left == 0)
        *at = (cursor){at->row + 1 == o->rows ? 0 : at->row + 1, o->repeat};
}

#endif
