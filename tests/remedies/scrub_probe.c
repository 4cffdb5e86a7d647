/* Prints how many marked bytes are still where a secret was, after each way of dropping it. */
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#define MARK 0x5A
#define DEEP 300000

static __thread volatile char *deep;

static size_t marked(volatile char *memory, size_t size)
{
    size_t count = 0;
    /* Runs of eight, which no pointer that the allocator stores will imitate. */
    for (size_t at = 0; at + 8 <= size; at += 8)
        count += *(volatile long *)(memory + at) == 0x5A5A5A5A5A5A5A5A ? 8 : 0;
    return count;
}

static char *secret(size_t size)
{
    char *block = memset(malloc(size), MARK, size);
    /* A neighbour keeps the block from growing in place or going back to the kernel. */
    return malloc(size) ? block : NULL;
}

static void call_deep(void)
{
    char local[DEEP];
    deep = memset(local, MARK, 4096);
}

static void *wait_after_a_call(void *name)
{
    struct pollfd ready = {1, POLLOUT, 0};
    call_deep();
    poll(&ready, 1, -1);
    printf("%s %zu\n", (char *)name, marked(deep, 4096));
    return NULL;
}

static void coroutine(void)
{
    sleep(0);
}

static void *use_a_coroutine(void *unused)
{
    static char stack[65536];
    char live[4096];
    ucontext_t here, there;
    memset(live, MARK, sizeof live);
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    there.uc_link = &here;
    makecontext(&there, coroutine, 0);
    swapcontext(&here, &there);
    sleep(0);
    printf("live-stack %zu\n", marked(live, sizeof live));
    return unused;
}

int main(void)
{
    pthread_t thread;
    char *block, *moved;

    mallopt(M_MMAP_MAX, 0);
    puts("started 0");
    free(block = secret(200));
    printf("small %zu\n", marked(block, 200));
    free(block = secret(1 << 20));
    printf("large %zu\n", marked(block, 1 << 20));
    moved = realloc(block = secret(2 << 20), 8 << 20);
    printf("grown %zu\nlive-grown %zu\n", marked(block, 2 << 20), marked(moved, 2 << 20));
    moved = realloc(block = secret(40000), 64);
    printf("shrunk %zu\nlive-shrunk %zu\n", marked(block + 128, 39000), marked(moved, 64));

    wait_after_a_call("stack");
    pthread_create(&thread, NULL, wait_after_a_call, "thread-stack");
    pthread_join(thread, NULL);
    call_deep();
    usleep(300000);
    for (int round = 0; round < 2000; round++)
        free(malloc(8));
    printf("busy-stack %zu\n", marked(deep, 4096));
    use_a_coroutine(NULL);
}
