/* Preloaded into a private session: clears heap blocks when they are freed, and dead stack
 * before each wait and at intervals. It uses no signal and no thread, which programs notice. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define PAGE ((uintptr_t)4096) /* memaudit runs on no other size */
#define PAGES_PER_QUERY 512
#define LARGE_BLOCK (32 * PAGE)
/* Below a frame: the ABI's red zone, and the frames of the calls that do the clearing. */
#define STACK_MARGIN (PAGES_PER_QUERY + 1024)
#define INTERVAL_MS 100
#define FREES_PER_CLOCK_READ 1024
#define RARELY(condition) __builtin_expect(!!(condition), 0)

static void (*next_free)(void *);
static size_t (*next_size)(void *);

static __thread struct {
    uintptr_t low, high;
    uint64_t due_ms;
    int frees_left;
    int resolving;
} thread __attribute__((tls_model("initial-exec")));

/* Clear only pages that were ever touched; the session has no swap, so those are resident. */
static void clear_resident(uintptr_t low, uintptr_t high)
{
    unsigned char resident[PAGES_PER_QUERY];
    uintptr_t floor = low & -PAGE, top = (high + PAGE - 1) & -PAGE, step = PAGES_PER_QUERY;

    while (top > floor && step) {
        uintptr_t count = (top - floor) / PAGE < step ? (top - floor) / PAGE : step;
        uintptr_t base = top - count * PAGE;
        if (mincore((void *)base, count * PAGE, resident)) {
            /* The main stack is mapped only as far as it has grown. */
            step = count / 2;
            continue;
        }
        for (; count--; top -= PAGE) {
            uintptr_t start = top - PAGE < low ? low : top - PAGE, end = top < high ? top : high;
            if (resident[count] & 1)
                memset((void *)start, 0, end - start);
        }
    }
}

static __attribute__((noinline)) void clear_dead_stack(void)
{
    uintptr_t live = (uintptr_t)__builtin_frame_address(0) - STACK_MARGIN;
    int error = errno;
    stack_t alternate;

    /* On a coroutine's or a signal's stack, what lies below is not ours. */
    if (live > thread.low && live < thread.high && !sigaltstack(NULL, &alternate)
        && !(alternate.ss_flags & SS_ONSTACK))
        clear_resident(thread.low, live);
    errno = error;
}

static void clear_dead_stack_if_due(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    uint64_t now_ms = now.tv_sec * UINT64_C(1000) + now.tv_nsec / 1000000;
    if (now_ms >= thread.due_ms) {
        thread.due_ms = now_ms + INTERVAL_MS;
        clear_dead_stack();
    }
}

static void find_stack(void)
{
    pthread_attr_t attributes;
    void *low;
    size_t size;

    if (pthread_getattr_np(pthread_self(), &attributes))
        return;
    if (!pthread_attr_getstack(&attributes, &low, &size)) {
        thread.low = (uintptr_t)low;
        thread.high = thread.low + size;
    }
    pthread_attr_destroy(&attributes);
}

/* The allocator may be another library than libc. False while dlsym itself is freeing. */
static int find_allocator(void)
{
    if (thread.resolving)
        return 0;
    thread.resolving = 1;
    next_size = dlsym(RTLD_NEXT, "malloc_usable_size");
    __atomic_store_n(&next_free, dlsym(RTLD_NEXT, "free"), __ATOMIC_RELEASE);
    thread.resolving = 0;
    return 1;
}

static inline int has_allocator(void)
{
    return !RARELY(!__atomic_load_n(&next_free, __ATOMIC_ACQUIRE)) || find_allocator();
}

static inline void clear(void *block, size_t size)
{
    if (RARELY(size >= LARGE_BLOCK)) {
        int error = errno;
        clear_resident((uintptr_t)block, (uintptr_t)block + size);
        errno = error;
    } else {
        memset(block, 0, size);
    }
}

void free(void *block)
{
    if (!block || !has_allocator())
        return;
    clear(block, next_size(block));
    if (RARELY(--thread.frees_left < 0)) {
        thread.frees_left = FREES_PER_CLOCK_READ;
        clear_dead_stack_if_due();
    }
    next_free(block);
}

/* The allocator's own realloc would release the old bytes uncleared. */
void *realloc(void *block, size_t size)
{
    if (!block)
        return malloc(size);
    if (!size || !has_allocator()) {
        free(block);
        return NULL;
    }
    size_t held = next_size(block), roomy = held + held / 2;
    if (size <= held && size > held / 2)
        return block;
    /* Room to spare keeps growth by small steps from copying each time. */
    void *moved = size > held && size < roomy ? malloc(roomy) : NULL;
    if (!moved && !(moved = malloc(size)))
        return size <= held ? block : NULL;
    memcpy(moved, block, size < held ? size : held);
    free(block);
    return moved;
}

#define NEXT(name) \
    static __typeof__(name) *next; \
    if (RARELY(!next)) \
        next = dlsym(RTLD_NEXT, #name)

/* A wait may be long, so it does not leave the stack until the next interval. */
#define BEFORE(name, waits, type, parameters, arguments) \
    type name parameters \
    { \
        NEXT(name); \
        (waits) ? clear_dead_stack() : clear_dead_stack_if_due(); \
        return next arguments; \
    }

#define IS_LONG(time) (!(time) || (time)->tv_sec)
#define IS_LONG_MS(ms) ((ms) < 0 || (ms) >= 1000)
typedef const struct timespec *span;
typedef const sigset_t *mask;

BEFORE(read, 0, ssize_t, (int f, void *b, size_t n), (f, b, n))
BEFORE(pause, 1, int, (void), ())
BEFORE(sleep, 1, unsigned, (unsigned s), (s))
BEFORE(nanosleep, IS_LONG(t), int, (span t, struct timespec *r), (t, r))
BEFORE(clock_nanosleep, IS_LONG(t), int, (clockid_t c, int f, span t, struct timespec *r), (c, f, t, r))
BEFORE(poll, IS_LONG_MS(t), int, (struct pollfd *p, nfds_t n, int t), (p, n, t))
BEFORE(ppoll, IS_LONG(t), int, (struct pollfd *p, nfds_t n, span t, mask m), (p, n, t, m))
BEFORE(epoll_wait, IS_LONG_MS(t), int, (int f, struct epoll_event *e, int n, int t), (f, e, n, t))
BEFORE(epoll_pwait, IS_LONG_MS(t), int, (int f, struct epoll_event *e, int n, int t, mask m),
       (f, e, n, t, m))
BEFORE(select, IS_LONG(t), int, (int n, fd_set *r, fd_set *w, fd_set *e, struct timeval *t),
       (n, r, w, e, t))
BEFORE(pselect, IS_LONG(t), int, (int n, fd_set *r, fd_set *w, fd_set *e, span t, mask m),
       (n, r, w, e, t, m))

/* Below a coroutine's stack that is a local array lie the frames that will be resumed. */
static void note_context(const ucontext_t *context)
{
    uintptr_t stack = (uintptr_t)context->uc_stack.ss_sp;

    if (stack >= thread.low && stack < thread.high)
        thread.high = 0;
}

int swapcontext(ucontext_t *from, const ucontext_t *to)
{
    NEXT(swapcontext);
    note_context(to);
    return next(from, to);
}

int setcontext(const ucontext_t *to)
{
    NEXT(setcontext);
    note_context(to);
    return next(to);
}

struct start {
    void *(*routine)(void *);
    void *argument;
};

static void *start_thread(void *block)
{
    struct start start = *(struct start *)block;

    free(block);
    find_stack();
    void *result = start.routine(start.argument);
    /* The C library keeps an ended thread's stack for the next one. */
    clear_dead_stack();
    return result;
}

int pthread_create(pthread_t *id, const pthread_attr_t *options, void *(*routine)(void *), void *argument)
{
    NEXT(pthread_create);
    struct start *start = malloc(sizeof *start);
    if (!start)
        return EAGAIN;
    *start = (struct start){routine, argument};
    int error = next(id, options, start_thread, start);
    if (error)
        free(start);
    return error;
}

static __attribute__((constructor)) void start_process(void)
{
    find_stack();
}
