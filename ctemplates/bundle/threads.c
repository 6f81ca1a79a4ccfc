/* A pool of threads, and a clock. Nothing else in the library needs an operating system.
 *
 * Thread i first claims part i of a round, so that it finds its data in its own cache, and then any part that is
 * still free. The caller does the same, and so waits only for parts that have begun, never for a thread that is yet
 * to wake or was lost in a fork.
 */
#include "system.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "octavo.h"
#include "simd/cpu.h"

/* A wait spins for tens of microseconds, and offers its core to others for hundreds. An idle thread then sleeps.
 * The caller goes on for some milliseconds and then naps, since a yield gives nothing to a thread of lower priority. */
enum { SPINS = 1024, YIELDS = 600, CALLER_YIELDS = 20000 };
enum { APART = 128 }; /* bytes between what different threads write: CPUs fetch cache lines in pairs */

/* In round r, which is even, a part's state goes from r - 2 (free) to r - 1 (claimed) to r (done). */
typedef struct {
    atomic_size_t state;
    char padding[APART];
    struct pool *pool;
    thread thread;
    char more_padding[APART];
} member;

typedef struct pool {
    octavo_threads api;
    long process;
    char padding[APART];
    atomic_size_t round;
    void (*task)(void *, size_t);
    void *argument;
    atomic_int stopping;
    char more_padding[APART];
    atomic_int busy, has_sleepers;
    gate sleepers;
    char last_padding[APART];
    member members[]; /* the first stands for the caller */
} pool;

static void relax(size_t attempt)
{
    if (attempt < SPINS)
        SPIN_HINT();
    else if (attempt < SPINS + CALLER_YIELDS)
        yield_core();
    else
        nap();
}

static void claim_and_run(pool *self, size_t part, size_t round)
{
    atomic_size_t *state = &self->members[part].state;
    size_t unclaimed = round - 2;
    if (atomic_load_explicit(state, memory_order_relaxed) != unclaimed ||
        !atomic_compare_exchange_strong(state, &unclaimed, round - 1))
        return;
    self->task(self->argument, part); /* safe to read: the round cannot end before this part has */
    atomic_store_explicit(state, round, memory_order_release);
}

static size_t await_round(pool *self, size_t last)
{
    size_t round;
    for (size_t attempt = 0; attempt < SPINS + YIELDS; attempt++) {
        if ((round = atomic_load_explicit(&self->round, memory_order_acquire)) != last)
            return round;
        relax(attempt);
    }
    lock_gate(&self->sleepers);
    /* Either this thread sees the new round, or the one that starts it sees the flag. */
    while (atomic_store(&self->has_sleepers, 1), (round = atomic_load(&self->round)) == last)
        sleep_at_gate(&self->sleepers);
    unlock_gate(&self->sleepers);
    return round;
}

static thread_result THREAD_FUNCTION work(void *argument)
{
    member *me = argument;
    pool *self = me->pool;
    const size_t own = (size_t)(me - self->members);
    for (size_t round = 0; round = await_round(self, round), !atomic_load(&self->stopping);) {
        for (size_t part = own; part < self->api.count; part++)
            claim_and_run(self, part, round);
        for (size_t part = 1; part < own; part++)
            claim_and_run(self, part, round);
    }
    return 0;
}

static size_t start_round(pool *self)
{
    const size_t round = atomic_fetch_add(&self->round, 2) + 2;
    /* After a fork there is nobody to wake, and the lock may be held for ever. */
    if (atomic_load(&self->has_sleepers) && atomic_exchange(&self->has_sleepers, 0) &&
        this_process() == self->process) {
        lock_gate(&self->sleepers);
        unlock_gate(&self->sleepers); /* whoever set the flag is now waiting, or has seen the round */
        open_gate(&self->sleepers);
    }
    return round;
}

static void run(octavo_threads *threads, void (*task)(void *, size_t), void *argument)
{
    pool *self = (pool *)threads;
    if (atomic_exchange_explicit(&self->busy, 1, memory_order_acquire)) { /* another run has the threads */
        for (size_t part = 0; part < threads->count; part++)
            task(argument, part);
        return;
    }
    self->task = task, self->argument = argument;
    const size_t round = start_round(self);
    task(argument, 0);
    for (size_t part = 1; part < threads->count; part++)
        claim_and_run(self, part, round);
    for (size_t part = 1, attempt = 0; part < threads->count; part++)
        while (atomic_load_explicit(&self->members[part].state, memory_order_acquire) != round)
            relax(attempt++);
    atomic_store_explicit(&self->busy, 0, memory_order_release);
}

static void dissolve(pool *self, size_t members)
{
    if (this_process() == self->process) {
        atomic_store(&self->stopping, 1);
        start_round(self);
        for (size_t i = 1; i < members; i++)
            join_thread(self->members[i].thread);
        destroy_gate(&self->sleepers);
    }
    free(self);
}

OCTAVO_API octavo_threads *KERNEL(threads_start)(size_t count)
{
    pool *self = count && count <= UINT16_MAX ? calloc(1, sizeof(pool) + count * sizeof(member)) : NULL;
    if (!self)
        return NULL;
    self->api = (octavo_threads){count, run};
    self->process = this_process();
    make_gate(&self->sleepers);
    for (size_t i = 1; i < count; i++) {
        self->members[i].pool = self;
        if (!start_thread(&self->members[i].thread, work, &self->members[i])) {
            dissolve(self, i);
            return NULL;
        }
    }
    return &self->api;
}

OCTAVO_API void KERNEL(threads_stop)(octavo_threads *threads)
{
    if (threads)
        dissolve((pool *)threads, threads->count);
}

OCTAVO_API int64_t KERNEL(nanoseconds)(void) { return steady_nanoseconds(); }
