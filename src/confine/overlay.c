#include "confine/overlay.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/path.h"
#include "confine/mount_calls.h"

int overlay_create(const char *lower, const char *layer, unsigned attributes)
{
	char upper[128], work[128];
	struct stat st;

	snprintf(upper, sizeof(upper), "%s/upper", layer);
	snprintf(work, sizeof(work), "%s/work", layer);
	/* The overlay's top folder has the mode of the upper one. */
	if (stat(lower, &st) < 0 || mkdir(upper, st.st_mode & 0777) < 0 || mkdir(work, 0700) < 0)
		return last_errno();
	/* Without `volatile`, unmounting would sync the host's whole file system. */
	return mount_create("overlay",
	                    (struct mount_option[]){ { "lowerdir", lower },
	                                             { "upperdir", upper },
	                                             { "workdir", work },
	                                             { "userxattr", NULL },
	                                             { "volatile", NULL },
	                                             { 0 } },
	                    attributes);
}

int overlay_from_stage(int root_fd, const char *stage)
{
	AUTO_CLOSE int stage_fd = path_open_folder(root_fd, span_of(stage), NULL);
	int r = stage_fd < 0 ? stage_fd : SYS(fchdir, stage_fd);

	if (r < 0)
		return r;
	/* It takes private copies of both mounts, so the guest need never be able to reach these.
	 */
	int fd = overlay_create("lower", "layer", MOUNT_INERT);
	SYS(umount2, "lower", UMOUNT_DETACH);
	SYS(umount2, "layer", UMOUNT_DETACH);
	return fd;
}
