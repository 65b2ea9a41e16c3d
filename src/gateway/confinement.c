#include "gateway/confinement.h"

#include <sched.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/path.h"
#include "base/socket.h"
#include "confine/creds.h"
#include "confine/filter.h"
#include "confine/ids.h"
#include "confine/landlock.h"
#include "confine/mounts.h"

static int enter_namespaces(const struct ids *ids, struct error *err)
{
	bool needs_user = ids->kind != IDS_RESERVED;

	if (unshare(CLONE_NEWNS | (needs_user ? CLONE_NEWUSER : 0)) < 0)
		return error_errno(err, "cannot make its namespaces");
	/* Or the new root would appear on the host too. */
	if (SYS(mount, NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
		return error_errno(err, "cannot make its mounts private");

	const struct id_map map = id_map_as_caller(ids);
	return needs_user ? id_map_write(&map, getpid(), err) : 0;
}

/* For a kernel without Landlock: a read-only root that has nothing but those folders. */
static int see_only(const struct ids *ids, const char *const *folders, size_t count,
                    struct error *err)
{
	AUTO_VIEW struct view view = { .root_bytes = 64 * KIB };
	AUTO_FDS struct fds trees = { 0 };
	int r = enter_namespaces(ids, err);

	for (size_t i = 0; r >= 0 && i < count; i++) {
		bool is_shown = false;

		for (size_t j = 0; j < i; j++)
			is_shown |= path_within(folders[i], folders[j]);
		if (is_shown || access(folders[i], F_OK) < 0)
			continue;
		if ((r = view_add_bind(&view, folders[i], folders[i], 0, err)) >= 0 &&
		    (r = mounts_clone_source(&view.entries[view.count - 1], -1, err)) >= 0)
			fds_push(&trees, r);
	}
	/* Under a strict one, the folders above those would shut the gateway out. */
	umask(022);
	if (r < 0 || (r = mounts_enter(&view, trees.items, err)) < 0)
		error_prefix(err, "this kernel has no Landlock, so it needs a root of its own");
	return MIN(r, 0);
}

static struct creds powerless(const struct ids *ids)
{
	/* The id just past the sandboxes' range, so that it shares no budget with them. */
	if (ids->kind == IDS_RESERVED)
		return creds_powerless(ids->uid_base + IDS_PER_RANGE, ids->gid_base + IDS_PER_RANGE,
		                       true);
	/* Not everyone may narrow the bounding set, and with no_new_privs it grants nothing. */
	struct creds creds = creds_powerless(ids->uid, ids->gid, false);
	creds.bounding = ~0ULL;
	return creds;
}

int gateway_confine(struct error *err)
{
	AUTO_FREE char *resolver_file = path_make_real("/etc/resolv.conf");
	AUTO_FREE char *resolver_folder = path_parent(resolver_file);
	/* Libraries, roots, and what the resolver reads, which may be replaced at any time. */
	const char *const readable[] = {
		"/etc",       "/usr",
		"/lib",       "/lib64",
		"/nix/store", strcmp(resolver_folder, "/") == 0 ? resolver_file : resolver_folder
	};
	bool has_landlock = landlock_abi() > 0;
	struct ids ids;
	int r = ids_find(false, &ids, err);

	if (r < 0 ||
	    (!has_landlock && (r = see_only(&ids, readable, ARRAY_LEN(readable), err)) < 0))
		return r;

	const struct creds creds = powerless(&ids);
	if ((r = creds_drop(&creds)) < 0 || (r = SYS(prctl, PR_SET_DUMPABLE, 0, 0, 0, 0)) < 0 ||
	    (has_landlock && (r = landlock_only_read(readable, ARRAY_LEN(readable))) < 0) ||
	    (r = filter_load(FILTER_PLAIN)) < 0)
		return error_sys(err, r, "cannot give up its privileges");
	return 0;
}
