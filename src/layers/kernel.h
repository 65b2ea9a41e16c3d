/* Finds the guest kernel that `hutch kernel prepare` made. */
#pragma once

#include "base/error.h"
#include "base/sha256.h"

#define GUEST_KERNEL_VARIABLE "HUTCH_GUEST_KERNEL"
#define GUEST_KERNEL_PART "kernel"     /* of the state folder */
#define GUEST_KERNEL_CURRENT "current" /* a link in that */

struct guest_kernel {
	char *path; /* of a folder that never changes, and that anyone may read */
	char release[80];
	struct sha256_text digest;
};

/* The variable, if set, names the folder. Fails with the cure. guest_kernel_done() is always due.
 */
int guest_kernel_find(const char *state, struct guest_kernel *out, struct error *err);
void guest_kernel_done(struct guest_kernel *kernel);
