/* Which program runs the kernel of a `gvisor` or `microvm` sandbox on this host. */
#pragma once

#include "base/buf.h"
#include "base/sha256.h"
#include "confine/view.h"
#include "link/driving.h"
#include "policy/policy.h"

/* Processes and threads of a runner's own, for one virtual CPU each and besides. */
#define RUNNER_TASKS 96

struct host_runner {
	enum runner kind;
	bool is_emulated;  /* by QEMU, or because the host itself is */
	const char *title; /* for people */
	char *program;     /* its real path */
	char *kernel;      /* the prepared kernel's folder; NULL for runsc */
	/* Of all that an image depends on but its size: program, kernel, CPU, hutch's programs. */
	struct sha256_text stamp;
};

/* Fails with the cure. `state` is the path of the state folder. It starts no program. */
int runner_find(enum level level, bool emulate, const char *state, struct host_runner *out,
                struct error *err);
void runner_done(struct host_runner *runner);
#define AUTO_RUNNER CLEANUP(runner_done)

/* It then has to be able to open /dev/kvm, whose group the driver must keep. */
static inline bool runner_uses_kvm(const struct host_runner *runner)
{
	return runner->kind == RUNNER_QEMU_KVM || runner->kind == RUNNER_FIRECRACKER;
}

/* The machine that holds a sandbox of some limits. */
struct vm_size {
	uint64_t memory_bytes; /* the limit, and what the guest's kernel needs besides */
	uint64_t cpus;
	uint64_t disk_bytes;         /* 0 if it has no disk */
	uint64_t outer_memory_bytes; /* the limit for the cgroup around it all, or UNLIMITED */
};

struct vm_size runner_size(const struct host_runner *runner, const struct limits *limits,
                           bool has_disk);
/* Adds DRIVER_START's fields, but for RESTORE. */
void runner_add_fields(const struct host_runner *runner, const struct vm_size *size,
                       struct buf *fields);
/* Adds DRIVER_PROGRAM, and DRIVER_KERNEL and /dev/kvm where they are needed, to a driver's view. */
int runner_add_to_view(const struct host_runner *runner, struct view *view, struct error *err);
/* An image can be restored where this is the same as when it was saved. */
struct sha256_text runner_image_key(const struct host_runner *runner, const struct vm_size *size);
