#include "layers/identity.h"

#include "base/fd.h"

#define RECORD "ids"
#define RECORD_FORMAT 1

int identity_establish(int state_fd, struct ids *out, struct error *err)
{
	AUTO_BUF struct buf recorded = { 0 }, current = { 0 };
	int r = ids_find(true, out, err);

	if (r < 0)
		return r;
	buf_format(&current, "format %d\nuid_base %u\ngid_base %u\n", RECORD_FORMAT, out->uid_base,
	           out->gid_base);
	r = file_read(state_fd, RECORD, &recorded, 4 * KIB);
	/* With one id all files are the caller's, which they are under any range gained later too.
	 */
	if (r == -ENOENT)
		r = out->kind == IDS_SINGLE ? 0
		                            : file_replace(state_fd, RECORD, buf_span(&current));
	else if (r == 0 && !span_equal(buf_span(&recorded), buf_span(&current)))
		return error_set(
			err, -ESTALE,
			"the state folder's files belong to other user ids than hutch has "
			"now (see its file '" RECORD "'); restore this user's entries in "
			"/etc/subuid and /etc/subgid, or set HUTCH_HOME to another folder");
	return r < 0 ? error_sys(err, r, "cannot record the id range in the state folder") : 0;
}
