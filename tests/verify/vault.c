/* Handles one secret, tidily or not:  vault SOURCE HABIT...
 * SOURCE is stdin, tty, none, env, arg=SECRET or file=PATH. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

static char secret[128];
static pthread_t first;

/* Byte by byte, so that no vector register is left holding it. */
static void copy(volatile char *to, const volatile char *from) {
    while ((*to++ = *from++)) {}
}

static void take(char *source) {
    if (!strcmp(source, "stdin")) {
        read(0, secret, sizeof secret - 1);
    } else if (!strcmp(source, "tty")) {
        int terminal = open("/dev/tty", O_RDWR);
        struct termios hidden;
        write(terminal, "Password: ", 10);
        tcgetattr(terminal, &hidden);
        hidden.c_lflag &= ~ECHO;
        tcsetattr(terminal, TCSAFLUSH, &hidden);
        read(terminal, secret, sizeof secret - 1);
    } else if (!strncmp(source, "file=", 5)) {
        read(open(source + 5, O_RDONLY), secret, sizeof secret - 1);
    } else if (strcmp(source, "none")) {
        char *given = source[0] == 'e' ? getenv("KEY") : source + 4;
        copy(secret, given);
        for (volatile char *each = given; *each; each++) *each = 0;
    }
}

static char *on_heap(size_t size) {
    char *chunk = malloc(size);
    copy(chunk, secret);
    malloc(1);
    return chunk;
}

static void *on_thread_heap(void *unused) {
    free(on_heap(2000));
    return unused;
}

static void on_stack(void) {
    char frame[32768];
    copy(frame, secret);
}

static void send_to(const char *path) {
    struct sockaddr_un address = {AF_UNIX};
    int connection = socket(AF_UNIX, SOCK_STREAM, 0);
    strcpy(address.sun_path, path);
    connect(connection, (struct sockaddr *)&address, sizeof address);
    write(connection, secret, sizeof secret);
}

/* The ways that allocators give pages back, other than munmap. */
static void give_back(const char *how) {
    char *pages = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    copy(pages + 4096, secret);
    if (!strcmp(how, "shrink")) mremap(pages, 8192, 4096, 0);
    else if (!strcmp(how, "move-over")) mremap(pages, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, pages + 4096);
    else mmap(pages, 8192, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

static void share(const char *how) {
    int segment = strncmp(how, "system-v", 8) ? -1 : shmget(IPC_PRIVATE, 8192, 0600);
    char *page = segment < 0 ? mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)
                             : shmat(segment, 0, 0);
    shmctl(segment, IPC_RMID, 0);
    copy(page + 4096, secret);
    if (!strcmp(how, "shared-tidily")) explicit_bzero(page, 8192);
    if (!strcmp(how, "shared-removed")) madvise(page, 8192, MADV_REMOVE);
    if (!strcmp(how, "system-v-split")) mprotect(page, 4096, PROT_NONE);
    segment < 0 ? munmap(page, 8192) : shmdt(page);
}

/* Keeps the secret in a page of its own, which it wipes before or after a child runs a program. */
static void start_programs(int wipe_early) {
    char *page = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int go[2];
    copy(page, secret);
    explicit_bzero(secret, sizeof secret);
    system("true");
    if (!vfork()) execlp("true", "true", NULL);
    pipe(go);
    if (!fork()) read(go[0], go, 1), execlp("true", "true", NULL);
    if (wipe_early) explicit_bzero(page, 4096);
    write(go[1], "", 1);
    while (wait(0) > 0) {}
    explicit_bzero(page, 4096);
}

/* Once the parent has wiped its copy, several children hold one page and run programs at once. */
static void start_programs_together(void) {
    char *page = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int go[2];
    copy(page, secret);
    explicit_bzero(secret, sizeof secret);
    pipe(go);
    /* So many that the kernel is still copying them when the next child is read. */
    static char *arguments[150000];
    for (int n = 0; n < 149999; n++) arguments[n] = "";
    for (int n = 0; n < 4; n++)
        if (!fork()) read(go[0], go, 1), execv("/bin/true", arguments);
    explicit_bzero(page, 4096);
    write(go[1], "four", 4);
    while (wait(0) > 0) {}
}

static void shrink_heap_in_child(void) {
    char *top = sbrk(8192);
    if (fork()) wait(0), _exit(0);
    take("stdin");
    copy(top + 4096, secret);
    sbrk(-8192);
}

static void *run_program(void *unused) {
    execlp("true", "true", NULL);
    return unused;
}

static void *outlive_main_thread(void *main_thread) {
    pthread_join(*(pthread_t *)main_thread, 0);
    write(1, "alone\n", 6);
    pause();
    return 0;
}

/* These two call the kernel as a 32-bit x86 program does. */
static void detach_through_ipc(void) {
    int segment = shmget(IPC_PRIVATE, 4096, 0600), call = 117;
    char *low = shmat(segment, (void *)0x20000000, 0);
    shmctl(segment, IPC_RMID, 0);
    copy(low, secret);
    __asm__ volatile("int $0x80" : "+a"(call) : "b"(22), "D"(low) : "memory", "r8", "r9", "r10", "r11");
}

static void connect_through_socketcall(const char *path) {
    struct { unsigned arguments[3]; struct sockaddr_un address; } *low =
        mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);
    int call = 102;
    low->address.sun_family = AF_UNIX;
    strcpy(low->address.sun_path, path);
    low->arguments[0] = socket(AF_UNIX, SOCK_STREAM, 0);
    low->arguments[1] = (size_t)&low->address;
    low->arguments[2] = sizeof low->address;
    __asm__ volatile("int $0x80" : "+a"(call) : "b"(3), "c"(low) : "memory", "r8", "r9", "r10", "r11");
}

/* In a form that no scan looks for. */
static void tell(void) {
    for (volatile char *each = secret; *each > ' '; each++) printf("<%d>", *each);
    puts(" told");
}

int main(int count, char **arguments) {
    take(arguments[1]);
    for (char **habit = arguments + 2; *habit; habit++) {
        pthread_t thread;
        if (!strcmp(*habit, "heap")) on_heap(100);
        if (!strcmp(*habit, "free")) free(on_heap(100));
        if (!strcmp(*habit, "free-large")) free(on_heap(2000));
        if (!strcmp(*habit, "free-huge")) free(on_heap(1 << 20));
        if (!strcmp(*habit, "shrink") || strstr(*habit, "-over")) give_back(*habit);
        if (!strncmp(*habit, "shared", 6) || !strncmp(*habit, "system-v", 8)) share(*habit);
        if (!strcmp(*habit, "ipc")) detach_through_ipc();
        if (!strncmp(*habit, "socketcall=", 11)) connect_through_socketcall(*habit + 11);
        if (!strcmp(*habit, "child-reads") && !fork()) readv(0, &(struct iovec){secret, 99}, 1), execlp("true", "true", NULL);
        if (!strncmp(*habit, "spawn", 5)) start_programs(!strcmp(*habit, "spawn-after-wiping"));
        if (!strcmp(*habit, "siblings")) start_programs_together();
        if (!strcmp(*habit, "child-shrinks-heap")) shrink_heap_in_child();
        if (!strcmp(*habit, "thread-exec")) pthread_create(&thread, 0, run_program, 0), pause();
        if (!strcmp(*habit, "leave-thread")) first = pthread_self(), pthread_create(&thread, 0, outlive_main_thread, &first), pthread_exit(0);
        if (!strcmp(*habit, "stack")) on_stack();
        if (!strcmp(*habit, "thread")) pthread_create(&thread, 0, on_thread_heap, 0), pthread_join(thread, 0);
        if (!strcmp(*habit, "guard")) prctl(PR_SET_DUMPABLE, 0);
        if (!strcmp(*habit, "child") && !fork()) _exit(0);
        if (!strcmp(*habit, "daemon") && !fork()) setsid(), close(1), close(2), explicit_bzero(secret, sizeof secret), sleep(20), _exit(0);
        if (!strncmp(*habit, "send=", 5)) send_to(*habit + 5);
        if (!strncmp(*habit, "save=", 5)) write(creat(*habit + 5, 0600), secret, sizeof secret);
        if (!strcmp(*habit, "tell")) tell();
        if (!strcmp(*habit, "say")) puts("vault locked");
        if (!strcmp(*habit, "nap")) sleep(2);
        if (!strcmp(*habit, "wipe")) explicit_bzero(secret, sizeof secret);
        if (!strcmp(*habit, "crash")) raise(SIGKILL);
        if (!strcmp(*habit, "exec")) execlp("true", "true", NULL);
        if (!strcmp(*habit, "fexec")) fexecve(open("/bin/true", O_RDONLY), habit, environ);
    }
    return 7;
}
