/*
 * A trapped system call, whose thread waits for the answer.
 *
 * Other threads can change its memory and its descriptors meanwhile. So a call may proceed only if
 * it is safe by its registers alone. Anything else is copied, judged, and done here, on the copy.
 */
#pragma once

#include "base/buf.h"
#include "isolation/landlock/warden/warden.h"

struct call {
	const struct warden *warden;
	uint64_t id;
	pid_t thread;
	int number;
	uint64_t args[6];
};

/* What a handler may return, besides the call's own result or negative errno. */
enum {
	CALL_PROCEED = -5000,
	CALL_ANSWERED, /* already, or later */
	CALL_UNKNOWN,  /* it is another handler's */
};

int files_handle(const struct call *call);
int processes_handle(const struct call *call);
int shm_handle(const struct call *call);
int sockets_handle(const struct call *call);

/* Takes the next call from the kernel. */
int call_receive(const struct warden *warden, struct call *out);
void call_answer(const struct call *call, int result);
bool call_is_waiting(const struct call *call);

int call_read(const struct call *call, uint64_t address, void *out, size_t size);
/* A terminated string of fewer than `size` bytes. */
int call_read_text(const struct call *call, uint64_t address, char *out, size_t size);
/* Opens, with O_PATH, what the caller would reach by `path` from its `dir_fd`; with "", that. */
int call_open(const struct call *call, int dir_fd, const char *path, bool follow);
/* A number in the /proc/PID/fdinfo of one of the caller's descriptors. */
int call_describe_fd(const struct call *call, int fd, const char *key, int base);
/* Answers with a copy of our descriptor. */
int call_return_fd(const struct call *call, int fd, bool close_on_exec);
int call_replace_fd(const struct call *call, int theirs, int fd, bool close_on_exec);

/* A name for the file behind a descriptor of ours, which no change to any folder can redirect. */
struct fd_name {
	char text[32];
};

struct fd_name fd_name(int fd);
/* Is that file at or beneath one of these real paths? */
bool fd_lies_within(int fd, const struct strv *paths);
