/* Unsigned keys that sort as numbers of any type do. */
#ifndef OCTAVO_RANK_KEYS_H
#define OCTAVO_RANK_KEYS_H

#include "kernels/numbers.h"
#include "kernels/rank.h"

/* The best has the smallest key, and NaN the largest. */
INLINE uint64_t rank_key(number_type type, combiner goal, number x)
{
    const uint64_t flip = goal == COMBINE_MAX ? UINT64_MAX : 0;
    if (type.kind == 'd') {
        const int64_t bits = (int64_t)from_double(as_double(x) + 0.0).whole; /* the two zeros tie */
        return as_double(x) == as_double(x) ? (uint64_t)(bits ^ (bits >> 63 | INT64_MIN)) ^ flip : UINT64_MAX;
    }
    if (type.kind != 'f')
        return x.whole ^ (uint64_t)(type.kind == 'i') << 63 ^ flip;
    const float real = x.real + 0.0f; /* the two zeros tie */
    const int32_t bits = LOAD(int32_t, &real);
    const uint32_t key = (uint32_t)(bits ^ (bits >> 31 | INT32_MIN)) ^ (uint32_t)flip;
    return real == real ? key : UINT32_MAX;
}

/* Whether a vector of floats is sure to lose against a key. */
INLINE int all_behind(const float *source, combiner goal, uint64_t bar)
{
    const int32_t key = (int32_t)(goal == COMBINE_MAX ? ~bar : bar), bits = key ^ (~key >> 31 | INT32_MIN);
    const vf x = vf_load(source), worst = vf_splat(LOAD(float, &bits));
    return !vf_any(vf_Not(goal == COMBINE_MAX ? vf_LessOrEqual(x, worst) : vf_LessOrEqual(worst, x)));
}

INLINE size_t scan_keys(const void *row, size_t *next, size_t size, uint64_t bar, ranked *found, size_t room,
                        number_type type, combiner goal)
{
    size_t i = *next, count = 0;
    while (i < size && count < room) {
        const size_t end = size_min(size, i + LANES);
        if (type.kind == 'f' && end - i == LANES && all_behind((const float *)row + i, goal, bar))
            i = end;
        for (; i < end && count < room; i++) {
            found[count] = (ranked){rank_key(type, goal, number_load(type, (const uint8_t *)row + i * type.size)), i};
            count += found[count].key <= bar;
        }
    }
    *next = i;
    return count;
}

#define RANK_SCANNER(name, ...)                                                                       \
    size_t name(const void *row, size_t *next, size_t size, uint64_t bar, ranked *found, size_t room) \
    {                                                                                                 \
        return scan_keys(row, next, size, bar, found, room, __VA_ARGS__);                             \
    }

#endif
