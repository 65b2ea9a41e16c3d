#include "confine/landlock.h"

#include <linux/landlock.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/linux.h"

bool landlock_can_fence_sockets(void)
{
	return SYS(landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) >=
	       LANDLOCK_ABI_RESOLVE_UNIX;
}

static int grant(int ruleset_fd, const char *path, uint64_t access)
{
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, path, O_PATH, 0);
	struct landlock_path_beneath_attr rule = { access, fd };

	return fd < 0 ? fd
	              : SYS(landlock_add_rule, ruleset_fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

int landlock_fence_sockets(const struct view *view)
{
	/* Any rule on files forbids moving them between folders, unless that is granted too. */
	struct landlock_ruleset_attr handled = {
		.handled_access_fs = LANDLOCK_FS_RESOLVE_UNIX | LANDLOCK_FS_REFER,
	};
	AUTO_CLOSE int fd = SYS(landlock_create_ruleset, &handled, sizeof(handled), 0);
	int r = fd < 0 ? fd : grant(fd, "/", LANDLOCK_FS_REFER);

	for (size_t i = 0; r == 0 && i < view->count; i++)
		if (view->entries[i].kind == VIEW_BIND && S_ISSOCK(view->entries[i].mode))
			r = grant(fd, view->entries[i].path, LANDLOCK_FS_RESOLVE_UNIX);
	return r < 0 ? r : SYS(landlock_restrict_self, fd, 0);
}

int landlock_only_read(const char *const *folders, size_t count)
{
	/* All the rights that the first version knew. */
	struct landlock_ruleset_attr handled = { .handled_access_fs = LANDLOCK_FS_REFER - 1 };
	AUTO_CLOSE int fd = SYS(landlock_create_ruleset, &handled, sizeof(handled), 0);

	if (fd < 0)
		return fd == -ENOSYS || fd == -EOPNOTSUPP || fd == -EPERM ? 0 : fd;
	/* A folder that is missing is just not granted. */
	for (size_t i = 0; i < count; i++)
		grant(fd, folders[i], LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR);
	return SYS(landlock_restrict_self, fd, 0);
}
