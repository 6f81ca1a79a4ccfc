/* Runs of codes times weights in plain 16-bit arithmetic, for 16-byte registers on a CPU with nothing better. */
#ifndef OCTAVO_SHORT_RUNS_H
#define OCTAVO_SHORT_RUNS_H

typedef uint16_t run_sum __attribute__((vector_size(16)));

INLINE run_sum run_start(nu x, nu w)
{
    const run_sum even_weights = (run_sum)((ns)((run_sum)w << 8) >> 8), odd_weights = (run_sum)((ns)w >> 8);
    return ((run_sum)x & 255) * even_weights + ((run_sum)x >> 8) * odd_weights;
}

INLINE run_sum run_add(run_sum sum, nu x, nu w) { return sum + run_start(x, w); }

#endif
