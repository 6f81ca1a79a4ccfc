/* What the pool of threads needs from the operating system: POSIX, or Windows. Include it before any other header. */
#ifndef OCTAVO_SYSTEM_H
#define OCTAVO_SYSTEM_H

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <process.h>
#include <stdint.h>
#include <windows.h>

typedef HANDLE thread;
typedef unsigned thread_result;
#define THREAD_FUNCTION __stdcall

/* Threads sleep at a gate until another opens it. */
typedef struct {
    SRWLOCK lock;
    CONDITION_VARIABLE opened;
} gate;

static int start_thread(thread *made, thread_result(THREAD_FUNCTION *function)(void *), void *argument)
{
    *made = (HANDLE)_beginthreadex(NULL, 0, function, argument, 0, NULL);
    return *made != NULL;
}

static void join_thread(thread other)
{
    WaitForSingleObject(other, INFINITE);
    CloseHandle(other);
}

static void make_gate(gate *self) { *self = (gate){SRWLOCK_INIT, CONDITION_VARIABLE_INIT}; }
static void destroy_gate(gate *self) { (void)self; }
static void lock_gate(gate *self) { AcquireSRWLockExclusive(&self->lock); }
static void unlock_gate(gate *self) { ReleaseSRWLockExclusive(&self->lock); }
static void sleep_at_gate(gate *self) { SleepConditionVariableSRW(&self->opened, &self->lock, INFINITE, 0); }
static void open_gate(gate *self) { WakeAllConditionVariable(&self->opened); }

static void yield_core(void) { SwitchToThread(); }
static void nap(void) { Sleep(1); }
static long this_process(void) { return (long)GetCurrentProcessId(); }

static int64_t steady_nanoseconds(void)
{
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    const int64_t seconds = ticks.QuadPart / rate.QuadPart, rest = ticks.QuadPart % rate.QuadPart;
    return seconds * 1000000000 + rest * 1000000000 / rate.QuadPart;
}

#else
#define _DEFAULT_SOURCE
#define _DARWIN_C_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

typedef pthread_t thread;
typedef void *thread_result;
#define THREAD_FUNCTION

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t opened;
} gate;

/* A signal for the process goes to any thread that does not block it, so ours block all but those of their own faults.
 * A thread inherits its mask, and so has it from its first instruction. */
static int start_thread(thread *made, thread_result (*function)(void *), void *argument)
{
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGILL);
    sigdelset(&blocked, SIGFPE);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    const int error = pthread_create(made, NULL, function, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return !error;
}

static void join_thread(thread other) { pthread_join(other, NULL); }

static void make_gate(gate *self)
{
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->opened, NULL);
}

static void destroy_gate(gate *self)
{
    pthread_cond_destroy(&self->opened);
    pthread_mutex_destroy(&self->lock);
}

static void lock_gate(gate *self) { pthread_mutex_lock(&self->lock); }
static void unlock_gate(gate *self) { pthread_mutex_unlock(&self->lock); }
static void sleep_at_gate(gate *self) { pthread_cond_wait(&self->opened, &self->lock); }
static void open_gate(gate *self) { pthread_cond_broadcast(&self->opened); }

static void yield_core(void) { sched_yield(); }
static void nap(void) { nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL); }
static long this_process(void) { return (long)getpid(); }

static int64_t steady_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
#endif

#endif
