/*
 * One thing done in a running sandbox: a command, a file transfer, a cell. All that comes back is
 * the sandbox's word, and may be hostile. Deadlines are kept here, not by the agent.
 *
 * Each call_*.h begins its own kinds, which fail at once with -EBUSY past CALLS_MAX, or with
 * -E2BIG.
 */
#pragma once

#include "sandbox/sandbox.h"

#define CALLS_MAX 500 /* at once, in one sandbox */

struct call;
struct channel;

enum call_stream {
	CALL_STDOUT, /* or a file's contents */
	CALL_STDERR,
	CALL_EVENTS, /* a kernel's JSON lines, in pieces of any size */
	CALL_TERMINAL,
};

enum call_failure {
	CALL_SUCCEEDED,
	CALL_FAILED,       /* see the error's code */
	CALL_NO_SUCH_USER, /* for these too the error has the words */
	CALL_BAD_CWD,
	CALL_TIMED_OUT,
	CALL_SANDBOX_GONE,
};

struct call_end {
	enum call_failure failure;
	struct error error;
	bool has_status; /* of the command, or of a kernel that died */
	int status;
	const char *path;      /* the absolute path of a file */
	const char *limit_hit; /* if something failed at a limit: words that name it and the cure */
};

struct context_entry;
struct file_entry;
struct process_entry;

/* Only `ended` is required. The call is gone after it. */
struct call_ops {
	void (*started)(void *owner, uint32_t pid);
	void (*output)(void *owner, enum call_stream stream, struct span bytes);
	void (*process)(void *owner, const struct process_entry *entry);
	void (*drained)(void *owner);
	void (*ended)(void *owner, const struct call_end *end);
	void (*file)(void *owner, const struct file_entry *entry);
	void (*context)(void *owner, const struct context_entry *entry);
	void (*socket)(void *owner, int fd); /* the owner takes it over */
};

struct call_target {
	struct sandbox *sandbox;
	const char *user; /* NULL for the default */
	const struct call_ops *ops;
	void *owner;
	struct call **out;
	/* If there is no sandbox: that of a volume's clerk, whose caller keeps the deadline. */
	struct channel *channel;
	struct fds *fds; /* to go with the request; may be NULL */
};

/* While congested, the sender should wait for `drained`. */
void call_send(struct call *call, struct span bytes);
void call_send_end(struct call *call);
bool call_congested(const struct call *call);
void call_pause_output(struct call *call, bool paused);
/* Unless it is over by then, the call is left, and ends as CALL_TIMED_OUT. Accepts UNLIMITED. */
void call_set_deadline(struct call *call, uint64_t timeout_ms);
/* The cell has raised an error, so its end should say whether a limit is behind that. */
void call_note_failure(struct call *call);
/* The owner hears no more. A command goes on, up to its timeout; a cell is interrupted. */
void call_abandon(struct call *call);
