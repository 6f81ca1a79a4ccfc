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
#define HIDDEN -1e30f        /* a mask below this leaves a key no weight beside any other */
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

/* One head of one query. */
typedef struct {
    const float *q, *mask;
    float *target;
    size_t keys; /* after so many, its mask hides them all */
    float gain, total;
} query;

/* Some queries that read one head of the cache. In each array, each of them has a row of `row_floats`. */
typedef struct {
    const cached_attention_args *a;
    size_t head, count, keys; /* the most keys that any of them sees */
    query queries[ROWS];
    float *scores, *sums, *totals;
    uint32_t *words;
} query_block;

/* Half of a prompt's keys lie in the future. Codes skip them; floats do not, so that a NaN there still shows. */
INLINE size_t visible_keys(const cached_attention_args *a, const float *mask)
{
    const size_t count = a->pair.kept + a->pair.added;
    if (!mask || !a->mask_strides[3] || !a->pair.has_codes)
        return count;
    for (size_t end = round_up(count, LANES); end; end -= LANES) {
        const vf shown = vf_Not(vf_Less(load_part(mask, end - LANES, count), vf_splat(HIDDEN)));
        if (vf_any(vf_And(shown, vf_first_lanes(size_min(LANES, count + LANES - end)))))
            return size_min(end, count);
    }
    return count;
}

/* Takes `count` rows from `first` on. The rows of a head are the queries, and within each, the heads of its group. */
static void find_queries(query_block *b, size_t first)
{
    const cached_attention_args *a = b->a;
    const size_t heads = a->pair.heads, batch = b->head / heads, leader = b->head % heads * a->group;
    const size_t *along = a->mask_strides;
    size_t token = first / a->group, member = first % a->group;
    b->keys = 0;
    for (size_t r = 0; r < b->count; r++) {
        query *each = &b->queries[r];
        const size_t place = (batch * a->queries + token) * heads * a->group + leader + member;
        each->q = a->q + place * a->pair.keys.depth;
        each->target = a->target + place * a->pair.values.depth;
        each->mask = a->mask ? a->mask + batch * along[0] + (leader + member) * along[1] + token * along[2] : NULL;
        each->keys = r && each->mask == each[-1].mask ? each[-1].keys : visible_keys(a, each->mask);
        b->keys = size_max(b->keys, each->keys);
        if (++member == a->group)
            member = 0, token++;
    }
}

/* Leaves exp(score - the largest) in `scores`, and their sum in each query's `total`. */
static void score(query_block *b)
{
    const cached_attention_args *a = b->a;
    const head_memory keys = head_of(&a->pair, &a->pair.keys, b->head);
    const int has_codes = a->pair.has_codes, mask_varies = a->mask_strides[3] != 0;
    const size_t depth = a->pair.keys.depth, steps = words_for(depth, has_codes), stride = a->row_floats;
    for (size_t r = 0; r < b->count; r++)
        b->queries[r].gain = a->scale * as_words(b->words + r * stride, b->queries[r].q, depth, has_codes);
    for (size_t key = 0; key < b->keys; key += WIDTH * LANES) {
        const product p = {b->scores + key, b->words, stride, keys.words + key * steps, LANES, steps * LANES, steps};
        multiply(&p, b->count, has_codes);
    }
    for (size_t r = 0; r < b->count; r++) {
        const query each = b->queries[r];
        float *scores = b->scores + r * stride;
        for (size_t key = 0; key < each.keys; key += LANES) {
            vf x = vf_Mul(vf_load(scores + key), vf_Mul(vf_load(keys.scales + key), vf_splat(each.gain)));
            if (each.mask)
                x = vf_Add(x, mask_varies ? load_part(each.mask, key, each.keys) : vf_splat(*each.mask));
            vf_store(scores + key, x);
        }
    }
    for (size_t r = 0; r < b->count; r++)
        b->queries[r].total = KERNEL(exponentiate)(b->scores + r * stride, b->queries[r].keys);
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
        scaled[v] = vf_splat(0);
        if (count > v * LANES) { /* what lies after the row may be subnormal, and slow */
            const size_t lanes = size_min(LANES, count - v * LANES);
            scaled[v] = vf_Mul(load_part(weights + v * LANES, 0, lanes), load_part(scales + v * LANES, 0, lanes));
        }
        sum = vf_Add(sum, scaled[v]);
    }
    const float total = vf_sum(sum);
    const vf gain = vf_splat(total > NEGLIGIBLE ? CODE_LENGTH / total : 0);
    UNROLLED for (size_t v = 0; v < BLOCK / LANES; v++)
        store_shorts((uint16_t *)words + v * LANES, rounded(vf_Mul(scaled[v], gain)));
    return total * (1 / CODE_LENGTH);
}

/* Stores each query's weighted mean of the values. */
static void average(const query_block *b)
{
    const cached_attention_args *a = b->a;
    const head_memory values = head_of(&a->pair, &a->pair.values, b->head);
    const int has_codes = a->pair.has_codes;
    const size_t depth = a->pair.values.depth, width = round_up(depth, LANES), stride = a->row_floats, rows = b->count;
    float *const sums = b->sums, *const totals = b->totals;
    for (size_t first = 0; first < b->keys; first += BLOCK) {
        const size_t steps = words_for(size_min(BLOCK, b->keys - first), has_codes);
        const uint32_t *words = values.words + words_for(first, has_codes) * width;
        float scales[ROWS];
        for (size_t r = 0; r < rows; r++) {
            const size_t count = size_min(BLOCK, size_max(b->queries[r].keys, first) - first);
            const float *weights = b->scores + r * stride + first;
            scales[r] = weights_as_words(b->words + r * stride, weights, values.scales + first, count, has_codes);
        }
        for (size_t d = 0; d < depth; d += WIDTH * LANES)
            multiply(&(product){sums + d, b->words, stride, words + d, width, LANES, steps}, rows, has_codes);
        for (size_t r = 0; r < rows; r++)
            for (size_t at = r * stride; at < r * stride + depth; at += LANES) {
                const vf before = first ? vf_load(totals + at) : vf_splat(0);
                vf_store(totals + at, vf_Add(before, vf_Mul(vf_load(sums + at), vf_splat(scales[r]))));
            }
    }
    for (size_t r = 0; r < rows; r++) {
        const query each = b->queries[r];
        const vf gain = vf_splat(1 / each.total);
        for (size_t d = 0; d < depth; d += LANES) {
            const vf mean = each.keys ? vf_Mul(vf_load(totals + r * stride + d), gain) : vf_splat(0);
            vf_store_some(each.target + d, mean, size_min(LANES, depth - d));
        }
    }
}

void KERNEL(cached_attention)(const cached_attention_args *a, const worker *self)
{
    const size_t rows = a->queries * a->group, floats = a->most_rows * a->row_floats;
    float *scratch = (float *)self->scratch;
    query_block b = {.a = a, .scores = scratch, .sums = scratch + floats, .totals = scratch + 2 * floats,
                     .words = (uint32_t *)(scratch + 3 * floats)};
    for (span mine = share(self, a->pair.batches * a->pair.heads * rows, 1); mine.first < mine.end;) {
        const size_t first = mine.first % rows;
        b.head = mine.first / rows;
        b.count = size_min(size_min(ROWS, a->most_rows), size_min(rows - first, mine.end - mine.first));
        find_queries(&b, first);
        score(&b);
        average(&b);
        mine.first += b.count;
    }
}
