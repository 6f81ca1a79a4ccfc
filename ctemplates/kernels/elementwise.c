#include "kernels/elementwise.h"

void KERNEL(elementwise)(const elementwise_args *a, const worker *self)
{
    const int by_rows = a->rows >= 4 * self->parts;
    const span rows = by_rows ? share(self, a->rows, 1) : (span){0, a->rows};
    const span columns = by_rows ? (span){0, a->columns} : share(self, a->columns, 64);
    if (rows.first < rows.end && columns.first < columns.end)
        run_stage(&a->body,
                  (block){rows.first, rows.end - rows.first, columns.first, columns.end - columns.first, NULL, NULL});
}

void KERNEL(deliver)(const deliver_args *a, const worker *self)
{
    const span bytes = share(self, a->bytes, 64);
    if (bytes.first < bytes.end)
        __builtin_memcpy(a->target + bytes.first, a->source + bytes.first, bytes.end - bytes.first);
}

void KERNEL(check)(const check_args *a, const worker *self)
{
    if (a->exact ? a->value != 0 : a->value < 0)
        raise_fault(self);
}
