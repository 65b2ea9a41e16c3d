/*
 * A template is cached for good, yet it can change: the host's system is upgraded, and hutch's own
 * files in /etc differ between servers. To drop the whole cache would cost a restored guest all
 * that it shares with its seed. So every name that the kernel was told of is compared with the
 * server's, and only those that differ are dropped.
 */
#include <unistd.h>

#include "base/fd.h"
#include "base/socket.h"
#include "share/daemon/daemon.h"

struct renewal {
	struct buf records, asked; /* a batch, and the address of each name in it */
	struct buf changed;        /* addresses of names */
	bool has_new_files;
};

static void judge(struct renewal *renewal, struct name *name, uint32_t stamp)
{
	struct node *node = name->node;

	if (stamp == (node ? node->stamp : 0))
		return;
	if (node && node->stamp & stamp & SHARE_STAMP_OF_FOLDER) {
		node->stamp = stamp;
		fuse_invalidate(node, true);
		return;
	}
	renewal->has_new_files |= !node;
	buf_add(&renewal->changed, SPAN_OF_OBJECT(name));
}

static void compare_batch(struct renewal *renewal)
{
	struct question question = { { .op = SHARE_COMPARE },
		                     node_of(FUSE_ROOT_ID),
		                     .data = buf_span(&renewal->records) };
	struct span asked = buf_span(&renewal->asked);
	bool is_answered = ask(&question) == 0;
	struct name *name;

	/* What cannot be vouched for is dropped. */
	for (uint32_t stamp; share_take(&asked, &name, sizeof(struct name *));)
		if (is_answered && span_take_be32(&question.answer, &stamp))
			judge(renewal, name, stamp);
		else
			judge(renewal, name, name->node ? 0 : 1);
	buf_done(&renewal->records);
	buf_done(&renewal->asked);
}

static void add_folder(struct renewal *renewal, const struct node *folder)
{
	AUTO_BUF struct buf path = { 0 };
	bool is_named = false;

	if (list_empty(&folder->children) || node_add_path(folder, SPAN(""), &path) < 0)
		return;
	LIST_EACH(link, &folder->children) {
		struct name *name = CONTAINER_OF(link, struct name, in_parent);

		if (buf_len(&renewal->records) > SHARE_DATA_MAX - 2 * SHARE_PATH_MAX) {
			compare_batch(renewal);
			is_named = false;
		}
		if (!TAKE(is_named, true)) {
			buf_add_u8(&renewal->records, 0);
			buf_add_be16(&renewal->records, (uint16_t)buf_len(&path));
			buf_add(&renewal->records, buf_span(&path));
		}
		buf_add_u8(&renewal->records, (uint8_t)name->len);
		buf_add(&renewal->records, name_text(name));
		buf_add(&renewal->asked, SPAN_OF_OBJECT(name));
	}
}

static void answer_parent(void)
{
	socket_send(self.control_fd, SPAN_OF_OBJECT((char){ SHARE_SAY_RENEW }), NULL, 0);
}

/* This waits for locks whose holders may be waiting for the daemon, so it is a child's job. */
static void tell_kernel(const struct renewal *renewal, bool answers)
{
	struct span changed = buf_span(&renewal->changed);
	struct name *name;

	while (share_take(&changed, &name, sizeof(struct name *))) {
		const struct fuse_notify_inval_entry_out out = { node_id(name->parent), name->len };

		fuse_notify(FUSE_NOTIFY_INVAL_ENTRY, SPAN_OF_OBJECT(out),
		            (struct span){ name->text, name->len + 1U });
	}
	/* Nothing else makes an overlay look again for what it did not find. Pages are kept. */
	if (renewal->has_new_files)
		file_write(self.proc_fd, "sys/vm/drop_caches", "2");
	if (answers)
		answer_parent();
}

void renewal_run(bool answers)
{
	struct renewal renewal = { .has_new_files = entries_lost_track() };
	struct name *name;

	if (self.mode == SHARE_TEMPLATE) {
		self.changes++;
		fuse_invalidate(node_of(FUSE_ROOT_ID), true);
		LIST_EACH(link, nodes_folders())
			add_folder(&renewal, CONTAINER_OF(link, struct node, in_folders));
		compare_batch(&renewal);
	}
	if (buf_len(&renewal.changed) == 0 && !renewal.has_new_files) {
		if (answers)
			answer_parent();
		return;
	}

	pid_t pid = fork();
	if (pid == 0)
		tell_kernel(&renewal, answers);
	/* A guest that cannot be told must not go on with old files. */
	if (pid <= 0)
		_exit(pid < 0);
	/* Whoever still has an old file open now gets an error, rather than part of the new. */
	for (struct span changed = buf_span(&renewal.changed);
	     share_take(&changed, &name, sizeof(struct name *));)
		name_give(name->parent, name_text(name), NULL);
	buf_done(&renewal.changed);
}
