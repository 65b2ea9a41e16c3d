/*
 * The processes of a sandbox. A `proc_fd` is the sandbox's own /proc or, where it has none, its
 * agent's folder in the host's, which stands for the agent's descendants and for nothing else.
 */
#pragma once

#include <dirent.h>
#include <sys/types.h>

#include "base/span.h"

struct proc {
	pid_t pid, parent, group;
	bool dead; /* a zombie */
	uint64_t threads;
	uint64_t cpu_ms; /* with that of the children it has reaped */
	uint64_t resident_bytes;
};

struct proc_list {
	struct proc *items;
	size_t count;
	pid_t first; /* the agent, which is among them */
};

void procs_done(struct proc_list *list);
#define AUTO_PROCS CLEANUP(procs_done)
void procs_list(int proc_fd, struct proc_list *out);
/* By our own /proc: 1 if a process or thread descends from `top`, else 0, or -ESRCH. */
int procs_descends(pid_t pid, pid_t top);

/* Parses /proc/PID/stat, in which the command's name is the guest's to choose. */
bool proc_parse_stat(struct span text, struct proc *out);
/* The next process in an open /proc. False at the end. */
bool procs_next(DIR *proc, struct proc *out);
/* Its share of the memory that cannot be dropped like a file's pages. Slow. */
uint64_t procs_held_bytes(int proc_fd, const struct proc *proc);
/* Works from outside the sandbox's pid namespace. */
int procs_signal(int proc_fd, pid_t pid, int signal);
/* Signals every process but the first. */
void procs_signal_guests(int proc_fd, int signal);
/* The space that deleted files take on disk for as long as a process holds them open. */
uint64_t procs_unlinked_bytes(int proc_fd);
