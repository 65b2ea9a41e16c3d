/*
 * The one guest of a driver, and the program that runs it. A driver does one thing at a time, so
 * all here blocks, up to a deadline.
 */
#pragma once

#include <sys/types.h>

#include "base/buf.h"
#include "base/error.h"
#include "base/socket.h"
#include "link/driving.h"

/* Nothing of the driver's own takes longer, on however slow a host. The pilot is less patient. */
#define VM_PATIENCE_MS 600000

struct vm {
	struct span order; /* the fields of DRIVER_START */
	enum runner runner;
	uint64_t memory_bytes, cpus, disk_bytes;
	pid_t pid; /* of the VMM; 0 while there is none */
	int exit_fd;
	int console_fd, console_writer_fd; /* stdout and stderr of every child */
	struct buf console;                /* its tail */
	struct fds transport;              /* a reply carries copies */
};

/* Each returns once `transport` is set, but `save`. */
struct runner_ops {
	int (*boot)(struct vm *vm, struct error *err);
	/* From DRIVER_FROM. After a failure the VMM is killed, and `boot` is called. */
	int (*restore)(struct vm *vm, struct error *err);
	/* Into DRIVER_OWN/DRIVER_NEXT, which is there and empty, and is removed after a failure. */
	int (*save)(struct vm *vm, int next_fd, struct error *err);
	/* Follows every `save`, even one that failed, unless the guest is to end. */
	int (*go_on)(struct vm *vm, struct error *err);
};

extern const struct runner_ops qemu_ops, firecracker_ops, runsc_ops;

/* A program to start. Its stdin is /dev/null and its output the console, unless they are given. */
struct launch {
	char *const *argv; /* argv[0] is a path */
	char *const *envp; /* may be NULL */
	struct fds passed; /* borrowed; they become descriptors 3, 4... */
	bool has_stdio;    /* they become 0, 1... instead */
};

int vm_init(struct vm *vm, struct error *err);
/* Starts the VMM, whose end is the driver's too, unless vm_kill() or vm_await_exit() saw to it. */
int vm_launch(struct vm *vm, const struct launch *launch, struct error *err);
/* Ends the VMM, if there is one, and closes the transport. */
void vm_kill(struct vm *vm);
/* For a VMM that is to end by itself. Returns its wait status. */
int vm_await_exit(struct vm *vm, uint64_t within_ms, struct error *err);
/* Runs another program to its end, during which the VMM may end. Returns its wait status. */
int vm_run(struct vm *vm, const struct launch *launch, struct error *err);
/*
 * Waits until `fd` can be read, and takes in the console meanwhile. -ETIMEDOUT, -ECHILD if the VMM
 * has ended, or -ECANCELED if the pilot has hung up. A request of its own ends the wait too. With
 * an `fd` of -1 it sleeps.
 */
int vm_await(struct vm *vm, int fd, uint64_t within_ms, struct error *err);
/* Between two looks at what cannot be waited for. Fails as vm_await() does. */
int vm_nap(struct vm *vm, uint64_t deadline_ms, struct error *err);
/* Waits for more of the VMM's answer on a socket, and adds it. */
int vm_read_more(struct vm *vm, int fd, struct buf *in, struct error *err);
/* Adds the console's last lines, if it has any, to a failure's text. */
void vm_add_console(struct vm *vm, struct error *err);
/* Drops what has been printed so far, which explains no later failure. */
void vm_forget_console(struct vm *vm);
/* The path of a file that lies beside the driver, on the heap. */
char *vm_own_program(const char *name);
/* The driver is PID 1, so it inherits what a VMM's children leave. */
void vm_reap_orphans(const struct vm *vm);
