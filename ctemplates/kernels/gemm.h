/* Dense and grouped convolutions, as the product of a matrix of input patches and panels of weights. */
#ifndef OCTAVO_GEMM_H
#define OCTAVO_GEMM_H

#include "kernels/grid.h"
#include "kernels/paired.h"
#include "kernels/patches.h"
#include "kernels/stage.h"

/* A layer's sums, short of where they go. A kernel may take one for a layer that feeds it. */
typedef struct {
    patching patches;
    multiplier *multiply;
    const uint8_t *weights;
    const int32_t *offsets;
    size_t steps, run;
    const pairing *paired; /* or NULL */
    size_t row_terms_at;   /* in scratch */
    stage finish;
} product;

/* Patches that are ready to be multiplied. */
typedef struct {
    matrix rows;
    const int32_t *terms; /* NULL unless they are paired */
} operand_rows;

/* Those of one group at some output positions, counted over all images. */
operand_rows KERNEL(ready_rows)(const product *, size_t group, size_t first, size_t count, uint8_t *scratch);

/* Multiplies some of the rows by the panel that `p` describes. */
INLINE void multiply_rows(const product *a, void *sums, operand_rows x, size_t first, size_t count, panel *p)
{
    p->row_terms = x.terms ? x.terms + first : NULL;
    (x.terms ? a->paired->multiply : a->multiply)(sums, PANEL_STEP_BYTES, from_row(x.rows, first), count, p);
}

/* Makes `p` describe `count` panels. What it prefetches stays as it is. */
INLINE void select_panels(panel *p, const product *a, operand_rows x, size_t index, size_t count, size_t columns)
{
    const int32_t *const offsets = x.terms ? a->paired->offsets : a->offsets;
    p->weights = a->weights + index * a->steps * PANEL_STEP_BYTES;
    p->steps = a->steps, p->run = a->run, p->columns = columns;
    p->offsets = offsets ? offsets + index * PANEL_COLUMNS : NULL;
    p->count = count, p->spacing = a->steps * PANEL_STEP_BYTES;
}

typedef struct {
    product layer;
    const product *shortcut; /* or NULL: a layer of the same shape, whose result only this one's stage reads */
    size_t group_outputs;
    size_t block_rows;  /* the patches that are gathered, and stay in the second cache, at once */
    size_t chunk_rows;  /* the sums of so many rows... */
    size_t band_panels; /* ...by so many panels wait for their stage, in the first cache */
    size_t sums_at, shortcut_sums_at; /* in scratch */
    size_t blank_steps; /* if padding is zero and may be skipped: the steps of one row of the kernel */
} gemm_args;
void KERNEL(gemm)(const gemm_args *, const worker *);

#endif
