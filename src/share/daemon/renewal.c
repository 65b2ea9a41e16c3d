/*
 * A template is cached for good, yet it can change: the host's system is upgraded, and hutch's own
 * files in /etc differ between servers. To drop the whole cache would cost a restored guest all
 * that it shares with its seed. So every name that the kernel was told of is compared with the
 * server's, and only those that differ are dropped.
 *
 * An overlay answers ESTALE for as long as it remembers a lower file that has been replaced. So a
 * file keeps its node, and gets new contents, wherever its type is the same.
 */
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "base/socket.h"
#include "share/daemon/daemon.h"

#define MAPS_MAX (16 * MIB)

struct renewal {
	struct buf records, asked;    /* a batch, and the address of each name in it */
	struct buf changed, replaced; /* addresses of names, by whether they keep their nodes */
};

static bool is_loaded_program(const struct node *node)
{
	return node && node->is_program && node->was_read;
}

static void add_name(struct buf *addresses, struct name *name)
{
	buf_add(addresses, (struct span){ (const char *)&name, sizeof(struct name *) });
}

static void judge(struct renewal *renewal, struct name *name, uint32_t stamp)
{
	struct node *node = name->node;

	if (stamp == (node ? node->stamp : 0))
		return;
	if (!node || SHARE_TYPE_OF_STAMP(stamp) != (node->attr.mode & S_IFMT)) {
		add_name(&renewal->replaced, name);
		return;
	}
	node->stamp = stamp;
	/* No lock is held on a folder's pages while the daemon is awaited. */
	if (S_ISDIR(node->attr.mode))
		fuse_invalidate(node, true);
	else
		add_name(&renewal->changed, name);
}

static struct name *next_name(struct span *addresses)
{
	struct name *name;

	return share_take(addresses, &name, sizeof(struct name *)) ? name : NULL;
}

static void compare_batch(struct renewal *renewal)
{
	struct question question = { { .op = SHARE_COMPARE },
		                     node_of(FUSE_ROOT_ID),
		                     .data = buf_span(&renewal->records) };
	struct span asked = buf_span(&renewal->asked);
	bool is_answered = ask(&question) == 0;
	uint32_t stamp;

	/* What cannot be vouched for is dropped. */
	for (struct name *name; (name = next_name(&asked));)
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
		buf_add_u8(&renewal->records, is_loaded_program(name->node));
		add_name(&renewal->asked, name);
	}
}

static void answer_parent(char said)
{
	socket_send(self.control_fd, SPAN_OF_OBJECT(said), NULL, 0);
}

static void read_all_maps(struct buf *out)
{
	AUTO_DIR DIR *processes = dir_open(self.proc_fd, ".");
	char path[NAME_MAX + 8];

	for (struct dirent *entry; (entry = dir_next(processes));) {
		snprintf(path, sizeof(path), "%s/maps", entry->d_name);
		if (entry->d_type == DT_DIR)
			file_read(self.proc_fd, path, out, MAPS_MAX);
	}
}

/* A process cannot go on with another version's code. `maps` is filled when first needed. */
static bool has_mapped_program(struct span names, struct buf *maps)
{
	for (struct name *name; (name = next_name(&names));) {
		AUTO_BUF struct buf line = { 0 };

		if (!is_loaded_program(name->node))
			continue;
		if (buf_len(maps) == 0)
			read_all_maps(maps);
		buf_add_u8(&line, '/');
		node_add_path(name->parent, name_text(name), &line);
		buf_add_u8(&line, '\n');
		if (span_find(buf_span(maps), buf_span(&line)) != SIZE_MAX) {
			log_line("%s has changed, and was in use", name->text);
			return true;
		}
	}
	return false;
}

static void tell_kernel(const struct renewal *renewal)
{
	struct span changed = buf_span(&renewal->changed), replaced = buf_span(&renewal->replaced);
	AUTO_BUF struct buf maps = { 0 };
	struct name *name;

	if (has_mapped_program(changed, &maps) || has_mapped_program(replaced, &maps)) {
		answer_parent(SHARE_SAY_OUTDATED);
		return;
	}
	while ((name = next_name(&changed)))
		fuse_invalidate(name->node, true);
	while ((name = next_name(&replaced))) {
		const struct fuse_notify_inval_entry_out out = { node_id(name->parent), name->len };

		fuse_notify(FUSE_NOTIFY_INVAL_ENTRY, SPAN_OF_OBJECT(out),
		            (struct span){ name->text, name->len + 1U });
	}
	/* Nothing else makes an overlay look for a name again. Pages are kept. */
	if (buf_len(&renewal->replaced) > 0 || entries_lost_track())
		file_write(self.proc_fd, "sys/vm/drop_caches", "2");
	answer_parent(SHARE_SAY_RENEW);
}

/* To drop pages or names takes locks whose holders may await the daemon, so a child does that. */
static bool is_new_child(void)
{
	pid_t pid = fork();

	/* A guest that cannot be told must not go on with old files. */
	if (pid < 0)
		_exit(1);
	return pid == 0;
}

void renewal_run(void)
{
	struct renewal renewal = { 0 };
	struct name *name;

	if (self.mode == SHARE_TEMPLATE) {
		self.changes++;
		fuse_invalidate(node_of(FUSE_ROOT_ID), true);
		LIST_EACH(link, nodes_folders())
			add_folder(&renewal, CONTAINER_OF(link, struct node, in_folders));
		compare_batch(&renewal);
	}

	struct span changed = buf_span(&renewal.changed), replaced = buf_span(&renewal.replaced);
	if (changed.len == 0 && replaced.len == 0 && !entries_lost_track()) {
		answer_parent(SHARE_SAY_RENEW);
	} else if (is_new_child()) {
		tell_kernel(&renewal);
		_exit(0);
	}
	while ((name = next_name(&changed)))
		name->node->was_read = false;
	/* To remove one could free another, by collecting its folder. So they become absences. */
	while ((name = next_name(&replaced)))
		name_give(name->parent, name_text(name), NULL);
	buf_done(&renewal.changed);
	buf_done(&renewal.replaced);
}

void renewal_refresh(struct node *node)
{
	struct question question = { { .op = SHARE_STAT }, node };
	const struct fuse_attr *attr = &question.reply.attr.fuse;

	if (ask(&question) < 0 || (node->attr.mode ^ attr->mode) & S_IFMT)
		return;
	node_update(node, attr);
	fuse_invalidate(node, false);
	if (node->was_read && is_new_child()) {
		fuse_invalidate(node, true);
		_exit(0);
	}
}
