/* An open folder is a whole listing, fetched at once. A position is an offset in it. */
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "share/daemon/daemon.h"

#define REPLY_MAX (32 * KIB)

struct open_folder {
	struct buf listing;
	uint64_t changes, fetched_ms;
	uint64_t position; /* where the last read began */
	bool is_fetched, is_unread;
};

static struct open_folder *folder_of(uint64_t fh)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the guest's kernel hands it back. */
	return (struct open_folder *)(uintptr_t)fh;
}

static void folder_free(struct open_folder *folder)
{
	buf_done(&folder->listing);
	free(folder);
}

static int fetch(struct open_folder *folder, struct node *node)
{
	int r = ask(&(struct question){ { .op = SHARE_LIST }, node });

	if (r < 0)
		return r == -ESTALE ? -ENOENT : r;
	buf_done(&folder->listing);
	*folder = (struct open_folder){ ask_take_answer(), self.changes, clock_monotonic_ms(),
		                        .is_fetched = true, .is_unread = true };
	return 0;
}

int on_opendir(struct fuse_call *call)
{
	struct open_folder *folder = NEW(struct open_folder);
	const struct fuse_open_out out = {
		.fh = (uintptr_t)folder,
		.open_flags = self.mode == SHARE_TEMPLATE ? FOPEN_CACHE_DIR | FOPEN_KEEP_CACHE : 0,
	};
	/* Many are opened and never read. But a refusal must come now. */
	int r = self.mode == SHARE_VIEW && !(call->node->attr.mode & S_IROTH)
	                ? fetch(folder, call->node)
	                : 0;

	if (r < 0 || fuse_reply(call, SPAN_OF_OBJECT(out), SPAN("")) < 0)
		folder_free(folder);
	return r;
}

/* Old attributes would undo what the kernel has learnt since, and bring back removed files. */
static bool is_fresh(const struct open_folder *folder, const struct node *node)
{
	return folder->changes == self.changes &&
	       clock_monotonic_ms() - folder->fetched_ms < node_lifetime_s(node) * 1000;
}

/* Fills `out` from the folder's position on, and returns the length. */
static size_t fill(const struct fuse_call *call, const struct open_folder *folder, char *out,
                   size_t room)
{
	struct span listing = buf_span(&folder->listing), name;
	struct span rest = span_after(listing, folder->position);
	size_t lead = call->head.opcode == FUSE_READDIRPLUS ? sizeof(struct fuse_entry_out) : 0;
	bool describes = lead && is_fresh(folder, call->node);
	struct share_entry entry;
	struct share_attr attr;
	size_t len = 0;

	while (share_take(&rest, &entry, sizeof(entry)) &&
	       span_take(&rest, entry.name_len, &name) &&
	       (!entry.has_attr || share_take(&rest, &attr, sizeof(attr)))) {
		size_t size = lead + FUSE_DIRENT_ALIGN(FUSE_NAME_OFFSET + name.len);
		struct fuse_dirent head = { entry.ino, listing.len - rest.len, entry.name_len,
			                    entry.type };

		if (size > room - len)
			break;
		memset(out + len, 0, size);
		const struct name *known =
			self.mode == SHARE_TEMPLATE ? name_find(call->node, name) : NULL;
		/* An overlay cannot bear to have a file replaced beneath it. */
		if (describes && entry.has_attr && !(known && known->node)) {
			struct fuse_entry_out learnt = entry_learn(call->node, name, &attr);

			memcpy(out + len, &learnt, lead);
			head.ino = learnt.attr.ino;
		}
		memcpy(out + len + lead, &head, FUSE_NAME_OFFSET);
		memcpy(out + len + lead + FUSE_NAME_OFFSET, name.data, name.len);
		len += size;
	}
	return len;
}

/* The first entry that begins at or after a position, which a guest may have made up. */
static uint64_t align(const struct open_folder *folder, uint64_t position)
{
	struct span listing = buf_span(&folder->listing);
	struct span rest = span_after(listing, position >= folder->position ? folder->position : 0);
	struct share_entry entry;

	while (listing.len - rest.len < position && share_take(&rest, &entry, sizeof(entry)))
		rest = span_after(rest, entry.name_len +
		                                (entry.has_attr ? sizeof(struct share_attr) : 0));
	return listing.len - rest.len;
}

int on_readdir(struct fuse_call *call)
{
	static char out[REPLY_MAX];
	struct fuse_read_in in;

	if (!FUSE_TAKE(call, in))
		return -EINVAL;

	struct open_folder *folder = folder_of(in.fh);
	bool is_rewound = in.offset == 0 && !(folder->is_unread && is_fresh(folder, call->node));
	int r = !folder->is_fetched || is_rewound ? fetch(folder, call->node) : 0;

	if (r < 0)
		return r;
	folder->is_unread = false;
	folder->position = align(folder, in.offset);
	size_t len = fill(call, folder, out, MIN(in.size, sizeof(out)));
	fuse_reply(call, (struct span){ out, len }, SPAN(""));
	return 0;
}

int on_fsyncdir(struct fuse_call *call)
{
	return fuse_reply_result(
		call, ask(&(struct question){ { .op = SHARE_SYNC_FOLDER }, call->node }));
}

int on_releasedir(struct fuse_call *call)
{
	struct fuse_release_in in;

	if (FUSE_TAKE(call, in))
		folder_free(folder_of(in.fh));
	return fuse_reply_result(call, 0);
}
