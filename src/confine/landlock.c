#include "confine/landlock.h"

#include <linux/landlock.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/linux.h"

#define ACCESS_OF_FILES                                                                            \
	(LANDLOCK_ACCESS_FS_EXECUTE | LANDLOCK_ACCESS_FS_READ_FILE |                               \
	 LANDLOCK_ACCESS_FS_WRITE_FILE | LANDLOCK_FS_TRUNCATE)

/* An older kernel accepts this size, as long as what it does not know is zero. */
struct handled {
	uint64_t files, network, scoped;
};

int landlock_abi(void)
{
	return SYS(landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
}

bool landlock_can_fence_sockets(void)
{
	return landlock_abi() >= LANDLOCK_ABI_RESOLVE_UNIX;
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

static uint64_t known_access(int abi)
{
	return (LANDLOCK_FS_REFER - 1) | (abi >= LANDLOCK_ABI_REFER ? LANDLOCK_FS_REFER : 0) |
	       (abi >= LANDLOCK_ABI_TRUNCATE ? LANDLOCK_FS_TRUNCATE : 0);
}

static uint64_t known_scopes(int abi)
{
	return abi >= LANDLOCK_ABI_SCOPES ? LANDLOCK_SCOPED_ABSTRACT_UNIX | LANDLOCK_SCOPED_SIGNAL
	                                  : 0;
}

int landlock_ruleset_new(int abi)
{
	const struct handled handled = {
		known_access(abi),
		abi >= LANDLOCK_ABI_TCP ? LANDLOCK_NET_CONNECT_TCP : 0,
		known_scopes(abi),
	};

	return SYS(landlock_create_ruleset, &handled, sizeof(handled), 0);
}

int landlock_ruleset_grant(int ruleset_fd, int abi, int fd, enum landlock_grant grant)
{
	static const uint64_t wanted[] = {
		[GRANT_LIST] = LANDLOCK_ACCESS_FS_READ_DIR,
		[GRANT_READ] = LANDLOCK_ACCESS_FS_READ_DIR | LANDLOCK_ACCESS_FS_READ_FILE |
		               LANDLOCK_ACCESS_FS_EXECUTE,
		[GRANT_WRITE] = ~(LANDLOCK_ACCESS_FS_MAKE_CHAR | LANDLOCK_ACCESS_FS_MAKE_BLOCK),
	};
	struct landlock_path_beneath_attr rule = { wanted[grant] & known_access(abi), fd };
	struct stat st;

	if (fstat(fd, &st) < 0)
		return last_errno();
	if (!S_ISDIR(st.st_mode))
		rule.allowed_access &= ACCESS_OF_FILES;
	return SYS(landlock_add_rule, ruleset_fd, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

int landlock_ruleset_enter(int ruleset_fd)
{
	return SYS(landlock_restrict_self, ruleset_fd, 0);
}

int landlock_stand_apart(int abi)
{
	/* Any domain has that effect, but it must deny something. */
	const struct handled handled = {
		.files = known_access(abi) & (LANDLOCK_ACCESS_FS_MAKE_BLOCK | LANDLOCK_FS_REFER),
		.scoped = known_scopes(abi),
	};
	AUTO_CLOSE int fd = SYS(landlock_create_ruleset, &handled, sizeof(handled), 0);
	int r = fd < 0 || abi < LANDLOCK_ABI_REFER ? fd : grant(fd, "/", LANDLOCK_FS_REFER);

	return r < 0 ? r : landlock_ruleset_enter(fd);
}
