/*
 * Asks the seccomp filters in force about system calls, without making them. Each line of stdin is
 * a number and four arguments; each line of stdout is 0 if the call would pass, or else the errno.
 *
 * A filter of our own hands every marked call to a listener, which answers for the kernel. Of all
 * filters the strictest wins, so a refusal by another one comes first.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MARK 0x5eed1e55L
#define PASSED EDOTDOT

static void *answer_calls(void *argument)
{
	int listener = *(int *)argument;

	for (;;) {
		struct seccomp_notif call = { 0 };

		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) < 0)
			_exit(1);
		struct seccomp_notif_resp answer = { .id = call.id, .error = -PASSED };
		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer) < 0)
			_exit(1);
	}
	return NULL;
}

static int intercept_marked_calls(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[5])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, MARK, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { sizeof(code) / sizeof(*code), code };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
		return -1;
	return (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER,
	                    &program, 0L, 0L, 0L);
}

int main(void)
{
	static int listener;
	pthread_t thread;
	char line[256];

	listener = intercept_marked_calls();
	if (listener < 0 || pthread_create(&thread, NULL, answer_calls, &listener) != 0) {
		perror("cannot listen for system calls");
		return 1;
	}
	while (fgets(line, sizeof(line), stdin)) {
		char *rest = line;
		long call[5];

		for (int i = 0; i < 5; i++)
			call[i] = strtol(rest, &rest, 10);
		if (syscall(call[0], call[1], call[2], call[3], call[4], 0L, MARK) != -1)
			return 1;
		int code = errno;
		/* The mark would stay in its register, and be taken for that of libc's next call.
		 */
		syscall(SYS_getpid, 0L, 0L, 0L, 0L, 0L, 0L);
		printf("%d\n", code == PASSED ? 0 : code);
	}
	return 0;
}
