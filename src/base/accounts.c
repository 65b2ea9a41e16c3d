#include "base/accounts.h"

#include <stdio.h>

#include "base/fd.h"

#define DATABASE_MAX (4 * MIB)

static bool take_id(struct span *line, unsigned *out)
{
	struct span digits;
	uint64_t id;

	if (!span_take_until(line, ':', &digits) || !span_to_u64(digits, &id) || id >= UINT32_MAX)
		return false;
	*out = (unsigned)id;
	return true;
}

static bool take_text(struct span *line, char *out, size_t size)
{
	struct span text;

	if (!span_take_until(line, ':', &text) || text.len >= size || span_has(text, '\0'))
		return false;
	snprintf(out, size, "%.*s", (int)text.len, text.data);
	return true;
}

bool account_parse(struct span line, struct account *out)
{
	struct span skipped;

	return take_text(&line, out->name, sizeof(out->name)) &&
	       span_take_until(&line, ':', &skipped) && take_id(&line, &out->uid) &&
	       take_id(&line, &out->gid) && span_take_until(&line, ':', &skipped) &&
	       take_text(&line, out->home, sizeof(out->home));
}

static int find(const char *name, uid_t uid, struct account *out)
{
	AUTO_BUF struct buf text = { 0 };
	struct account found;
	struct span line;

	file_read(AT_FDCWD, "/etc/passwd", &text, DATABASE_MAX);
	for (struct span rest = buf_span(&text); span_take_item(&rest, '\n', &line);) {
		if (account_parse(line, &found) &&
		    (name ? strcmp(found.name, name) == 0 : found.uid == uid)) {
			*out = found;
			return 0;
		}
	}
	return -ENOENT;
}

int account_find(const char *name, struct account *out)
{
	return find(name, 0, out);
}

int account_find_id(uid_t uid, struct account *out)
{
	return find(NULL, uid, out);
}

size_t account_groups(const struct account *account, gid_t *out, size_t most)
{
	AUTO_BUF struct buf text = { 0 };
	struct span line, skipped, member;
	size_t count = 0;
	gid_t gid;

	out[count++] = account->gid;
	file_read(AT_FDCWD, "/etc/group", &text, DATABASE_MAX);
	for (struct span rest = buf_span(&text); span_take_item(&rest, '\n', &line);) {
		bool valid = span_take_until(&line, ':', &skipped);

		if (!valid || !span_take_until(&line, ':', &skipped) || !take_id(&line, &gid))
			continue;
		while (count < most && gid != account->gid && span_take_item(&line, ',', &member))
			if (span_is(member, account->name))
				out[count++] = gid;
	}
	return count;
}
