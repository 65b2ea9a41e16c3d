#include "confine/users.h"

#include <string.h>

#include "confine/ids.h"

struct group {
	struct span name, members;
	gid_t gid;
};

static bool parse_id(struct span text, unsigned *out)
{
	uint64_t id;

	if (!span_to_u64(text, &id) || id >= UINT32_MAX)
		return false;
	*out = (unsigned)id;
	return true;
}

static bool take_group(struct span *text, struct group *out)
{
	struct span skipped, digits;

	while (span_take_item(text, '\n', &out->members))
		if (span_take_until(&out->members, ':', &out->name) &&
		    span_take_until(&out->members, ':', &skipped) &&
		    span_take_until(&out->members, ':', &digits) && parse_id(digits, &out->gid))
			return true;
	return false;
}

static bool find_account(struct span name, struct span passwd, struct account *out)
{
	uid_t uid = 0;
	bool is_number = parse_id(name, &uid);
	struct span line;

	while (span_take_item(&passwd, '\n', &line))
		if (account_parse(line, out) &&
		    (is_number ? out->uid == uid : span_is(name, out->name)))
			return true;
	*out = (struct account){ .name = "root", .home = "/root", .uid = uid };
	if (uid != 0)
		*out = (struct account){ .home = "/", .uid = uid };
	return is_number || span_is(name, "root");
}

static bool find_group(struct span name, struct span text, gid_t *out)
{
	struct group group;

	if (parse_id(name, out))
		return true;
	while (take_group(&text, &group)) {
		*out = group.gid;
		if (span_equal(group.name, name))
			return true;
	}
	*out = 0;
	return span_is(name, "root");
}

static void add_memberships(struct image_user *user, struct span text)
{
	struct span member;

	for (struct group group; *user->account.name && take_group(&text, &group);)
		while (user->group_count < CREDS_GROUPS_MAX && group.gid != user->account.gid &&
		       group.gid < IDS_PER_RANGE && span_take_item(&group.members, ',', &member))
			if (span_is(member, user->account.name))
				user->groups[user->group_count++] = group.gid;
}

int image_user_resolve(const char *spec, struct span passwd, struct span group,
                       struct image_user *out, struct error *err)
{
	struct span rest = span_of(spec), name = rest;
	bool names_group = span_take_until(&rest, ':', &name) && rest.len > 0;

	if (!find_account(name, passwd, &out->account))
		return error_set(err, -ESRCH, "the template's /etc/passwd has no user '%.*s'",
		                 SPAN_SHOWN(name));
	if (names_group && !find_group(rest, group, &out->account.gid))
		return error_set(err, -ESRCH, "the template's /etc/group has no group '%.*s'",
		                 SPAN_SHOWN(rest));
	if (out->account.uid >= IDS_PER_RANGE || out->account.gid >= IDS_PER_RANGE)
		return error_set(
			err, -ESRCH,
			"the template's user is %u:%u, and a sandbox has only the ids below "
			"%d; build it again with another USER",
			out->account.uid, out->account.gid, IDS_PER_RANGE);
	if (out->account.home[0] != '/')
		memcpy(out->account.home, "/", sizeof("/"));
	out->groups[0] = out->account.gid;
	out->group_count = 1;
	if (!names_group)
		add_memberships(out, group);
	return 0;
}
