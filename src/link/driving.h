/*
 * What a pilot asks of its driver, in messages of fields on SOCK_SEQPACKET, each with one reply.
 * The driver shares its walls with the VMM, so its replies are hostile. It exits when that does.
 */
#pragma once

#define DRIVER_CONTROL_FD 3

/* What the driver's walls show, besides the host's programs. */
#define DRIVER_PROGRAM "/.hutch/vm/program" /* qemu, firecracker or runsc */
#define DRIVER_KERNEL "/.hutch/vm/kernel"   /* a folder, as `hutch kernel prepare` left it */
#define DRIVER_FROM "/.hutch/vm/from"       /* the image to restore; never writable */
#define DRIVER_OWN "/.hutch/vm/own"         /* writable: "disk", and the image "next" */
#define DRIVER_ROOT "/.hutch/vm/root"       /* for runsc alone: the sandbox's view */

enum runner {
	RUNNER_QEMU_EMULATED = 1,
	RUNNER_QEMU_KVM,
	RUNNER_FIRECRACKER,
	RUNNER_RUNSC,
};

enum driver_request {
	/* The runner, sizes, and whether to restore. The reply carries the link's transport. */
	DRIVER_START = 1,
	/* Stops the guest, which is parked, and writes an image of it. */
	DRIVER_SAVE,
	/* Lets it go on. The reply carries the transport, which may be another by now. */
	DRIVER_CONTINUE,
};
