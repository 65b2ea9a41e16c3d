#include "confine/creds.h"

#include <linux/capability.h>
#include <sys/prctl.h>

#include "base/linux.h"

#define BIT(capability) (1ULL << (capability))
#define MULTIUSER_CAPS                                                                             \
	(BIT(CAP_CHOWN) | BIT(CAP_DAC_OVERRIDE) | BIT(CAP_FOWNER) | BIT(CAP_FSETID) |              \
	 BIT(CAP_KILL) | BIT(CAP_SETUID) | BIT(CAP_SETGID) | BIT(CAP_SETFCAP) |                    \
	 BIT(CAP_NET_BIND_SERVICE))

struct creds creds_powerless(uid_t uid, gid_t gid, bool set_groups)
{
	return (struct creds){
		.uid = uid, .gid = gid, .set_groups = set_groups, .no_new_privs = true
	};
}

struct creds creds_sole_owner(uid_t uid, gid_t gid, bool set_groups)
{
	struct creds creds = creds_powerless(uid, gid, set_groups);

	creds.bounding = creds.held = BIT(CAP_DAC_OVERRIDE) | BIT(CAP_FOWNER);
	return creds;
}

struct creds creds_multiuser(uid_t uid, gid_t gid, bool allows_setid)
{
	uint64_t capabilities = MULTIUSER_CAPS & ~(allows_setid ? 0 : BIT(CAP_SETFCAP));

	return (struct creds){
		.uid = uid,
		.gid = gid,
		.set_groups = true,
		.group_count = 1,
		.groups = { gid },
		.bounding = capabilities,
		.held = uid == 0 ? capabilities : 0,
	};
}

struct creds creds_builder(bool set_groups)
{
	return (struct creds){ .set_groups = set_groups, .bounding = ~0ULL, .held = ~0ULL };
}

static int narrow_bounding_set(uint64_t kept)
{
	/* The kernel may know capabilities that our headers do not, so ask until it knows no more.
	 */
	for (unsigned capability = 0; capability < 64; capability++) {
		int present = prctl(PR_CAPBSET_READ, capability, 0, 0, 0);

		if (present < 0)
			return errno == EINVAL ? 0 : last_errno();
		if (present && !(kept & BIT(capability)) &&
		    prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) < 0)
			return last_errno();
	}
	return 0;
}

static int raise_ambient(uint32_t capabilities)
{
	int r = 0;

	for (unsigned capability = 0; r == 0 && capability < 32; capability++)
		if (capabilities & BIT(capability))
			r = SYS(prctl, PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0);
	return r;
}

int creds_drop(const struct creds *creds)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	uint32_t low = (uint32_t)creds->held, high = (uint32_t)(creds->held >> 32);
	/* Only root keeps capabilities across exec without them. */
	uint32_t ambient = creds->uid == 0 ? 0 : low;
	/* An empty inheritable set also empties the ambient one. */
	struct __user_cap_data_struct sets[2] = { { low, low, ambient }, { high, high, 0 } };

	/* To the kernel, -1 means "stay who you are". */
	if (creds->uid == (uid_t)-1 || creds->gid == (gid_t)-1 ||
	    creds->group_count > CREDS_GROUPS_MAX)
		return -EINVAL;

	int r = narrow_bounding_set(creds->bounding);
	if (r == 0 && creds->set_groups)
		r = SYS(setgroups, creds->group_count, creds->groups);
	if (r == 0)
		r = SYS(setresgid, creds->gid, creds->gid, creds->gid);
	if (r == 0)
		r = SYS(setresuid, creds->uid, creds->uid, creds->uid);
	if (r == 0)
		r = SYS(capset, &header, sets);
	if (r == 0)
		r = raise_ambient(ambient);
	if (r == 0 && creds->no_new_privs)
		r = SYS(prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	return r;
}
