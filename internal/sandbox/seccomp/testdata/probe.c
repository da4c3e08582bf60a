/* Makes raw syscalls in the convention that it was compiled for. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define TRY(name, ...) printf("%s %d\n", name, syscall(__VA_ARGS__) < 0 ? errno : 0)

/* Each call is harmless when it is let through. */
static void walls(void) {
	int pair[2];
	TRY("mount", SYS_mount, NULL, "", NULL, 0, NULL);
	TRY("chroot", SYS_chroot, "");
	TRY("open_tree", 428, AT_FDCWD, "", 0);
	TRY("clone", SYS_clone, CLONE_NEWUSER | CLONE_FS, 0, 0, 0, 0);
	TRY("clone3", 435, NULL, 0);
	TRY("unshare", SYS_unshare, CLONE_NEWUSER | 1);
	TRY("setns", SYS_setns, -1, 0);
	TRY("io_uring", 426, -1, 0, 0, 0, NULL, 0);
	TRY("keyctl", SYS_keyctl, 9999, 0, 0, 0, 0);
	TRY("tiocsti", SYS_ioctl, -1, TIOCSTI | ~0xffffffffUL, "x");
	TRY("tioclinux", SYS_ioctl, -1, TIOCLINUX, "x");
	TRY("perf", SYS_perf_event_open, NULL, 0, -1, -1, -1);
	TRY("userfaultfd", SYS_userfaultfd, -1);
	TRY("vsock", SYS_socket, AF_VSOCK, -1, 0);
	TRY("socket", SYS_socket, AF_INET, SOCK_STREAM, 0);
	TRY("socketpair", SYS_socketpair, AF_UNIX, SOCK_STREAM, 0, pair);
	TRY("personality", SYS_personality, 0xffffffffUL);
#ifdef SYS_socketcall
	long args[] = {AF_UNIX, SOCK_STREAM, 0};
	TRY("socketcall", SYS_socketcall, 1, args);
#endif
}

static void traps(void) {
	/* A string that ends where its mapping does, and one that never ends. */
	long page = sysconf(_SC_PAGESIZE);
	char *pages = mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *end = pages + 2 * page;
	munmap(end, page);
	memset(pages, 'a', 2 * page);
	syscall(SYS_truncate, pages, 0);
	syscall(SYS_truncate, end - 2, 0);
	syscall(SYS_truncate, strcpy(end - 5, "edge"), 0);
	syscall(SYS_truncate, strcpy(pages + page - 3, "across"), 0);

	syscall(SYS_openat, AT_FDCWD, "read", O_RDONLY);
	syscall(SYS_openat, AT_FDCWD, "old", O_WRONLY | O_CREAT | O_EXCL, 0600);
	syscall(SYS_openat, 77, "write", O_WRONLY | O_NOFOLLOW);
	unsigned long long reading[3] = {O_RDONLY}, writing[3] = {O_RDWR};
	syscall(437, AT_FDCWD, "read2", reading, sizeof reading);
	syscall(437, AT_FDCWD, "write2", writing, sizeof writing);
	syscall(SYS_linkat, 77, "linked", 78, "link", 0);
	syscall(SYS_utimensat, 77, NULL, NULL, 0);
	syscall(SYS_utimensat, 77, "touched", NULL, AT_SYMLINK_NOFOLLOW);
	rename("old", "new\n\xff");
	syscall(SYS_renameat2, 77, "a", 78, "b", 2);

	/* No socket has this descriptor, so nothing is sent. */
	struct sockaddr_in four = {AF_INET, htons(80), {htonl(INADDR_LOOPBACK)}};
	struct sockaddr_in6 six = {AF_INET6, htons(443), 0, IN6ADDR_LOOPBACK_INIT};
	syscall(SYS_connect, -1, &four, sizeof four);
	syscall(SYS_connect, -1, &four, 3);
#ifdef SYS_socketcall
	long args[] = {-1, (long)&six, sizeof six};
	syscall(SYS_socketcall, 3, args);
#else
	syscall(SYS_connect, -1, &six, sizeof six);
#endif
	/* No process has this id. */
	syscall(SYS_ptrace, 16, 0x7ffffff0, 0, 0);

	char *argv[] = {"name", "", "two words", NULL};
	syscall(SYS_execve, "missing", argv, NULL);
	syscall(SYS_execveat, 77, "missing", argv, NULL, 0);
	char *huge = calloc(1, 200001);
	char *too_long[] = {memset(huge, 'h', 200000), huge, huge, NULL};
	syscall(SYS_execve, "huge", too_long, NULL);
}

int main(int argc, char **argv) {
	if (strcmp(argv[1], "walls") == 0)
		walls();
	else if (strcmp(argv[1], "traps") == 0)
		traps();
	else
		for (int left = atoi(argv[1]); left > 0; left--)
			syscall(SYS_connect, -1, NULL, 0);
	return 0;
}
