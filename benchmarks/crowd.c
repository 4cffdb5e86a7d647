/* crowd COUNT SIZE MARKER: forks COUNT processes, each holding SIZE bytes of standard input in its
 * heap, and some of them, with the marker, in a pipe, a socket and a file. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static void hold(size_t size, const char *marker, int done)
{
	char *data = malloc(size), path[32];
	int ends[2], pair[2];

	setvbuf(stdin, NULL, _IONBF, 0);
	if (fread(data, size, 1, stdin) != 1 || pipe(ends) || socketpair(AF_UNIX, SOCK_STREAM, 0, pair))
		abort();
	sprintf(path, "crowd-%d", getpid());
	int places[] = {ends[1], pair[0], creat(path, 0600)};
	for (int each = 0; each < 3; each++)
		if (write(places[each], data, 2048) < 0 || write(places[each], marker, strlen(marker)) < 0)
			abort();
	if (write(done, "", 1) == 1)
		pause();
}

int main(int argc, char **argv)
{
	int ready[2];
	char byte;

	if (argc != 4 || pipe(ready))
		return 2;
	for (int count = atoi(argv[1]); count; count--)
		if (!fork())
			hold(atol(argv[2]), argv[3], ready[1]);
		else if (read(ready[0], &byte, 1) != 1)
			return 1;
	dprintf(1, "ready\n");
	pause();
}
