/* The body of every attention_head. Codegen instantiates it for each depth and pair of widths that a model has.
 *
 * The scores are computed transposed: a lane is a query, and a vector is a key. So a softmax never sums across lanes,
 * and its weights come out as the panel that the values are multiplied by.
 */
#ifndef OCTAVO_ATTENTION_HEAD_H
#define OCTAVO_ATTENTION_HEAD_H

#include "formulas.h"
#include "kernels/exact_products.h"
#include "kernels/integer_attention.h"
#include "simd/transpose.h"

/* The constants of one instance. */
typedef struct {
    size_t depth, value_depth, key_block;
    code_form score_form, value_form;
    float score_levels, weight_levels, value_levels, least_peak;
    int rough_exp, mask_by_query;
    int unsigned_bytes; /* the target multiplies unsigned bytes by signed ones; otherwise both are signed */
} head_format;

/* Keys are counted among the visible ones. Depths are filled up to whole vectors. */
typedef struct {
    const uint32_t *visible; /* [key]: its number among all keys */
    const float *biases;     /* [key] */
    vf *mask_columns;        /* [key among all][panel], if the mask differs between queries */
    uint8_t *key_codes;      /* [key][depth] */
    vf *query_gains;         /* along the depth: the keys' steps times the scale */
    vi *value_codes;         /* [word of keys], along the depth */
    vf *value_steps, *value_means;
    vf *value_offsets; /* [block of keys], along the depth: what signed bytes of weights lack */
    vf *query_columns; /* [depth] */
    vi *query_codes;   /* [word of depth][panel] */
    vf *scores;        /* [key of a block][panel] */
    vi *weight_codes;  /* [word of a block's keys][panel] */
    vf *sums;          /* [panel][depth] */
} head_scratch;

/* The state of a panel of 16 queries. */
typedef struct {
    vf step, offset; /* a score is (sum of products + offset) * step */
    vf best, total;  /* the largest score so far, and the sum of exp(score - best) */
    vf block_best, earlier_gain, block_gain;
} query_panel;

#define FOR_PANELS UNROLLED for (size_t p = 0; p < panels; p++)
#define LOWEST vf_splat(-__builtin_inff())

/* Up to 16 channels of every token of a head. */
typedef struct {
    const float *data;
    size_t stride, lanes;
} channels;

INLINE channels channels_at(const float *head, size_t heads, size_t depth, size_t first)
{
    return (channels){head + first, heads * depth, depth % LANES ? size_min(LANES, depth - first) : LANES};
}

/* Each token lies in another page, so a pass over them takes as many whole vectors as the registers allow. */
enum { WIDEST_BAND = 4 };
INLINE size_t band_vectors(size_t depth)
{
    return PARTS == 1 && depth % (4 * LANES) == 0 ? 4 : PARTS <= 2 && depth % (2 * LANES) == 0 ? 2 : 1;
}
#define FOR_BAND UNROLLED for (size_t b = 0; b < band; b++)

INLINE vf token_of(channels x, size_t token, size_t vector)
{
    return vf_load_some(x.data + token * x.stride + vector * LANES, x.lanes);
}

typedef struct {
    vf low, high, sum;
} summary;

INLINE void summarize(summary *seen, const size_t band, channels x, const uint32_t *tokens, size_t count)
{
    FOR_BAND seen[b] = (summary){vf_Neg(LOWEST), LOWEST, vf_splat(0)};
    for (size_t t = 0; t < count; t++)
        FOR_BAND {
            const vf value = token_of(x, tokens[t], b);
            seen[b] = (summary){vf_Min(value, seen[b].low), vf_Max(value, seen[b].high), vf_Add(seen[b].sum, value)};
        }
}

/* The largest distance from a centre. */
INLINE vf peak_around(vf centre, summary seen, const head_format f)
{
    const vf above = vf_Abs(vf_Sub(seen.high, centre)), below = vf_Abs(vf_Sub(seen.low, centre));
    return vf_Max(above, vf_Max(below, vf_splat(f.least_peak)));
}

INLINE size_t key_bytes(const head_format f) { return round_up(f.depth, LANES) * 4 / f.score_form; }

INLINE void round_keys(const integer_attention_args *a, const attention_task *task, head_scratch s, const head_format f)
{
    const vf levels = vf_splat(f.score_levels), half = vf_splat(0.5f);
    const size_t band = band_vectors(f.depth), filled = round_up(task->keys, EXACT_ROWS);
    for (size_t d = 0; d < f.depth; d += band * LANES) {
        const channels k = channels_at(task->own.k, a->heads, f.depth, d);
        summary seen[WIDEST_BAND];
        vf middle[WIDEST_BAND], gain[WIDEST_BAND];
        summarize(seen, band, k, s.visible, task->keys);
        FOR_BAND {
            middle[b] = vf_Add(vf_Mul(seen[b].high, half), vf_Mul(seen[b].low, half));
            const vf peak = peak_around(middle[b], seen[b], f);
            gain[b] = vf_Div(levels, peak);
            s.query_gains[d / LANES + b] = vf_Mul(vf_Div(peak, levels), vf_splat(a->scale));
        }
        for (size_t key = 0; key < filled; key++) {
            const size_t token = s.visible[key];
            FOR_BAND {
                const vf centred = vf_Sub(token_of(k, token, b), middle[b]);
                store_codes(s.key_codes + key * key_bytes(f) + (d + b * LANES) * 4 / f.score_form,
                            carried_code(centred, gain[b], f.score_levels, f.score_form), f.score_form,
                            f.unsigned_bytes);
            }
        }
    }
}

INLINE void round_values(const integer_attention_args *a, const attention_task *task, head_scratch s,
                         const head_format f)
{
    const vf levels = vf_splat(f.value_levels);
    const size_t band = band_vectors(f.value_depth), vectors = ceil_div(f.value_depth, LANES);
    const size_t filled = round_up(task->keys, f.value_form);
    for (size_t d = 0; d < vectors; d += band) {
        const channels v = channels_at(task->own.v, a->heads, f.value_depth, d * LANES);
        summary seen[WIDEST_BAND];
        vf mean[WIDEST_BAND], gain[WIDEST_BAND], total[WIDEST_BAND];
        summarize(seen, band, v, s.visible, task->keys);
        FOR_BAND {
            mean[b] = vf_Div(seen[b].sum, vf_splat((float)task->keys));
            const vf peak = peak_around(mean[b], seen[b], f);
            gain[b] = vf_Div(levels, peak);
            s.value_means[d + b] = mean[b], s.value_steps[d + b] = vf_Div(peak, levels);
        }
        for (size_t first = 0; first < filled; first += f.key_block) {
            FOR_BAND total[b] = vf_splat(0);
            for (size_t key = first; key < size_min(filled, first + f.key_block); key += f.value_form) {
                size_t tokens[AS_BYTES];
                UNROLLED for (size_t c = 0; c < f.value_form; c++) tokens[c] = s.visible[key + c];
                FOR_BAND {
                    vf codes[AS_BYTES];
                    UNROLLED for (size_t c = 0; c < f.value_form; c++) {
                        const vf centred = vf_Sub(token_of(v, tokens[c], b), mean[b]);
                        codes[c] = carried_code(centred, gain[b], f.value_levels, f.value_form);
                        total[b] = vf_Add(total[b], code_value(codes[c], f.value_form));
                    }
                    s.value_codes[key / f.value_form * vectors + d + b] = as_word(codes, f.value_form, 0);
                }
            }
            if (f.value_form == AS_BYTES && !f.unsigned_bytes)
                FOR_BAND s.value_offsets[first / f.key_block * vectors + d + b] = vf_Mul(total[b], vf_splat(BYTE_BIAS));
        }
    }
}

/* Up to 16 tokens of a band, times its gains, as a vector for each channel. The last token fills the other lanes. */
INLINE void read_columns(vf *columns, size_t stride, const size_t band, channels x, span tokens, const vf *gains)
{
    vf rows[WIDEST_BAND][LANES];
    for (size_t r = 0; r < LANES; r++)
        FOR_BAND rows[b][r] = vf_Mul(token_of(x, size_min(tokens.first + r, tokens.end - 1), b), gains[b]);
    for (size_t b = 0; b < band; b++)
        vf_transpose(columns + b * LANES * stride, stride, rows[b]);
}

INLINE query_panel round_queries(const integer_attention_args *a, const attention_task *task, span queries,
                                 size_t panel, head_scratch s, const head_format f)
{
    const size_t band = band_vectors(f.depth);
    for (size_t d = 0; d < f.depth; d += band * LANES) {
        const channels q = channels_at(task->own.q, a->heads, f.depth, d);
        read_columns(s.query_columns + d, 1, band, q, queries, s.query_gains + d / LANES);
    }
    for (size_t key = 0; f.mask_by_query && key < a->keys; key += LANES) {
        const channels mask = {task->mask + key, a->mask_strides[2], size_min(LANES, a->keys - key)};
        const vf one = vf_splat(1);
        read_columns(s.mask_columns + key * TILE_PANELS + panel, TILE_PANELS, 1, mask, queries, &one);
    }
    vf peaks[2] = {vf_splat(f.least_peak), vf_splat(f.least_peak)}; /* two, to hide the latency */
    for (size_t d = 0; d < f.depth; d += 2)
        UNROLLED for (size_t c = 0; c < 2; c++) peaks[c] = vf_Max(vf_Abs(s.query_columns[d + c]), peaks[c]);
    const vf peak = vf_Max(peaks[0], peaks[1]), levels = vf_splat(f.score_levels), gain = vf_Div(levels, peak);
    vf total = vf_splat(0);
    for (size_t d = 0; d < f.depth; d += f.score_form) {
        vf codes[AS_BYTES], word_total = vf_splat(0);
        UNROLLED for (size_t c = 0; c < f.score_form; c++) {
            codes[c] = carried_code(s.query_columns[d + c], gain, f.score_levels, f.score_form);
            word_total = vf_Add(word_total, code_value(codes[c], f.score_form));
        }
        s.query_codes[d / f.score_form * TILE_PANELS + panel] = as_word(codes, f.score_form, 0);
        total = vf_Add(total, word_total);
    }
    return (query_panel){.step = vf_Div(peak, levels),
                         .offset = vf_Mul(total, vf_splat(-BYTE_BIAS)),
                         .best = vf_splat(-__FLT_MAX__),
                         .total = vf_splat(0)};
}

/* A head's tokens lie too far apart for the CPU to fetch them ahead by itself. */
typedef struct {
    head_tensors head;
    size_t heads, queries, keys, token, pace;
} lookahead;

INLINE void fetch_row(const float *head, const lookahead *ahead, size_t depth)
{
    UNROLLED for (size_t d = 0; d < depth; d += LANES)
        __builtin_prefetch(head + ahead->token * ahead->heads * depth + d, 0, 2);
}

INLINE void fetch_ahead(lookahead *ahead, const head_format f)
{
    for (size_t count = 0; count < ahead->pace; count++, ahead->token++) {
        if (ahead->token < ahead->keys)
            fetch_row(ahead->head.k, ahead, f.depth), fetch_row(ahead->head.v, ahead, f.value_depth);
        if (ahead->token < ahead->queries)
            fetch_row(ahead->head.q, ahead, f.depth), fetch_row(ahead->head.target, ahead, f.value_depth);
    }
}

/* A block's scores, and the largest of them. */
INLINE void score_block(query_panel *state, span keys, head_scratch s, lookahead *ahead, const size_t panels,
                        const head_format f)
{
    vf best[TILE_PANELS];
    FOR_PANELS best[p] = LOWEST;
    for (size_t first = keys.first; first < keys.end; first += EXACT_ROWS) {
        vf sums[EXACT_ROWS][TILE_PANELS];
        fetch_ahead(ahead, f);
        const word_rows rows = {s.key_codes + first * key_bytes(f), key_bytes(f), 4};
        multiply_exactly(sums, rows, s.query_codes, ceil_div(f.depth, f.score_form), panels, f.score_form, 0);
        vf *const scores = s.scores + (first - keys.first) * TILE_PANELS;
        UNROLLED for (size_t r = 0; r < EXACT_ROWS; r++)
            FOR_PANELS {
                vf sum = sums[r][p], mask = vf_splat(s.biases[first + r]);
                if (f.score_form == AS_BYTES && f.unsigned_bytes)
                    sum = vf_Add(sum, state[p].offset);
                if (f.mask_by_query)
                    mask = vf_Add(mask, s.mask_columns[s.visible[first + r] * TILE_PANELS + p]);
                const vf score = vf_Fma(sum, state[p].step, mask);
                scores[r * TILE_PANELS + p] = score, best[p] = vf_Max(score, best[p]);
            }
    }
    FOR_PANELS state[p].block_best = best[p];
}

/* The codes of a block's exponentials, and the gains that bring it and the blocks before to one scale. */
INLINE void weigh_block(query_panel *state, size_t words, head_scratch s, const size_t panels, const head_format f)
{
    /* As bytes, weights need no bias to be unsigned. */
    const vf origin = vf_splat(f.value_form == AS_BYTES ? 0x1p23f : code_origin(f.value_form));
    vf totals[TILE_PANELS], best[TILE_PANELS];
    FOR_PANELS totals[p] = vf_splat(0), best[p] = state[p].block_best;
    for (size_t word = 0; word < words; word++)
        FOR_PANELS {
            vf codes[AS_BYTES];
            UNROLLED for (size_t c = 0; c < f.value_form; c++) {
                const vf below = vf_Sub(s.scores[(word * f.value_form + c) * TILE_PANELS + p], best[p]);
                const vf weight = f.rough_exp ? vf_RoughExp(below) : vf_QuickExp(below);
                codes[c] = vf_Fma(weight, vf_splat(f.weight_levels), origin);
                totals[p] = vf_Add(totals[p], weight);
            }
            s.weight_codes[word * TILE_PANELS + p] = as_word(codes, f.value_form, f.unsigned_bytes);
        }
    FOR_PANELS {
        query_panel *const own = state + p;
        const vf overall = vf_Max(best[p], own->best);
        own->earlier_gain = vf_QuickExp(vf_Sub(own->best, overall));
        own->block_gain = vf_QuickExp(vf_Sub(best[p], overall));
        own->total = vf_Fma(totals[p], own->block_gain, vf_Mul(own->total, own->earlier_gain));
        own->best = overall;
    }
}

INLINE void add_values(const query_panel *state, size_t first_key, size_t words, head_scratch s, const size_t panels,
                       const head_format f)
{
    const size_t depth = round_up(f.value_depth, LANES);
    const uint8_t *const values = (const uint8_t *)s.value_codes + first_key / f.value_form * depth * 4;
    const float *const offsets = (const float *)s.value_offsets + first_key / f.key_block * depth;
    for (size_t d = 0; d < f.value_depth; d += EXACT_ROWS) {
        vf sums[EXACT_ROWS][TILE_PANELS];
        const word_rows rows = {values + d * 4, 4, depth * 4};
        multiply_exactly(sums, rows, s.weight_codes, words, panels, f.value_form, f.unsigned_bytes);
        UNROLLED for (size_t r = 0; r < EXACT_ROWS; r++)
            FOR_PANELS {
                vf sum = sums[r][p], *const kept = s.sums + p * depth + d + r;
                if (f.value_form == AS_BYTES && !f.unsigned_bytes)
                    sum = vf_Add(sum, vf_splat(offsets[d + r]));
                /* The first block holds the largest score so far, so its gain is 1, or 0 if its weights are. */
                *kept = first_key ? vf_Fma(sum, state[p].block_gain, vf_Mul(*kept, state[p].earlier_gain)) : sum;
            }
    }
}

INLINE void write_results(const integer_attention_args *a, const attention_task *task, span queries, const vf *sums,
                          vf total, head_scratch s, const head_format f)
{
    const vf gain = vf_Div(vf_splat(1), vf_Mul(total, vf_splat(f.weight_levels)));
    for (size_t d = 0; d < f.value_depth; d += LANES) {
        const channels place = channels_at(task->own.target, a->heads, f.value_depth, d);
        const vf step = s.value_steps[d / LANES], mean = s.value_means[d / LANES];
        vf columns[LANES], rows[LANES];
        UNROLLED for (size_t c = 0; c < LANES; c++) columns[c] = c < place.lanes ? vf_Mul(sums[d + c], gain) : gain;
        vf_transpose(rows, 1, columns);
        float *target = task->own.target + queries.first * place.stride + d;
        for (size_t r = 0; r < queries.end - queries.first; r++, target += place.stride)
            vf_store_some(target, vf_Fma(rows[r], step, mean), place.lanes);
    }
}

INLINE void attend_to_keys(query_panel *state, size_t keys, head_scratch s, lookahead *ahead, const size_t panels,
                           const head_format f)
{
    for (size_t first = 0; first < keys; first += f.key_block) {
        const size_t count = size_min(f.key_block, keys - first), words = ceil_div(count, f.value_form);
        score_block(state, (span){first, first + round_up(count, f.value_form)}, s, ahead, panels, f);
        weigh_block(state, words, s, panels, f);
        add_values(state, first, words, s, panels, f);
    }
}

INLINE void attend_head(const integer_attention_args *a, const attention_task *task, uint8_t *scratch,
                        const head_format f)
{
#define REGION(name) .name = (void *)(scratch + a->regions.name)
    const head_scratch s = {REGION(visible),     REGION(biases),        REGION(mask_columns),  REGION(key_codes),
                            REGION(query_gains), REGION(value_codes),   REGION(value_steps),   REGION(value_means),
                            REGION(value_offsets), REGION(query_columns), REGION(query_codes), REGION(scores),
                            REGION(weight_codes), REGION(sums)};
#undef REGION
    const size_t groups = ceil_div(task->queries.end - task->queries.first, TILE_PANELS * LANES);
    const size_t pace = ceil_div(size_max(a->queries, a->keys), groups * ceil_div(task->keys, EXACT_ROWS));
    lookahead ahead = {task->next, a->heads, a->queries, a->keys, 0, pace};
    round_keys(a, task, s, f);
    round_values(a, task, s, f);
    for (size_t first = task->queries.first; first < task->queries.end; first += TILE_PANELS * LANES) {
        const size_t panels = size_min(TILE_PANELS, ceil_div(task->queries.end - first, LANES));
        query_panel state[TILE_PANELS];
        span queries[TILE_PANELS];
        for (size_t p = 0; p < panels; p++) {
            queries[p] = (span){first + p * LANES, size_min(task->queries.end, first + (p + 1) * LANES)};
            state[p] = round_queries(a, task, queries[p], p, s, f);
        }
        if (TILE_PANELS > 1 && panels == 1)
            attend_to_keys(state, task->keys, s, &ahead, 1, f);
        else
            attend_to_keys(state, task->keys, s, &ahead, TILE_PANELS, f);
        for (size_t p = 0; p < panels; p++)
            write_results(a, task, queries[p], s.sums + p * round_up(f.value_depth, LANES), state[p].total, s, f);
    }
}

#define ATTENTION_HEAD(name, ...)                                                            \
    void name(const integer_attention_args *a, const attention_task *task, uint8_t *scratch) \
    {                                                                                        \
        attend_head(a, task, scratch, (head_format){__VA_ARGS__});                           \
    }

#endif
