#include "kernels/cache.h"
#include "kernels/rows.h"
#include "simd/vector.h"

enum {
    ROWS = 4,                    /* queries that share each load from the cache */
    WIDTH = PARTS == 1 ? 4 : 1,  /* vectors of sums for each, to fill the registers */
    PREFETCH_BYTES = 8192,       /* a block ahead: far enough to hide the memory's latency */
    BLOCK = 64,                  /* tokens whose attention weights share a scale */
};
#define CODE_LENGTH 32000.0f /* rounding adds at most half a unit to each code, and the rest of int16 is room for it */
#define NEGLIGIBLE 1e-30f    /* counts as 0: its reciprocal would overflow */

typedef struct {
    float *scales;
    uint32_t *words;
} head_memory;

INLINE head_memory head_of(const cache_pair *pair, const cache *which, size_t head)
{
    const stream_cache *stream = which->stream;
    uint8_t *memory = !stream ? which->temporary : pair->restarts ? stream->spare : stream->memory;
    float *scales = (float *)(memory + head * which->head_bytes);
    return (head_memory){scales, (uint32_t *)(scales + pair->capacity)};
}

INLINE size_t words_for(size_t count, int has_codes) { return has_codes ? ceil_div(count, 2) : count; }

/* The nearest integers, in the low 16 bits of each lane: adding 1.5 * 2^23 leaves them there. */
INLINE vi rounded(vf x) { return vi_bits(vf_Add(x, vf_splat(12582912.0f))); }

INLINE void store_shorts(uint16_t *target, vi x)
{
    FOR_PARTS(STORE(nh, target + i * NATIVE_LANES, __builtin_convertvector(x.part[i], nh)))
}

INLINE vf load_part(const float *row, size_t first, size_t count)
{
    return first + LANES <= count ? vf_load(row + first) : vf_load_some(row + first, count - first);
}

/* Gives the scale of a row's codes, and sets the gain that makes them. */
INLINE float code_scale(const float *row, size_t count, float *gain)
{
    vf squares = vf_splat(0);
    for (size_t d = 0; d < count; d += LANES) {
        const vf x = load_part(row, d, count);
        squares = vf_Add(squares, vf_Mul(x, x));
    }
    const float total = vf_sum(squares), length = vf_Sqrt(vf_splat(total)).part[0][0];
    *gain = total > NEGLIGIBLE ? CODE_LENGTH / length : 0;
    return length * (1 / CODE_LENGTH);
}

/* Turns a key or a query into words, with room for whole vectors, and gives their scale. */
static float as_words(void *words, const float *row, size_t count, int has_codes)
{
    if (!has_codes) {
        copy_bytes(words, row, count * sizeof(float));
        return 1;
    }
    float gain;
    const float scale = code_scale(row, count, &gain);
    for (size_t d = 0; d < count; d += LANES)
        store_shorts((uint16_t *)words + d, rounded(vf_Mul(load_part(row, d, count), vf_splat(gain))));
    return scale;
}

static void put_key(head_memory head, size_t token, const float *key, size_t depth, int has_codes, uint8_t *scratch)
{
    const size_t count = words_for(depth, has_codes);
    uint32_t *column = head.words + token / LANES * count * LANES + token % LANES;
    head.scales[token] = as_words(scratch, key, depth, has_codes);
    for (size_t word = 0; word < count; word++)
        column[word * LANES] = LOAD(uint32_t, scratch + word * sizeof(uint32_t));
}

static void put_value(head_memory head, size_t token, const float *value, size_t depth, int has_codes)
{
    const size_t width = round_up(depth, LANES);
    if (!has_codes) {
        head.scales[token] = as_words(head.words + token * width, value, depth, 0);
        return;
    }
    float gain;
    uint32_t *words = head.words + token / 2 * width;
    head.scales[token] = code_scale(value, depth, &gain);
    for (size_t d = 0; d < depth; d += LANES) {
        vi codes = rounded(vf_Mul(load_part(value, d, depth), vf_splat(gain)));
        if (token % 2) {
            const vi before = vi_load(words + d);
            FOR_PARTS(codes.part[i] = codes.part[i] << 16 | (before.part[i] & 0xffff))
        }
        vi_store(words + d, codes);
    }
}

INLINE const float *token_of(const cache_pair *pair, const cache *which, size_t head, size_t token)
{
    if (token < pair->kept)
        return which->past + (head * pair->kept + token) * which->depth;
    const size_t row = head / pair->heads * pair->added + token - pair->kept;
    return which->added + (row * pair->heads + head % pair->heads) * which->depth;
}

void KERNEL(extend_cache)(const extend_cache_args *a, const worker *self)
{
    const cache_pair *pair = &a->pair;
    const cache *keys = &pair->keys, *values = &pair->values;
    const size_t first = keys->stream ? pair->kept : 0, end = pair->kept + pair->added;
    const span heads = share(self, pair->batches * pair->heads, 1);
    for (size_t head = heads.first; head < heads.end; head++) {
        const head_memory k = head_of(pair, keys, head), v = head_of(pair, values, head);
        for (size_t token = first; token < end; token++) {
            put_key(k, token, token_of(pair, keys, head, token), keys->depth, pair->has_codes, self->scratch);
            put_value(v, token, token_of(pair, values, head, token), values->depth, pair->has_codes);
        }
    }
    if (keys->stream && self->part == 0) {
        keys->stream->tokens = values->stream->tokens = (int64_t)end;
        keys->stream->restarted = values->stream->restarted = pair->restarts;
    }
}

/* sums[r][16 * w + lane] = the sum over s of x[r][s] * words[s * step_stride + w * vector_stride + lane]. */
typedef struct {
    float *sums;
    const uint32_t *x;
    size_t row_stride; /* of both */
    const uint32_t *words;
    size_t step_stride, vector_stride, steps;
} product;

INLINE void multiply_rows(product p, const size_t rows, const int has_codes)
{
    vi sums[ROWS][WIDTH];
    UNROLLED for (size_t r = 0; r < rows; r++)
        UNROLLED for (size_t w = 0; w < WIDTH; w++)
            sums[r][w] = vi_bits(vf_splat(0));
    for (size_t s = 0; s < p.steps; s++) {
        UNROLLED for (size_t w = 0; w < WIDTH; w++) {
            const uint32_t *source = p.words + s * p.step_stride + w * p.vector_stride;
            const vi words = vi_load(source);
            __builtin_prefetch((const void *)((uintptr_t)source + PREFETCH_BYTES));
            UNROLLED for (size_t r = 0; r < rows; r++) {
                const nu x = nu_splat(LOAD(uint32_t, p.x + r * p.row_stride + s));
                FOR_PARTS(nu *sum = &sums[r][w].part[i];
                          *sum = has_codes ? int16_add(*sum, x, words.part[i])
                                           : (nu)nf_fma((nf)x, (nf)words.part[i], (nf)*sum))
            }
        }
    }
    UNROLLED for (size_t r = 0; r < rows; r++)
        UNROLLED for (size_t w = 0; w < WIDTH; w++) {
            float *target = p.sums + r * p.row_stride + w * LANES;
            if (has_codes)
                vf_store(target, vf_from_ints(sums[r][w]));
            else
                vi_store(target, sums[r][w]);
        }
}

static void multiply(const product *p, size_t rows, int has_codes)
{
#define CASE(count) \
    case count: has_codes ? multiply_rows(*p, count, 1) : multiply_rows(*p, count, 0); break
    switch (rows) {
        CASE(1);
        CASE(2);
        CASE(3);
        CASE(4);
    }
}

/* Some rows of one head of the cache. Its rows are the queries, and within each, the heads of its group. */
typedef struct {
    const cached_attention_args *a;
    size_t head, first, count;
    /* Each has a row of `row_floats` for each of them. */
    float *scores, *sums, *totals;
    uint32_t *words;
    float score_totals[ROWS];
} row_block;

/* Which [depth] of q and of the result a row is. */
INLINE size_t place_of(const row_block *b, size_t r)
{
    const size_t group = b->a->group, heads = b->a->pair.heads, row = b->first + r;
    return ((b->head / heads * b->a->queries + row / group) * heads + b->head % heads) * group + row % group;
}

INLINE const float *mask_of(const row_block *b, size_t r)
{
    const size_t group = b->a->group, heads = b->a->pair.heads, row = b->first + r, *along = b->a->mask_strides;
    const size_t q_head = b->head % heads * group + row % group;
    return b->a->mask + b->head / heads * along[0] + q_head * along[1] + row / group * along[2];
}

/* Leaves exp(score - the largest) in `scores`. */
static void score(row_block *b)
{
    const cached_attention_args *a = b->a;
    const cache_pair *pair = &a->pair;
    const head_memory keys = head_of(pair, &pair->keys, b->head);
    const size_t depth = pair->keys.depth, steps = words_for(depth, pair->has_codes), count = pair->kept + pair->added;
    float gains[ROWS];
    for (size_t r = 0; r < b->count; r++) {
        const float *query = a->q + place_of(b, r) * depth;
        gains[r] = a->scale * as_words(b->words + r * a->row_floats, query, depth, pair->has_codes);
    }
    for (size_t key = 0; key < count; key += WIDTH * LANES) {
        const product p = {b->scores + key, b->words, a->row_floats, keys.words + key * steps, LANES, steps * LANES, steps};
        multiply(&p, b->count, pair->has_codes);
    }
    for (size_t r = 0; r < b->count; r++) {
        float *scores = b->scores + r * a->row_floats;
        const float *mask = a->mask ? mask_of(b, r) : NULL;
        for (size_t key = 0; key < count; key += LANES) {
            vf x = vf_Mul(vf_load(scores + key), vf_Mul(vf_load(keys.scales + key), vf_splat(gains[r])));
            if (mask)
                x = vf_Add(x, a->mask_strides[3] ? load_part(mask, key, count) : vf_splat(*mask));
            vf_store(scores + key, x);
        }
        b->score_totals[r] = KERNEL(exponentiate)(scores, count);
    }
}

/* A block's weights as words, and their scale. Their codes add up to CODE_LENGTH, so no sum of values overflows. */
INLINE float weights_as_words(uint32_t *words, const float *weights, const float *scales, size_t count, int has_codes)
{
    if (!has_codes) {
        copy_bytes(words, weights, count * sizeof(float));
        return 1;
    }
    vf scaled[BLOCK / LANES], sum = vf_splat(0);
    UNROLLED for (size_t v = 0; v < BLOCK / LANES; v++) {
        scaled[v] = vf_Mul(vf_load(weights + v * LANES), vf_load(scales + v * LANES));
        if (count < BLOCK)
            scaled[v] = vf_And(scaled[v], vf_first_lanes(count - size_min(count, v * LANES)));
        sum = vf_Add(sum, scaled[v]);
    }
    const float total = vf_sum(sum);
    const vf gain = vf_splat(total > NEGLIGIBLE ? CODE_LENGTH / total : 0);
    UNROLLED for (size_t v = 0; v < BLOCK / LANES; v++)
        store_shorts((uint16_t *)words + v * LANES, rounded(vf_Mul(scaled[v], gain)));
    return total * (1 / CODE_LENGTH);
}

/* Stores the weighted mean of the values. */
static void average(const row_block *b)
{
    const cached_attention_args *a = b->a;
    const cache_pair *pair = &a->pair;
    const head_memory values = head_of(pair, &pair->values, b->head);
    const size_t depth = pair->values.depth, width = round_up(depth, LANES), stride = a->row_floats;
    const size_t tokens = pair->kept + pair->added;
    for (size_t r = 0; r < b->count; r++)
        for (size_t d = 0; d < depth; d += LANES)
            vf_store(b->totals + r * stride + d, vf_splat(0));
    for (size_t first = 0; first < tokens; first += BLOCK) {
        const size_t count = size_min(BLOCK, tokens - first), steps = words_for(count, pair->has_codes);
        const uint32_t *words = values.words + words_for(first, pair->has_codes) * width;
        float scales[ROWS];
        for (size_t r = 0; r < b->count; r++)
            scales[r] = weights_as_words(b->words + r * stride, b->scores + r * stride + first, values.scales + first,
                                         count, pair->has_codes);
        for (size_t d = 0; d < depth; d += WIDTH * LANES)
            multiply(&(product){b->sums + d, b->words, stride, words + d, width, LANES, steps}, b->count, pair->has_codes);
        for (size_t r = 0; r < b->count; r++)
            for (size_t at = r * stride; at < r * stride + depth; at += LANES)
                vf_store(b->totals + at, vf_Add(vf_load(b->totals + at), vf_Mul(vf_load(b->sums + at), vf_splat(scales[r]))));
    }
    for (size_t r = 0; r < b->count; r++) {
        const vf gain = vf_splat(tokens ? 1 / b->score_totals[r] : 0);
        for (size_t d = 0; d < depth; d += LANES)
            vf_store_some(a->target + place_of(b, r) * depth + d, vf_Mul(vf_load(b->totals + r * stride + d), gain),
                          size_min(LANES, depth - d));
    }
}

void KERNEL(cached_attention)(const cached_attention_args *a, const worker *self)
{
    const size_t rows = a->queries * a->group, floats = a->most_rows * a->row_floats;
    float *scratch = (float *)self->scratch;
    row_block b = {.a = a, .scores = scratch, .sums = scratch + floats, .totals = scratch + 2 * floats,
                   .words = (uint32_t *)(scratch + 3 * floats)};
    for (span mine = share(self, a->pair.batches * a->pair.heads * rows, 1); mine.first < mine.end; mine.first += b.count) {
        b.head = mine.first / rows;
        b.first = mine.first % rows;
        b.count = size_min(size_min(ROWS, a->most_rows), size_min(rows - b.first, mine.end - mine.first));
        score(&b);
        average(&b);
    }
}
