/* The only program of a test guest: puts a marker in each kind of place and says where.
 *
 * A marker is "<@NAME>" and then letters of its own, to 32 bytes. It is written a byte at a time,
 * and every staging buffer is wiped, so that each copy in RAM is one that the kernel made.
 * The truth is one JSON object a line on the console.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/bpf.h>
#include <linux/kernel-page-flags.h>
#include <net/if.h>
#include <pty.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/reboot.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096L
#define HUGE (512 * PAGE)
#define MARKER 32
#define FREED_PAGES 16384
#define DRM_CREATE_DUMB 0xC02064B2
#define DRM_MAP_DUMB 0xC01064B3
#define KPF_RESERVED 32
#define MUST(call) ({ long result = (long)(call); if (result == -1) fail(#call); result; })
#define TRUTH(name, format, ...) printf("{\"name\": \"%s\", " format "}\n", name, ##__VA_ARGS__)

static char staging[16 * PAGE];
static int ready[2];

static void fail(const char *call)
{
	printf("FAILED %s: %m\n", call);
	exit(1);
}

static char *mark(char *place, const char *name)
{
	const char *parts[] = {"<@", name, ">"};
	volatile char *next = place;
	uint32_t state = 0;

	for (int part = 0; part < 3; part++)
		for (const char *letter = parts[part]; *letter; letter++)
			state = state * 31 + (*next++ = *letter);
	while (next < place + MARKER) {
		state = state * 1664525 + 1013904223;
		*next++ = 'A' + (state >> 16) % 26;
	}
	return place;
}

/* Write `size` bytes that end with the marker. */
static void send_marker(int fd, const char *name, size_t size)
{
	mark(staging + size - MARKER, name);
	MUST(write(fd, staging, size));
	explicit_bzero(staging, size);
}

static void set(const char *path, const char *value)
{
	int fd = MUST(open(path, O_WRONLY));

	MUST(write(fd, value, strlen(value)));
	close(fd);
}

static uint64_t word_of(const char *path, uint64_t index)
{
	int fd = MUST(open(path, O_RDONLY));
	uint64_t word = 0;

	MUST(pread(fd, &word, 8, index * 8));
	close(fd);
	return word;
}

static long physical(const void *place)
{
	uint64_t entry = word_of("/proc/self/pagemap", (uintptr_t)place / PAGE);

	return (entry & ((1UL << 55) - 1)) * PAGE + (uintptr_t)place % PAGE;
}

static int has_flag(long address, int flag)
{
	return word_of("/proc/kpageflags", address / PAGE) >> flag & 1;
}

static char *map(size_t size, int flags, int fd)
{
	return (char *)MUST(mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0));
}

static char *anonymous(size_t size)
{
	return map(size, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

static void hold(void)
{
	for (;;)
		pause();
}

static int twin(void)
{
	int pid = MUST(fork());

	if (!pid)
		hold();
	return pid;
}

static void tell_mapped(const char *name, char *place)
{
	TRUTH(name, "\"pids\": [%d], \"virtual_address\": %lu, \"address\": %ld", getpid(),
	      (uintptr_t)place, physical(place));
}

static void plant_mapped(const char *name, char *place)
{
	tell_mapped(name, mark(place, name));
}

static void plant_sent(const char *name, int fd, size_t size)
{
	send_marker(fd, name, size);
	TRUTH(name, "\"pids\": [%d]", getpid());
}

static int create(const char *path)
{
	return MUST(open(path, O_RDWR | O_CREAT, 0600));
}

/* Put a marker across two pages that are neighbours in `area` but not in RAM. */
static void plant_split(const char *name, char *area)
{
	for (int page = 0; page < 32; page++)
		area[page * 7 % 32 * PAGE] = 1;
	while (physical(area + PAGE) == physical(area) + PAGE)
		area += PAGE;
	plant_mapped(name, area + PAGE - 12);
	TRUTH(name, "\"next_page\": %ld", physical(area + PAGE));
}

static void private_memory(char *stack)
{
	char *hidden = anonymous(PAGE);
	int fd = create("/disk/private");

	plant_mapped("heap", (char *)sbrk(4 * PAGE) + 2 * PAGE);
	plant_mapped("stack", stack);
	plant_mapped("anonymous", anonymous(8 * PAGE) + 5 * PAGE + 100);
	plant_mapped("prot-none", hidden);
	MUST(mprotect(hidden, PAGE, PROT_NONE));
	MUST(ftruncate(fd, 4 * PAGE));
	plant_mapped("private-copy", map(4 * PAGE, MAP_PRIVATE, fd) + 2 * PAGE + 8);
	plant_split("split", anonymous(32 * PAGE));
}

static char *transparent_huge_page(void)
{
	char *area = (char *)(((uintptr_t)anonymous(2 * HUGE) + HUGE - 1) & -HUGE);

	MUST(madvise(area, HUGE, MADV_HUGEPAGE));
	*area = 1;
	MUST(has_flag(physical(area), KPF_THP) - 1);
	return area;
}

static void huge_memory(char *stack)
{
	char *hidden = transparent_huge_page();
	int flags = MAP_ANONYMOUS | MAP_HUGETLB;

	plant_mapped("huge", transparent_huge_page() + 300 * PAGE + 7);
	plant_mapped("huge-prot-none", hidden + 77 * PAGE);
	MUST(mprotect(hidden, HUGE, PROT_NONE));
	set("/proc/sys/vm/nr_hugepages", "5");
	plant_mapped("hugetlb", map(2 * HUGE, flags | MAP_PRIVATE, -1) + HUGE + 128 * PAGE);
	plant_mapped("hugetlb-shared", map(2 * HUGE, flags | MAP_SHARED, -1) + HUGE + 9 * PAGE);
	char *pooled = map(HUGE, flags | MAP_PRIVATE, -1);
	TRUTH("hugetlb-freed", "\"address\": %ld", physical(mark(pooled + 99 * PAGE, "hugetlb-freed")));
	MUST(munmap(pooled, HUGE));
}

static void forked_memory(char *stack)
{
	char *shared = mark(anonymous(PAGE), "forked"), *copied = anonymous(PAGE);

	*copied = 1;
	int child = twin();
	tell_mapped("forked", shared);
	TRUTH("forked", "\"pids\": [%d, %d]", getpid(), child);
	plant_mapped("after-fork", copied);
}

static void merged_memory(char *stack)
{
	char *page = anonymous(PAGE);

	MUST(madvise(page, PAGE, MADV_MERGEABLE));
	int child = MUST(fork());
	mark(page, "merged");
	if (!child)
		hold();
	set("/sys/kernel/mm/ksm/run", "1");
	while (word_of("/proc/kpagecount", physical(page) / PAGE) < 2)
		usleep(20000);
	set("/sys/kernel/mm/ksm/run", "0");
	MUST(has_flag(physical(page), KPF_KSM) - 1);
	tell_mapped("merged", page);
	TRUTH("merged", "\"pids\": [%d, %d]", getpid(), child);
}

static char *map_file(int fd, size_t size)
{
	MUST(ftruncate(fd, size));
	char *area = map(size, MAP_SHARED, fd);
	close(fd);
	return area;
}

static void files(char *stack)
{
	MUST(mkdir("/disk/a folder", 0700));
	int closed = create("/disk/a folder/closed");

	send_marker(closed, "file-closed", 3 * PAGE + 50);
	close(closed);
	TRUTH("file-closed", "\"pids\": []");
	plant_sent("file-open", create("/disk/open"), 9 * PAGE + 50);
	plant_sent("file-deleted", create("/disk/deleted"), 50);
	MUST(unlink("/disk/deleted"));
	plant_mapped("file-mapped", map_file(create("/disk/mapped"), 4 * PAGE) + 2 * PAGE + 5);
	sync();
}

static void shared_memory(char *stack)
{
	int closed = create("/dev/shm/closed");
	char *segment = (char *)MUST(shmat(MUST(shmget(0x1234, 2 * PAGE, IPC_CREAT | 0600)), 0, 0));
	char *split = map_file(create("/dev/shm/split"), 32 * PAGE);

	send_marker(closed, "tmpfs", PAGE + 50);
	close(closed);
	TRUTH("tmpfs", "\"pids\": []");
	plant_sent("memfd", MUST(memfd_create("vault", 0)), 50);
	plant_mapped("shared-anonymous", map(2 * PAGE, MAP_SHARED | MAP_ANONYMOUS, -1) + PAGE);
	TRUTH("system-v", "\"pids\": [], \"address\": %ld", physical(mark(segment + PAGE, "system-v")));
	MUST(shmdt(segment));
	plant_split("split-file", split);
	MUST(munmap(split, 32 * PAGE));
}

static void pipes(char *stack)
{
	int ends[2], drained[2];

	MUST(pipe(ends));
	send_marker(ends[1], "pipe", 2 * PAGE + 50);
	MUST(pipe(drained));
	send_marker(drained[1], "pipe-drained", 50);
	MUST(read(drained[0], staging, 50));
	explicit_bzero(staging, 50);
	int child = twin();
	TRUTH("pipe", "\"pids\": [%d, %d]", getpid(), child);
	TRUTH("pipe-drained", "\"pids\": [%d, %d]", getpid(), child);
}

/* A socket bound to `port` on loopback, and connected to `peer` unless that is 0. */
static int inet_socket(int family, int type, int port, int peer)
{
	struct sockaddr_in four = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
	struct sockaddr_in6 six = {AF_INET6, htons(port), 0, IN6ADDR_LOOPBACK_INIT};
	void *address = family == AF_INET ? (void *)&four : (void *)&six;
	int fd = MUST(socket(family, type, 0));

	MUST(bind(fd, address, family == AF_INET ? sizeof(four) : sizeof(six)));
	four.sin_port = six.sin6_port = htons(peer);
	if (peer)
		MUST(connect(fd, address, family == AF_INET ? sizeof(four) : sizeof(six)));
	else if (type == SOCK_STREAM)
		MUST(listen(fd, 4));
	return fd;
}

static void sockets(char *stack)
{
	struct { short family; char path[16]; } address = {AF_UNIX, "/disk/socket"};
	int listener = inet_socket(AF_INET, SOCK_STREAM, 7000, 0), pair[2];

	plant_sent("tcp", inet_socket(AF_INET, SOCK_STREAM, 7001, 7000), 3 * PAGE);
	MUST(accept(listener, NULL, NULL));
	plant_sent("tcp-unaccepted", inet_socket(AF_INET, SOCK_STREAM, 7002, 7000), 200);
	listener = inet_socket(AF_INET6, SOCK_STREAM, 7003, 0);
	plant_sent("tcp6", inet_socket(AF_INET6, SOCK_STREAM, 7004, 7003), 200);
	MUST(accept(listener, NULL, NULL));
	inet_socket(AF_INET, SOCK_DGRAM, 7005, 0);
	plant_sent("udp", inet_socket(AF_INET, SOCK_DGRAM, 7006, 7005), 200);
	plant_sent("udp-large", inet_socket(AF_INET, SOCK_DGRAM, 7007, 7005), 10 * PAGE);
	MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair));
	plant_sent("unix-large", pair[0], 7 * PAGE);

	listener = MUST(socket(AF_UNIX, SOCK_STREAM, 0));
	MUST(bind(listener, (void *)&address, sizeof(address)));
	MUST(listen(listener, 4));
	for (int client = 0; client < 2; client++) {
		int fd = MUST(socket(AF_UNIX, SOCK_STREAM, 0));

		MUST(connect(fd, (void *)&address, sizeof(address)));
		plant_sent(client ? "unix-unaccepted" : "unix", fd, 200);
	}
	MUST(accept(listener, NULL, NULL));
}

static void terminal(char *stack)
{
	int master, slave;

	MUST(openpty(&master, &slave, NULL, NULL, NULL));
	plant_sent("tty", master, MARKER);
}

static void graphics(char *stack)
{
	struct { uint32_t height, width, bits, flags, handle, pitch; uint64_t size; } made = {64, 64, 32};
	int card = MUST(open("/dev/dri/card0", O_RDWR));

	MUST(ioctl(card, DRM_CREATE_DUMB, &made));
	struct { uint32_t handle, padding; uint64_t offset; } place = {made.handle};
	MUST(ioctl(card, DRM_MAP_DUMB, &place));
	mark((char *)MUST(mmap(NULL, made.size, PROT_WRITE, MAP_SHARED, card, place.offset)) + PAGE,
	     "graphics");
	TRUTH("graphics", "\"pids\": [%d]", getpid());
}

static void slab_objects(char *stack)
{
	int queue = MUST(msgget(IPC_PRIVATE, 0600));

	/* Every other message is received, so that its slab stays in use. */
	for (long number = 0; number < 16; number++) {
		*(long *)staging = 1 + number % 2;
		mark(staging + 100, number % 2 ? "slab-freed" : "slab");
		MUST(msgsnd(queue, staging, 900, 0));
	}
	for (int number = 0; number < 8; number++)
		MUST(msgrcv(queue, staging, 900, 2, 0));
	explicit_bzero(staging, PAGE);
}

/* The address of a blocked sendto() stays on the sender's kernel stack. */
static void kernel_stack(char *stack)
{
	char *address = map(PAGE, MAP_SHARED | MAP_ANONYMOUS, -1);
	int pair[2];

	MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair));
	while (send(pair[0], staging, 2 * PAGE, MSG_DONTWAIT) > 0)
		;
	mark(address + 8, "kernel-stack");
	int child = MUST(fork());
	if (!child)
		MUST(sendto(pair[0], "", 1, 0, (void *)address, 64));
	char path[32], call[16] = "";
	sprintf(path, "/proc/%d/syscall", child);
	while (atoi(call) != SYS_sendto) {
		usleep(20000);
		int fd = MUST(open(path, O_RDONLY));
		MUST(read(fd, call, sizeof(call) - 1));
		close(fd);
	}
	explicit_bzero(address, PAGE);
	TRUTH("kernel-stack", "\"pids\": [%d]", child);
}

static void kernel_memory(char *stack)
{
	union bpf_attr array = {.map_type = BPF_MAP_TYPE_ARRAY, .key_size = 4, .value_size = PAGE,
				.max_entries = 4, .map_flags = BPF_F_MMAPABLE};
	char *values = map(4 * PAGE, MAP_SHARED,
			   MUST(syscall(SYS_bpf, BPF_MAP_CREATE, &array, sizeof(array))));

	TRUTH("vmalloc", "\"address\": %ld", physical(mark(values + 2 * PAGE, "vmalloc")));
	MUST(munmap(values, 4 * PAGE));
	FILE *areas = fopen("/proc/vmallocinfo", "r");
	char line[256], caller[128];
	while (fgets(line, sizeof(line), areas))
		if (strstr(line, " vmalloc user") && sscanf(line, "%*s %*s %127[^/]", caller) == 1)
			TRUTH("vmalloc", "\"detail\": \"%s\"", caller);
	MUST(setdomainname(mark(staging, "kernel-image"), MARKER));
	explicit_bzero(staging, MARKER);
	/* That call leaves a copy on the kernel's stack, which its twin overwrites. */
	for (int each = 0; each < 256; each++)
		MUST(sethostname(staging, MARKER));
}

/* Fill a pipe's pages with markers and free them, then make the kernel build slabs of them. */
static void slab_holes(char *stack)
{
	int queue = MUST(msgget(IPC_PRIVATE, 0600)), ends[2];

	MUST(pipe(ends));
	for (long offset = 0; offset < 16 * PAGE; offset += MARKER)
		mark(staging + offset, "residue");
	MUST(write(ends[1], staging, 16 * PAGE));
	explicit_bzero(staging, 16 * PAGE);
	close(ends[0]);
	close(ends[1]);
	*(long *)staging = 1;
	for (int number = 0; number < 150; number++) {
		MUST(msgsnd(queue, staging, 100, 0));
		MUST(mmap(NULL, PAGE, number % 2, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
	}
}

static void tell_slab_sizes(void)
{
	FILE *table = fopen("/proc/slabinfo", "r");
	char line[256], cache[64];
	int size, objects, pages;

	while (fgets(line, sizeof(line), table))
		if (sscanf(line, "%63s %*d %*d %d %d %d", cache, &size, &objects, &pages) == 4)
			TRUTH("slabs", "\"%s\": [%d, %d, %d]", cache, size, objects, pages);
}

static void tell_some_symbols(void)
{
	FILE *table = fopen("/proc/kallsyms", "r");
	char line[700], name[600];
	unsigned long address;

	for (int number = 0; fgets(line, sizeof(line), table) && !strchr(line, '['); number++)
		if (number % 2000 == 0 && sscanf(line, "%lx %*c %599s", &address, name) == 2)
			TRUTH("symbols", "\"%s\": %lu", name, address);
}

static void tell_page_flags(const char *name, int flag, long first, long last)
{
	static uint64_t flags[1 << 18];
	int fd = MUST(open("/proc/kpageflags", O_RDONLY));
	long count = MUST(pread(fd, flags, (last - first) * 8, first * 8)) / 8, told = 0;

	printf("{\"name\": \"%s\", \"pages\": [", name);
	for (long page = 0, seen = 0; page < count && told < 100; page++)
		if (flags[page] >> flag & 1 && seen++ % (flag == KPF_RESERVED ? 211 : 2) == 0)
			printf("%s%ld", told++ ? ", " : "", (first + page) * PAGE);
	printf("]}\n");
}

/* Most of these pages go back to buddy blocks, and the last stay on a per-CPU list. */
static void free_pages(void)
{
	char *area = anonymous(FREED_PAGES * PAGE);

	for (int page = 0; page < FREED_PAGES; page++)
		mark(area + page * PAGE + 64, "freed");
	MUST(munmap(area, FREED_PAGES * PAGE));
}

static void boot(void)
{
	struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
	const char *mounts[][2] = {{"proc", "/proc"}, {"sysfs", "/sys"}, {"devtmpfs", "/dev"},
				   {"devpts", "/dev/pts"}, {"tmpfs", "/dev/shm"}};
	glob_t modules;

	for (int each = 0; each < 5; each++) {
		mkdir(mounts[each][1], 0755);
		MUST(mount(mounts[each][0], mounts[each][1], mounts[each][0], 0, NULL));
	}
	glob("/*.ko", 0, NULL, &modules);
	for (size_t each = 0; each < modules.gl_pathc; each++)
		syscall(SYS_finit_module, MUST(open(modules.gl_pathv[each], O_RDONLY)), "", 0);
	close_range(3, ~0U, 0);
	mkdir("/disk", 0755);
	MUST(mount("/dev/vda", "/disk", "ext4", 0, NULL));
	MUST(ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFFLAGS, &loopback));
	set("/sys/kernel/mm/transparent_hugepage/enabled", "madvise");
	set("/proc/sys/vm/compaction_proactiveness", "0");
}

/* A warm reset leaves this boot's kernel and notes in RAM, beside those of the next. */
static void reset_once(void)
{
	if (mkdir("/disk/booted", 0700) == 0) {
		sync();
		reboot(RB_AUTOBOOT);
	}
}

static void in_child(const char *name, void (*plant)(char *stack))
{
	char stack[MARKER];

	if (!MUST(fork())) {
		prctl(PR_SET_NAME, name);
		plant(stack);
		MUST(write(ready[1], "", 1));
		hold();
	}
	MUST(read(ready[0], stack, 1));
}

#define IN_CHILD(plant) in_child(#plant, plant)

int main(void)
{
	cpu_set_t last_cpu = {0};

	setlinebuf(stdout);
	boot();
	if (getenv("reset"))
		reset_once();
	CPU_SET(sysconf(_SC_NPROCESSORS_ONLN) - 1, &last_cpu);
	MUST(sched_setaffinity(0, sizeof(last_cpu), &last_cpu));
	MUST(pipe(ready));
	tell_some_symbols();
	IN_CHILD(huge_memory);
	IN_CHILD(private_memory);
	IN_CHILD(forked_memory);
	IN_CHILD(merged_memory);
	IN_CHILD(files);
	IN_CHILD(shared_memory);
	IN_CHILD(pipes);
	IN_CHILD(sockets);
	IN_CHILD(terminal);
	IN_CHILD(graphics);
	IN_CHILD(kernel_stack);
	IN_CHILD(kernel_memory);
	IN_CHILD(slab_holes);
	tell_slab_sizes();
	IN_CHILD(slab_objects);
	long first = physical(&last_cpu) / PAGE & -(1 << 18);
	tell_page_flags("page-tables", KPF_PGTABLE, first, first + (1 << 18));
	tell_page_flags("reserved", KPF_RESERVED, first, first + (1 << 18));
	free_pages();
	puts("PLANTED");
	hold();
}
