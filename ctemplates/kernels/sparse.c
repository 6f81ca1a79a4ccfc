#include "kernels/sparse.h"
#include "kernels/panels.h"

enum { BAND = SPARSE_BAND, SEGMENT = SPARSE_SEGMENT, BAND_PANELS = BAND / LANES };
enum { SPARSE_ROWS = 56 }; /* whose sums are kept at once: a 7x7 map's fit */

/* Each defines an `entry`, pack_band, list_codes and add_listed. */
#if NATIVE_BYTES == 64
#include "simd/sparse_avx512.h"
#else
#include "simd/sparse_avx2.h"
#endif

void KERNEL(sparse_weights)(const repacking *a, const worker *self)
{
    const span bands = share(self, ceil_div(a->panels, BAND_PANELS), 1);
    for (size_t band = bands.first; band < bands.end; band++)
        for (size_t k = 0; k < a->depth; k++) {
            vi panels[BAND_PANELS];
            for (size_t at = 0, index = band * BAND_PANELS; at < BAND_PANELS; at++, index++)
                panels[at] = index < a->panels ? weights_at(a->source, a->depth, index, k) : (vi){{{0}}};
            pack_band((int8_t *)a->target + (band * a->depth + k) * BAND, panels);
        }
}

/* Where the list of each of a pixel's segments starts, and then where the last one ends. */
typedef const entry *const *pixel_lists;

INLINE size_t segments_of(const sparse_args *a) { return ceil_div(a->channels, SEGMENT); }
INLINE size_t taps_of(const sparse_args *a) { return a->input.y.kernel * a->input.x.kernel; }

static pixel_lists list_pixel(const sparse_args *a, const uint8_t *codes, uint8_t **free)
{
    const entry **const starts = (const entry **)*free;
    entry *end = (entry *)(starts + segments_of(a) + 1);
    starts[0] = end;
    for (size_t c = 0; c < a->channels; c += SEGMENT)
        starts[c / SEGMENT + 1] = end = list_codes(end, codes + c, a->peaks + c, size_min(SEGMENT, a->channels - c));
    *free = (uint8_t *)starts + round_up((size_t)((uint8_t *)(end + 1) - (uint8_t *)starts), sizeof *starts);
    return starts;
}

/* Fills scratch with the lists that each tap meets at each position, as far as it has room. Returns how far. */
static size_t list_block(const sparse_args *a, size_t first, size_t count, uint8_t *scratch)
{
    enum { REMEMBERED = 512 };
    struct { const uint8_t *codes; pixel_lists lists; } known[REMEMBERED] = {{0}}, *memory;
    const feature_map *in = &a->input;
    pixel_lists *met = (pixel_lists *)scratch;
    uint8_t *free = (uint8_t *)(met + count * taps_of(a));
    size_t row = 0;
    for (; row < count && free <= scratch + a->room; row++) {
        const size_t line = (first + row) / in->x.positions, image = line / in->y.positions;
        const size_t top = line % in->y.positions * in->y.stride - in->y.before; /* these wrap outside the picture */
        const size_t left = (first + row) % in->x.positions * in->x.stride - in->x.before;
        for (size_t ky = 0, y = top; ky < in->y.kernel; ky++, y += in->y.dilation)
            for (size_t kx = 0, x = left; kx < in->x.kernel; kx++, x += in->x.dilation) {
                const int real = y < in->y.size && x < in->x.size;
                const size_t pixel = real ? (image * in->y.size + y) * in->x.size + x : REMEMBERED - 1;
                const uint8_t *const codes = real ? in->data + pixel * in->stride : in->padding;
                if ((memory = known + pixel % REMEMBERED)->codes != codes)
                    memory->codes = codes, memory->lists = list_pixel(a, codes, &free);
                *met++ = memory->lists;
            }
    }
    return row;
}

/* Adds the products with one band of filters to some rows of sums. A band that is `fresh` is prefetched. */
static void multiply_band(const sparse_args *a, vi *sums, const pixel_lists *met, size_t rows, const int8_t *weights,
                          int fresh)
{
    const size_t taps = taps_of(a), segments = segments_of(a);
    for (size_t tap = 0; tap < taps; tap++)
        for (size_t segment = 0; segment < segments; segment++) {
            const size_t bytes = size_min(SEGMENT, a->channels - segment * SEGMENT) * BAND;
            const size_t lines = fresh ? ceil_div(bytes / 64, rows) : 0;
            uintptr_t ahead = (uintptr_t)weights + bytes;
            for (size_t row = 0; row < rows; row++) {
                for (size_t line = 0; line < lines; line++, ahead += 64)
                    __builtin_prefetch((const void *)ahead, 0, 2);
                const pixel_lists lists = met[row * taps + tap] + segment;
                add_listed(sums + row, lists[0], lists[1], weights);
            }
            weights += bytes;
        }
}

static void compute_band(const sparse_args *a, const pixel_lists *met, size_t first, size_t count, size_t start)
{
    const size_t end = size_min(a->outputs, start + BAND);
    vi sums[BAND_PANELS * SPARSE_ROWS];
    prefetch_columns(&a->finish, start, end - start);
    for (size_t done = 0, rows; done < count; done += rows) {
        rows = even_piece(count - done, SPARSE_ROWS);
        for (size_t k = 0; k < BAND_PANELS; k++) {
            const vi offsets = start + k * LANES < end ? vi_load(a->offsets + start + k * LANES) : (vi){{{0}}};
            for (size_t row = 0; row < rows; row++)
                sums[k * SPARSE_ROWS + row] = offsets;
        }
        multiply_band(a, sums, met + done * taps_of(a), rows, a->weights + start * taps_of(a) * a->channels, !done);
        for (size_t column = start; column < end; column += LANES)
            run_stage(&a->finish, (block){first + done, rows, column, size_min(LANES, end - column),
                                          sums + (column - start) / LANES * SPARSE_ROWS, NULL});
    }
}

void KERNEL(sparse)(const sparse_args *a, const worker *self)
{
    enum { SHARING_WEIGHTS = 96 }; /* in rows: so few products use each weight that fetching it counts for much */
    const size_t positions = a->input.images * a->input.y.positions * a->input.x.positions;
    const region mine = share_grid(self, positions, 1, SHARING_WEIGHTS, ceil_div(a->outputs, BAND));
    for (size_t first = mine.rows.first, count; first < mine.rows.end && mine.panels.first < mine.panels.end;
         first += count) {
        count = list_block(a, first, even_piece(mine.rows.end - first, a->block_rows), self->scratch);
        for (size_t band = mine.panels.first; band < mine.panels.end; band++)
            compute_band(a, (const pixel_lists *)self->scratch, first, count, band * BAND);
    }
}
