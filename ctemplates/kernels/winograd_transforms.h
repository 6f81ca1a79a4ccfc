/* Winograd's three transforms along one axis, for any vector type. Each reads every `from`th vector of `source`, and
 * writes every `to`th of `target`. */
#ifndef OCTAVO_WINOGRAD_TRANSFORMS_H
#define OCTAVO_WINOGRAD_TRANSFORMS_H

/* F(4, 3), for the points 0, 1, -1, 2, -2 and infinity. The filter's transform is 24 times the textbook's, but for its
 * last row, which is 6 times so as to fit 16 bits; the output's makes up that 4. */
#define FILTER_4(type, source, from, target, to)                                                          \
    do {                                                                                                  \
        const type *const g = source, ends = g[0] + g[2 * from], spread = g[0] + 4 * g[2 * from];         \
        type *const u = target;                                                                           \
        u[0] = 6 * g[0], u[5 * to] = 6 * g[2 * from];                                                     \
        u[to] = -(4 * (ends + g[from])), u[2 * to] = 4 * (g[from] - ends);                                \
        u[3 * to] = spread + 2 * g[from], u[4 * to] = spread - 2 * g[from];                               \
    } while (0)

#define INPUT_4(type, source, from, target, to)                                                           \
    do {                                                                                                  \
        const type *const d = source, even = d[4 * from] - 4 * d[2 * from], odd = d[3 * from] - 4 * d[from]; \
        const type far_even = d[4 * from] - d[2 * from], far_odd = 2 * (d[3 * from] - d[from]);           \
        const type first = 4 * (d[0] - d[2 * from]) + far_even, last = d[5 * from] - d[3 * from] - 2 * far_odd; \
        type *const v = target;                                                                           \
        v[0] = first, v[to] = even + odd, v[2 * to] = even - odd;                                         \
        v[3 * to] = far_even + far_odd, v[4 * to] = far_even - far_odd, v[5 * to] = last;                 \
    } while (0)

#define OUTPUT_4(type, source, from, target, to)                                                          \
    do {                                                                                                  \
        const type *const m = source, near_sum = m[from] + m[2 * from], near_gap = m[from] - m[2 * from]; \
        const type far_sum = m[3 * from] + m[4 * from], far_gap = m[3 * from] - m[4 * from];              \
        type *const y = target;                                                                           \
        y[0] = m[0] + near_sum + far_sum, y[to] = near_gap + 2 * far_gap;                                 \
        y[2 * to] = near_sum + 4 * far_sum, y[3 * to] = near_gap + 4 * (2 * far_gap + m[5 * from]);       \
    } while (0)

/* F(2, 3), for the points 0, 1, -1 and infinity. The filter's transform is twice the textbook's. */
#define FILTER_2(type, source, from, target, to)                                                          \
    do {                                                                                                  \
        const type *const g = source, ends = g[0] + g[2 * from];                                          \
        type *const u = target;                                                                           \
        u[0] = 2 * g[0], u[to] = ends + g[from], u[2 * to] = ends - g[from], u[3 * to] = 2 * g[2 * from]; \
    } while (0)

#define INPUT_2(type, source, from, target, to)                                                           \
    do {                                                                                                  \
        const type *const d = source, d1 = d[from], d2 = d[2 * from];                                     \
        type *const v = target;                                                                           \
        v[0] = d[0] - d2, v[to] = d1 + d2, v[2 * to] = d2 - d1, v[3 * to] = d[3 * from] - d1;             \
    } while (0)

#define OUTPUT_2(type, source, from, target, to)                                                          \
    do {                                                                                                  \
        const type *const m = source, m1 = m[from], m2 = m[2 * from];                                     \
        type *const y = target;                                                                           \
        y[0] = m[0] + m1 + m2, y[to] = m1 - m2 + m[3 * from];                                             \
    } while (0)

#endif
