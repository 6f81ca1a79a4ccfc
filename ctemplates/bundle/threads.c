/* A pool of POSIX threads, and a clock. Nothing else in the library needs an operating system.
 *
 * Thread i first claims part i of a round, so that it finds its data in its own cache, and then any part that is
 * still free. The caller does the same, and so waits only for work that has begun: a thread that is asleep,
 * descheduled or lost in a fork delays nothing.
 */
#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "octavo.h"
#include "simd/cpu.h"

/* A wait spins for tens of microseconds, offers its core to others for hundreds, and then sleeps. */
enum { SPINS = 1024, YIELDS = 600 };
enum { APART = 128 }; /* bytes between what different threads write: CPUs fetch cache lines in pairs */

/* In round r, which is even, a part's state goes from r - 2 (free) to r - 1 (claimed) to r (done). */
typedef struct {
    atomic_size_t state;
    char padding[APART];
    struct pool *pool;
    pthread_t thread;
    char more_padding[APART];
} member;

typedef struct pool {
    octavo_threads api;
    pid_t process;
    char padding[APART];
    atomic_size_t round;
    void (*task)(void *, size_t);
    void *argument;
    atomic_int stopping;
    char more_padding[APART];
    atomic_int busy, has_sleepers;
    pthread_mutex_t lock;
    pthread_cond_t wakeup;
    char last_padding[APART];
    member members[]; /* the first stands for the caller */
} pool;

static void relax(size_t attempt)
{
    if (attempt < SPINS)
        SPIN_HINT();
    else
        sched_yield();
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
    pthread_mutex_lock(&self->lock);
    /* Either this thread sees the new round, or the one that starts it sees the flag. */
    while (atomic_store(&self->has_sleepers, 1), (round = atomic_load(&self->round)) == last)
        pthread_cond_wait(&self->wakeup, &self->lock);
    pthread_mutex_unlock(&self->lock);
    return round;
}

static void *work(void *argument)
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
    return NULL;
}

static size_t start_round(pool *self)
{
    const size_t round = atomic_fetch_add(&self->round, 2) + 2;
    /* After a fork there is nobody to wake, and the lock may be held for ever. */
    if (atomic_load(&self->has_sleepers) && atomic_exchange(&self->has_sleepers, 0) && getpid() == self->process) {
        pthread_mutex_lock(&self->lock);
        pthread_mutex_unlock(&self->lock); /* whoever set the flag is now waiting, or has seen the round */
        pthread_cond_broadcast(&self->wakeup);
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
    if (getpid() == self->process) {
        atomic_store(&self->stopping, 1);
        start_round(self);
        for (size_t i = 1; i < members; i++)
            pthread_join(self->members[i].thread, NULL);
        pthread_cond_destroy(&self->wakeup);
        pthread_mutex_destroy(&self->lock);
    }
    free(self);
}

OCTAVO_API octavo_threads *KERNEL(threads_start)(size_t count)
{
    pool *self = count && count <= UINT16_MAX ? calloc(1, sizeof(pool) + count * sizeof(member)) : NULL;
    if (!self)
        return NULL;
    self->api = (octavo_threads){count, run};
    self->process = getpid();
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->wakeup, NULL);
    for (size_t i = 1; i < count; i++) {
        self->members[i].pool = self;
        if (pthread_create(&self->members[i].thread, NULL, work, &self->members[i])) {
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

OCTAVO_API int64_t KERNEL(nanoseconds)(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
