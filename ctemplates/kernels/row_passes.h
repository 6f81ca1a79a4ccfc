/* Several passes along the same rows, such as a normalisation, the search for each row's peak, and the rounding.
 *
 * A block of a few rows goes through all the passes while it is in the first cache. What only the passes read lives
 * in scratch, a block at a time, and never reaches memory.
 */
#ifndef OCTAVO_ROW_PASSES_H
#define OCTAVO_ROW_PASSES_H

#include "kernels/stage.h"

/* Rows of floats: all of a tensor's, or only the current block's. The stride is in floats. */
typedef struct {
    float *data;
    size_t stride;
    int is_block;
} float_rows;

typedef enum {
    ROW_MEANS,
    ROW_GAINS, /* 1 / sqrt(mean((x - centre)^2) + epsilon) */
    ROW_PEAKS,
    ROW_STAGE,
} row_pass_kind;

/* All but a stage turn each row of `source` into one number of `target`. */
typedef struct {
    row_pass_kind kind;
    size_t columns;
    float_rows source, target;
    const float *centres; /* of the block, or NULL for zeros */
    float epsilon;
    stage body;
} row_pass;

typedef struct {
    size_t rows, block_rows, count;
    const row_pass *passes;
} row_passes_args;
void KERNEL(row_passes)(const row_passes_args *, const worker *);

#endif
