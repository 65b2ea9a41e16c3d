#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/accounts.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/limits.h"
#include "base/path.h"
#include "base/shell.h"
#include "base/tree.h"
#include "base/tree_copy.h"
#include "confine/ids.h"
#include "confine/users.h"
#include "init/pod/pod.h"
#include "link/pod.h"

#define USER_HOME "/home/user"
/* A copy is made here and then renamed, so a pod that ends meanwhile leaves no half of one. */
#define STAGING "staging"

static int write_file(const char *folder, const char *name, struct span contents, struct error *err)
{
	AUTO_FREE char *path = path_resolve(folder, name);
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
	int r = fd < 0 ? fd : fd_write_all(fd, contents);

	return r < 0 ? error_sys(err, r, "cannot write %s", path) : 0;
}

/* The first line with a name or a number is the one that counts. */
static int write_database(const char *folder, const char *name, const char *first,
                          struct error *err)
{
	AUTO_FREE char *path = path_resolve("/etc", name);
	AUTO_BUF struct buf text = { 0 };

	buf_add(&text, span_of(first));
	file_read(AT_FDCWD, path, &text, USER_DATABASE_MAX);
	return write_file(folder, name, buf_span(&text), err);
}

int pod_write_accounts(const char *folder, struct error *err)
{
	struct account account;
	/* Without root, all runs under the pod's one id, which `user` must then have. */
	bool has_user =
		account_find("user", &account) == 0 && (getuid() == 0 || account.uid == getuid());
	AUTO_FREE char *user = xformat("user:x:%d:%d::" USER_HOME ":%s\n", GUEST_ID, GUEST_ID,
	                               access("/bin/bash", X_OK) == 0 ? "/bin/bash" : "/bin/sh");
	AUTO_FREE char *group = xformat("user:x:%d:\n", GUEST_ID);

	return write_database(folder, "passwd", has_user ? "" : user, err)
	               ?: write_database(folder, "group", has_user ? "" : group, err);
}

/* The SDKs start a login shell, and most distributions' /etc/profile sets a PATH of its own. */
static int write_profile(struct error *err)
{
	AUTO_FREE char *word = shell_word(getenv("PATH") ?: "");
	AUTO_FREE char *script = xformat("export PATH=\"$HOME/.local/bin\":%s\n", word);

	return write_file(POD_ETC, "profile", span_of(script), err);
}

static int make_empty(int staging_fd, const char *folder)
{
	bool is_shared = strcmp(folder, "/tmp") == 0 || strcmp(folder, "/code") == 0;
	const char *name = path_name(folder);
	struct account owner = { .uid = GUEST_ID, .gid = GUEST_ID };

	if (mkdirat(staging_fd, name, 0700) < 0 ||
	    fchmodat(staging_fd, name, is_shared ? 01777 : 0755, 0) < 0)
		return last_errno();
	account_find("user", &owner);
	if (getuid() == 0 && !is_shared && fchownat(staging_fd, name, owner.uid, owner.gid, 0) < 0)
		return last_errno();
	return 0;
}

static int copy_from_image(int staging_fd, const char *folder)
{
	AUTO_FREE char *parent = path_parent(folder);
	AUTO_CLOSE int parent_fd = fd_open(AT_FDCWD, parent, O_RDONLY | O_DIRECTORY, 0);
	const char *name = path_name(folder);
	struct stat st;

	if (fstatat(parent_fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISDIR(st.st_mode) ||
	    faccessat(parent_fd, name, R_OK | X_OK, 0) < 0)
		return make_empty(staging_fd, folder);
	return getuid() == 0 ? tree_copy(parent_fd, name, staging_fd, UNLIMITED)
	                     : tree_copy_as_own(parent_fd, name, staging_fd);
}

static int fill(int volume_fd, const char *folder)
{
	AUTO_FREE char *place = xformat(POD_FILES "/" POD_KEPT "%s", folder);
	AUTO_FREE char *parent = path_parent(place);

	if (access(place, F_OK) == 0)
		return 0;

	int r = tree_remove(volume_fd, STAGING) ?: path_make_folders(parent, 0755);
	if (r < 0 || mkdirat(volume_fd, STAGING, 0700) < 0)
		return r ?: last_errno();

	AUTO_CLOSE int staging_fd = fd_open(volume_fd, STAGING, O_RDONLY | O_DIRECTORY, 0);
	if ((r = copy_from_image(staging_fd, folder)) < 0)
		return r;
	return renameat(staging_fd, path_name(folder), AT_FDCWD, place) < 0 ? last_errno() : 0;
}

int pod_prepare_files(char **folders, struct error *err)
{
	AUTO_CLOSE int volume_fd = fd_open(AT_FDCWD, POD_FILES, O_RDONLY | O_DIRECTORY, 0);

	for (; *folders; folders++) {
		int r = volume_fd < 0 ? volume_fd : fill(volume_fd, *folders);

		if (r < 0)
			return error_sys(err, r, "cannot put %s on the sandbox's volume", *folders);
	}
	return pod_write_accounts(POD_ETC, err) ?: write_profile(err);
}
