#include "agent/user.h"

#include <linux/capability.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "agent/sharing.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/path.h"
#include "channel/frame.h"
#include "confine/users.h"

static bool can_change_ids(void)
{
	return !sharing_is_on() && geteuid() == 0 &&
	       prctl(PR_CAPBSET_READ, CAP_SETUID, 0, 0, 0) == 1;
}

static int find_image_user(const char *spec, struct image_user *out, struct error *err)
{
	AUTO_BUF struct buf passwd = { 0 }, group = { 0 };

	file_read(AT_FDCWD, "/etc/passwd", &passwd, USER_DATABASE_MAX);
	file_read(AT_FDCWD, "/etc/group", &group, USER_DATABASE_MAX);
	return image_user_resolve(spec, buf_span(&passwd), buf_span(&group), out, err);
}

static struct creds own_creds(void)
{
	struct creds creds =
		prctl(PR_CAPBSET_READ, CAP_DAC_OVERRIDE, 0, 0, 0) == 1 && !sharing_is_on()
			? creds_sole_owner(getuid(), getgid(), false)
			: creds_powerless(getuid(), getgid(), false);

	/* Narrowing it takes a capability, and no_new_privs leaves it with no effect. */
	if (sharing_is_on())
		creds.bounding = ~0ULL;
	return creds;
}

int user_from_request(struct span fields, struct user *out, struct error *err)
{
	AUTO_FREE char *spec = field_text(fields, FIELD_IMAGE_USER);
	struct image_user found = { .account = { .home = "/", .uid = getuid(), .gid = getgid() } };
	struct span given;

	if (spec && find_image_user(spec, &found, err) < 0)
		return err->code;
	out->account = found.account;
	if (field_find(fields, FIELD_USER, &given)) {
		AUTO_FREE char *name = field_text(fields, FIELD_USER);

		if (!name || account_find(name, &out->account) < 0)
			return error_set(err, -ESRCH, "the sandbox has no user '%.*s'",
			                 SPAN_SHOWN(given));
	}
	if (!can_change_ids()) {
		out->creds = own_creds();
		return 0;
	}
	out->creds = creds_multiuser(out->account.uid, out->account.gid,
	                             prctl(PR_CAPBSET_READ, CAP_SETFCAP, 0, 0, 0) == 1);
	memcpy(out->creds.groups, found.groups, sizeof(found.groups));
	out->creds.group_count =
		spec ? found.group_count
		     : account_groups(&out->account, out->creds.groups, CREDS_GROUPS_MAX);
	return 0;
}

char *user_resolve_path(const struct user *user, const char *path)
{
	if (path[0] == '~' && (path[1] == '\0' || path[1] == '/'))
		path += 1 + strspn(path + 1, "/");
	return path_resolve(user->account.home, path);
}

int user_adopt(const struct user *user, int fd)
{
	return can_change_ids() && fchown(fd, user->creds.uid, user->creds.gid) < 0 ? last_errno()
	                                                                            : 0;
}

int user_make_pipe(const struct user *user, int ends[2])
{
	if (pipe2(ends, O_CLOEXEC) < 0)
		return last_errno();
	/* In gVisor a pipe stays its maker's. Our real id keeps us out of the user's reach. */
	if (user_adopt(user, ends[0]) != -EPERM || seteuid(user->creds.uid) < 0)
		return 0;
	close(ends[0]);
	close(ends[1]);

	int r = sys_result(pipe2(ends, O_CLOEXEC));
	if (seteuid(0) < 0 || prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
		abort();
	return r;
}
