#include "kernels/sparse.h"
#include "kernels/panels.h"

enum { BAND_PANELS = 8, BAND = BAND_PANELS * LANES }; /* the filters that are summed at once */
enum { SEGMENT = 256 };                               /* channels: their weights for one band fill the first cache */
enum { SUM_ROWS = 56 };

/* A register of a panel's 16-bit sums has its first 8 filters in the even lanes, so that widening needs no shuffle. */
INLINE nu interleaved(const repacking *a, size_t panel_index, size_t k)
{
    const vi weights = panel_index < a->panels ? weights_at(a->source, a->depth, panel_index, k) : (vi){{{0}}};
    return (weights.part[0] & 0xFFFF) | weights.part[1] << 16;
}

void KERNEL(sparse_weights)(const repacking *a, const worker *self)
{
    const span bands = share(self, ceil_div(a->panels, BAND_PANELS), 1);
    nb *target = (nb *)((int8_t *)a->target + bands.first * a->depth * BAND);
    for (size_t band = bands.first; band < bands.end; band++)
        for (size_t k = 0; k < a->depth; k++)
            for (size_t index = band * BAND_PANELS; index < (band + 1) * BAND_PANELS; index += 2)
                *target++ = nb_narrow(interleaved(a, index, k), interleaved(a, index + 1, k));
}

typedef struct {
    uint32_t codes; /* the two of them, twice */
    uint8_t first, second, starts_run;
} pair;

/* Writes the channels whose codes are not zero, and up to three more bytes. */
static size_t find_codes(uint8_t *found, const uint8_t *codes, size_t channels)
{
    static const uint32_t places[16] = {0, 0,      1,      0x0100,   2,      0x0200,   0x0201,   0x020100,
                                        3, 0x0300, 0x0301, 0x030100, 0x0302, 0x030200, 0x030201, 0x03020100};
    size_t count = 0;
    for (uint32_t c = 0; c < channels; c += NATIVE_BYTES) {
        const uint32_t present = nb_nonzero_bits(LOAD(nb, codes + c));
        UNROLLED for (uint32_t k = 0; k < NATIVE_BYTES; k += 4) {
            STORE(uint32_t, found + count, places[present >> k & 15] + (c + k) * 0x01010101);
            count += (size_t)__builtin_popcount(present & 15u << k);
        }
    }
    return count;
}

/* Lists one segment of a pixel. Returns the end of the list, which starts a run too. */
static pair *list_pairs(pair *list, const uint8_t *codes, const uint8_t *peaks, size_t channels)
{
    uint8_t found[SEGMENT + 4];
    const size_t count = find_codes(found, codes, channels);
    uint32_t load = INT16_MAX;
    found[count] = 0;
    for (size_t k = 0; k < count; k += 2, list++) {
        const uint8_t first = found[k], second = found[k + 1];
        uint32_t both = codes[first] | (uint32_t)codes[second] << 8;
        uint32_t own = codes[first] * peaks[first] + codes[second] * peaks[second];
        if (__builtin_expect(own > INT16_MAX || k + 1 == count, 0))
            both = codes[first], own = both * peaks[first], k--;
        const uint32_t continues = load + own < INT16_MAX;
        load = (load & -continues) + own;
        list->codes = both * 0x10001, list->first = first, list->second = second, list->starts_run = !continues;
    }
    list->starts_run = 1;
    return list;
}

/* Adds a list's products to one row of each panel's sums. */
INLINE void add_pairs(vi *sums, const pair *list, const pair *end, const int8_t *weights)
{
    while (list != end) {
        nu run[BAND_PANELS] = {{0}};
        do {
            const nu codes = nu_splat(list->codes);
            const nb *first = (const nb *)(weights + list->first * BAND);
            const nb *second = (const nb *)(weights + list->second * BAND);
            UNROLLED for (size_t k = 0; k < BAND_PANELS / 2; k++)
                add_two_channels(run + 2 * k, codes, first[k], second[k]);
        } while (!(++list)->starts_run);
        UNROLLED for (size_t k = 0; k < BAND_PANELS; k++) {
            sums[k * SUM_ROWS].part[0] += (nu)((ni)(run[k] << 16) >> 16);
            sums[k * SUM_ROWS].part[1] += (nu)((ni)run[k] >> 16);
        }
    }
}

/* Where the list of each of a pixel's segments starts, and then where the last one ends. */
typedef const pair *const *pixel_lists;

INLINE size_t segments_of(const sparse_args *a) { return ceil_div(a->channels, SEGMENT); }
INLINE size_t taps_of(const sparse_args *a) { return a->input.y.kernel * a->input.x.kernel; }

static pixel_lists list_pixel(const sparse_args *a, const uint8_t *codes, uint8_t **free)
{
    const pair **const starts = (const pair **)*free;
    pair *end = (pair *)(starts + segments_of(a) + 1);
    starts[0] = end;
    for (size_t c = 0; c < a->channels; c += SEGMENT)
        starts[c / SEGMENT + 1] = end = list_pairs(end, codes + c, a->peaks + c, size_min(SEGMENT, a->channels - c));
    *free = (uint8_t *)(end + 1);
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
                add_pairs(sums + row, lists[0], lists[1], weights);
            }
            weights += bytes;
        }
}

static void compute_band(const sparse_args *a, const pixel_lists *met, size_t first, size_t count, size_t start)
{
    const size_t end = size_min(a->outputs, start + BAND);
    vi sums[BAND_PANELS * SUM_ROWS];
    for (size_t done = 0, rows; done < count; done += rows) {
        rows = even_piece(count - done, SUM_ROWS);
        for (size_t k = 0; k < BAND_PANELS; k++) {
            const vi offsets = start + k * LANES < end ? vi_load(a->offsets + start + k * LANES) : (vi){{{0}}};
            for (size_t row = 0; row < rows; row++)
                sums[k * SUM_ROWS + row] = offsets;
        }
        multiply_band(a, sums, met + done * taps_of(a), rows, a->weights + start * taps_of(a) * a->channels, !done);
        for (size_t column = start; column < end; column += LANES)
            run_stage(&a->finish, (block){first + done, rows, column, size_min(LANES, end - column),
                                          sums + (column - start) / LANES * SUM_ROWS, NULL});
    }
}

void KERNEL(sparse)(const sparse_args *a, const worker *self)
{
    enum { SHARING_WEIGHTS = 96 }; /* in rows: so few products use each weight that fetching it counts for much */
    const size_t positions = a->input.images * a->input.y.positions * a->input.x.positions;
    const region mine = KERNEL(share_grid)(self, positions, 1, SHARING_WEIGHTS, ceil_div(a->outputs, BAND));
    for (size_t first = mine.rows.first, count; first < mine.rows.end && mine.panels.first < mine.panels.end;
         first += count) {
        count = list_block(a, first, even_piece(mine.rows.end - first, a->block_rows), self->scratch);
        for (size_t band = mine.panels.first; band < mine.panels.end; band++)
            compute_band(a, (const pixel_lists *)self->scratch, first, count, band * BAND);
    }
}
