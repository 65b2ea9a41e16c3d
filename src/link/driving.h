/*
 * What a pilot asks of its driver, in messages of fields on SOCK_SEQPACKET, each with one reply.
 * The driver shares its walls with the VMM, so its replies are hostile.
 *
 * A reply with ERRNO and MESSAGE is a failure. When the VMM ends, the driver sends one unasked, and
 * exits. When the pilot hangs up, it ends the VMM and exits.
 */
#pragma once

#define DRIVER_CONTROL_FD 3
#define DRIVER_MESSAGE_MAX 4096

/* What the driver's walls show, besides the host's programs, /.hutch, /proc, /dev and a /tmp. */
#define DRIVER_PROGRAM "/.hutch/vm/program"     /* qemu, firecracker or runsc, or a link to it */
#define DRIVER_SIDECARS "/.hutch/vm/gvisor-bin" /* what a recent runsc keeps beside it */
#define DRIVER_KERNEL "/.hutch/vm/kernel"       /* a folder, as `hutch kernel prepare` left it */
#define DRIVER_FROM "/.hutch/vm/from"           /* the image to restore; never writable */
#define DRIVER_OWN "/.hutch/vm/own"             /* writable; it holds the next two */
#define DRIVER_ROOT "/.hutch/vm/root"           /* for runsc alone: the sandbox's view */

#define DRIVER_DISK "disk"
#define DRIVER_NEXT "next" /* an image, whole once DRIVER_SAVE has succeeded, but not synced */

/* The files of a microVM's image. Its key is the host's to write and to check. */
#define IMAGE_MEMORY "memory"
#define IMAGE_DEVICES "devices"

/*
 * A microVM's init finds "hutch_link=serial" or "hutch_link=vsock" in its environment (see
 * initrd.h), and its disk, if it has one, at /dev/vda. It ends the VMM by rebooting.
 */

enum runner {
	RUNNER_QEMU_EMULATED = 1,
	RUNNER_QEMU_KVM,
	RUNNER_FIRECRACKER,
	RUNNER_RUNSC,
};

/* The transport is one descriptor, or two: one to read, and then one to write. */
enum driver_request {
	/*
	 * RUNNER, the sizes, RESTORE. The reply carries the transport, and has RESTORE if the guest
	 * was restored. If that failed it was booted instead, and NOT_RESTORED says why.
	 */
	DRIVER_START = 1,
	/* Stops the guest, which is parked, and writes an image of it. */
	DRIVER_SAVE,
	/* Lets it go on, even if that failed. The reply carries the transport, which may be new. */
	DRIVER_CONTINUE,
	/* For a guest that does not answer. The reply has CONSOLE. */
	DRIVER_EXPLAIN,
};

enum driver_field {
	FIELD_DRIVER_REQUEST = 128, /* in every request: which one it is */
	FIELD_RUNNER = 129,
	FIELD_VM_MEMORY = 130, /* bytes, a whole number of MiB */
	FIELD_VM_CPUS = 131,
	FIELD_VM_DISK = 132, /* bytes; without it there is no disk */
	FIELD_RESTORE = 133, /* 1 */
	FIELD_NOT_RESTORED = 134,
	FIELD_CONSOLE = 135,  /* the last that the VMM and the guest's kernel printed */
	FIELD_EMULATED = 136, /* 1: the guest's CPU is, so all takes far longer */
};
