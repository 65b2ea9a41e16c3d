/*
 * What host and agent say to each other. docs/architecture.md describes the exchange.
 *
 * An agent may be older than its server, so the numbers here never change. Unknown fields are
 * skipped; an unknown request is answered with ENOSYS.
 */
#pragma once

#define PROTOCOL_VERSION 1

/* The agent finds its channel here, or a socket on which channels come. */
#define AGENT_FD 3
/*
 * In a pod, each message on that socket is one of these bytes. At its end the agent ends every
 * process, and then itself.
 */
#define HANDED_CHANNEL "C" /* carries one */
#define HANDED_CULL "K"    /* every process but the agent is to end */

enum frame_type {
	/* On stream 0, first in each direction: VERSION, ID. Ends the streams of an earlier ID. */
	FRAME_HELLO = 1,
	FRAME_CREDIT = 2,  /* a 32-bit count of bytes that the peer may send in addition */
	FRAME_CANCEL = 3,  /* the host has left the stream */
	FRAME_DONE = 4,    /* the agent's last word: ERRNO and MESSAGE, or the request's results */
	FRAME_END = 5,     /* no more DATA follows */
	FRAME_STARTED = 6, /* PID; carries the terminal's master, if one was asked for */
	FRAME_ENTRY = 7,   /* describes a file, whose DATA follows, or a process */
	FRAME_KERNEL_WANTED = 8, /* carries a socket, on which a warm kernel may report */
	FRAME_STOPPED = 9,       /* SIGNAL: a job that has a terminal has stopped */

	/* Raw bytes, sent against credit. */
	FRAME_DATA = 16, /* a file, a cell's request, or standard output */
	FRAME_STDERR = 17,
	FRAME_EVENT = 18,    /* a piece of a kernel's JSON lines */
	FRAME_TERMINAL = 19, /* what a terminal shows, or what is typed at it */

	/* Requests: each opens a stream, and only the host sends them. */
	/* ARG..., ENV..., CWD, USER, TAG, FLAGS, TIMEOUT_MS; may carry stdio, or stdin */
	FRAME_SPAWN = 32,
	FRAME_SIGNAL = 33,     /* PID or TAG, SIGNAL; see SPAWN_BACKGROUND */
	FRAME_LIST = 34,       /* an ENTRY for each command, after EVENTs with more of its fields */
	FRAME_READ_FILE = 35,  /* PATH, USER */
	FRAME_WRITE_FILE = 36, /* PATH, USER; then DATA and END */
	FRAME_EXPORT =
		37, /* PATH, SIZE at most: ends every process, then sends each regular file */
	FRAME_EXECUTE = 38, /* ID of a context, how to start its kernel; then DATA and END */
	FRAME_CONNECT = 39, /* PORT: answered with a STARTED that carries the connected socket */
	FRAME_ATTACH = 40,  /* PID or TAG: answered as SPAWN is, with the output from now on */
	FRAME_INPUT = 41,   /* PID or TAG, FLAGS; then DATA or TERMINAL, and END */
	FRAME_RESIZE = 42,  /* PID or TAG, ROWS, COLUMNS */

	/* These are asked of a live run, not of an agent. */
	FRAME_ALLOW = 48,   /* ARG...; with none, an ENTRY with a MESSAGE for each refusal so far */
	FRAME_PUBLISH = 49, /* ARG */
};

enum field_tag {
	FIELD_VERSION = 1,
	FIELD_ID = 2,
	FIELD_ERRNO = 3,
	FIELD_MESSAGE = 4,
	FIELD_ARG = 5,
	FIELD_ENV = 6,
	FIELD_CWD = 7,
	FIELD_USER = 8,
	FIELD_TAG = 9,
	FIELD_FLAGS = 10,
	FIELD_PID = 11,
	FIELD_SIGNAL = 12,
	FIELD_STATUS = 13, /* as wait() gives it */
	FIELD_PATH = 14,
	FIELD_MODE = 15,
	FIELD_SIZE = 16,
	FIELD_STAGE = 17,       /* enum spawn_stage: where a spawn failed */
	FIELD_PEAK_MEMORY = 18, /* of the largest process, in bytes */
	FIELD_CPU_US = 19,
	FIELD_ROWS = 20,
	FIELD_COLUMNS = 21,
	FIELD_PORT = 22,
	FIELD_MODES = 23,      /* of a terminal; see modes.h */
	FIELD_IMAGE_USER = 24, /* in place of USER, as confine/users.h describes */
	FIELD_WIDTH_PIXELS = 25,
	FIELD_HEIGHT_PIXELS = 26,
	FIELD_TIMEOUT_MS = 27,
	FIELD_TIMED_OUT = 28, /* 1 if the agent ended the command for that */
	FIELD_INHERITED = 29, /* how many ENV fields come before those that a listing shows */
};

enum spawn_flag {
	/* Which of stdin, stdout and stderr are a new terminal. The others are passed, or piped. */
	SPAWN_TERMINAL_IN = 1 << 0,
	SPAWN_TERMINAL_OUT = 1 << 1,
	SPAWN_TERMINAL_ERR = 1 << 2,
	SPAWN_TERMINAL_ANY = 7,
	/* The sandbox exists for this command, so no supervisor need keep track of its children. */
	SPAWN_SOLE = 1 << 3,
	/* For EXECUTE: the host can supply a warm kernel. */
	SPAWN_WARM = 1 << 4,
	/*
	 * The command stands for one that a person started. It can be stopped and continued as a
	 * shell's job can, and all that it starts ends with it, or with its stream.
	 */
	SPAWN_JOB = 1 << 5,
	/* The job is not in its terminal's foreground. A SIGNAL of 0 or SIGCONT may have these two
	 * flags, to say where it is from now on. */
	SPAWN_BACKGROUND = 1 << 6,
	/* If the program is /bin/bash and there is none, /bin/sh will do. */
	SPAWN_ANY_SHELL = 1 << 7,
	/* stdin is a pipe, which INPUT writes to. */
	SPAWN_PIPED_IN = 1 << 8,
	/* All three are a terminal that the agent keeps, and relays as TERMINAL frames. */
	SPAWN_RELAYED_TERMINAL = 1 << 9,
	/* Its readers may never read. They are then sent an error, and the command goes on. */
	SPAWN_UNATTENDED = 1 << 10,
	/* For a SIGNAL to a job, in place of its terminal: it is for whoever has that now. */
	SPAWN_TO_FOREGROUND = 1 << 11,
};

enum input_flag {
	INPUT_WHOLE = 1 << 0, /* no other stream's bytes come between these */
	INPUT_CLOSE = 1 << 1, /* at END, close stdin */
};

enum spawn_stage {
	STAGE_PREPARE = 1,
	STAGE_USER = 2,
	STAGE_CWD = 3,
	STAGE_EXEC = 4,
};
