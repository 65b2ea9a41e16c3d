/*
 * A level at which a sandbox has a kernel of its own. Its machine is one of the `process` level,
 * with a pilot in the agent's place, and limits that leave room for what runs that kernel.
 */
#pragma once

#include "isolation/isolation.h"
#include "isolation/runners.h"
#include "link/orders.h"

/* What follows from the limits of one sandbox. */
struct fitting {
	struct vm_size size;
	struct limits outer;  /* for the walls around it all */
	uint64_t image_bytes; /* the most that an image of it may take */
	uint64_t own_bytes;   /* and all that its driver writes */
	struct sha256_text image_key;
};

/* Finds the runner, unless the policy asks for what the level cannot give. */
int piloted_find_runner(const struct policy *policy, enum level level, struct host_runner *out,
                        struct error *err);
/* Changes what is in force at the `process` level into what is at this one. */
void piloted_amend_protections(struct protections *protections, enum level level,
                               const struct host_runner *runner, bool has_disk);
/* `has_scratch` is for a machine whose files are in the host's memory. */
struct fitting piloted_fit(const struct host_runner *runner, const struct limits *limits,
                           bool has_disk, bool has_scratch);
/* Begins the fields of FRAME_BOOT. `agent` is the plan that the `process` level would use. */
void piloted_describe_boot(struct buf *out, const struct host_runner *runner,
                           const struct fitting *fitting, const struct limits *limits,
                           const struct plan *agent);
/* For a path of the pilot's view. It `is_fixed` if only a new sandbox need see it change. */
void piloted_describe_mount(struct buf *out, const struct view_entry *entry, bool is_fixed,
                            const char *volume);
