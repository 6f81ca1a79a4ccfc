#include "kernels/matmul.h"
#include "kernels/grid.h"
#include "kernels/tiles.h"
#include "kernels/packing.h"
#include "simd/vector.h"

void KERNEL(matmul)(const matmul_args *a, const worker *self)
{
    const region mine = share_grid(self, a->batches * a->rows, 2, 8, ceil_div(a->columns, LANES));
    float *const packed = (float *)self->scratch;
    enum { CHUNK_ROWS = 96 }; /* the sums that wait for their stage: few enough to stay in the first cache */
    vf sums[CHUNK_ROWS];
    for (size_t first = mine.rows.first; first < mine.rows.end;) {
        const size_t batch = first / a->rows;
        const size_t end = size_min(size_min(mine.rows.end, (batch + 1) * a->rows), first + a->block_rows);
        for (size_t column = mine.panels.first * LANES; column < mine.panels.end * LANES; column += LANES) {
            const size_t columns = size_min(LANES, a->columns - column);
            KERNEL(pack_steps)(packed, a->b + batch * a->depth * a->b_stride + column, a->b_stride, columns, a->depth);
            for (size_t row = first; row < end; row += CHUNK_ROWS) {
                const size_t rows = size_min(CHUNK_ROWS, end - row);
                multiply_packed((float *)sums, LANES, a->a + row * a->a_stride, a->a_stride, rows, packed, a->depth);
                run_stage(&a->finish, (block){row, rows, column, columns, sums, NULL});
            }
        }
        first = end;
    }
}
