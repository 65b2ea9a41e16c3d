/* Open files. A template's are never opened: each read names its file. */
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "share/daemon/daemon.h"

#define SMALL_BYTES (16 * KIB)
/* More than a tick of the clock that dates the host's files. */
#define SETTLED_NS 100000000ULL

static uint64_t changed_at_ns(const struct node *node)
{
	return node->attr.ctime * 1000000000 + node->attr.ctimensec;
}

/* Tells apart even files of one size whose times were set, as an archive's are. Never 0. */
static uint64_t version_of(const struct node *node)
{
	return (changed_at_ns(node) << 1 ^ (uint64_t)node->stamp << 32) | 1;
}

/* Says whether the kernel's pages of a file are still good, as it is opened. */
static bool keeps_pages(struct node *node)
{
	/* One that has just changed could do so again, and keep its times. */
	bool is_settled = node->is_steady || changed_at_ns(node) + SETTLED_NS < clock_unix_ns();

	return TAKE(node->cached_version, is_settled ? version_of(node) : 0) == version_of(node);
}

struct open_file *file_of(uint64_t fh)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the guest's kernel hands it back. */
	return (struct open_file *)(uintptr_t)fh;
}

static struct open_file *file_new(uint32_t flags)
{
	struct open_file *file = NEW(struct open_file);

	file->flags = flags & O_ACCMODE;
	return file;
}

static void file_attach(struct open_file *file, struct node *node)
{
	file->node = node;
	list_append(&node->files, &file->in_node);
}

static void file_free(struct open_file *file)
{
	open_file_drop_handle(file);
	/* The host cannot execute a file while it is open for writing. */
	if (file->flags != O_RDONLY)
		ask_flush();
	buf_done(&file->contents);
	list_remove(&file->in_node);
	node_collect(file->node);
	free(file);
}

void files_secure(struct node *node)
{
	if (!node)
		return;
	LIST_EACH(link, &node->files) {
		struct open_file *file = CONTAINER_OF(link, struct open_file, in_node);

		if (!open_file_has_handle(file))
			ask(&(struct question){ { .op = SHARE_OPEN }, node, .file = file });
	}
}

static int open_outside(struct open_file *file, uint32_t flags)
{
	struct node *node = file->node;
	struct question question = { { .op = SHARE_OPEN, .open_flags = flags & O_TRUNC },
		                     node,
		                     .file = file };
	uint64_t known = version_of(node);

	if (file->flags == O_RDONLY && node->cached_version != known)
		question.head.size = SMALL_BYTES;
	int r = ask(&question);

	if (r < 0)
		return r;
	node_update(node, &question.reply.attr.fuse);
	if (question.answer.len == question.reply.attr.fuse.size) {
		buf_add(&file->contents, question.answer);
		file->contents_changes = self.changes;
		file->contents_version = version_of(node);
	}
	/* Or a read would end at the old size. */
	if (version_of(node) != known)
		fuse_invalidate(node, false);
	return 0;
}

int on_open(struct fuse_call *call)
{
	struct node *node = call->node;
	struct fuse_open_in in;

	/* The kernel takes this for success, and never asks again. */
	if (self.mode == SHARE_TEMPLATE)
		return -ENOSYS;
	if (!FUSE_TAKE(call, in))
		return -EINVAL;

	struct open_file *file = file_new(in.flags);
	bool cannot_fail =
		node->is_steady && node->attr.mode & S_IROTH && !(in.flags & (O_ACCMODE | O_TRUNC));

	file_attach(file, node);
	int r = cannot_fail ? 0 : open_outside(file, in.flags);
	struct fuse_open_out out = { .fh = (uintptr_t)file };

	if (r == 0 && keeps_pages(node))
		out.open_flags = FOPEN_KEEP_CACHE;
	if (r < 0 || fuse_reply(call, SPAN_OF_OBJECT(out), SPAN("")) < 0)
		file_free(file);
	return r;
}

int on_create(struct fuse_call *call)
{
	struct fuse_create_in in;
	struct span name;

	if (!FUSE_TAKE(call, in) || !span_take_until(&call->body, '\0', &name))
		return -EINVAL;

	struct question question = {
		.head = { .op = SHARE_OPEN,
		          .open_flags = O_CREAT | (in.flags & (O_EXCL | O_TRUNC)),
		          .mode = in.mode },
		.node = call->node,
		.child = name,
		.file = file_new(in.flags),
	};
	int r = ask(&question);
	if (r < 0) {
		file_free(question.file);
		return r;
	}

	const struct fuse_entry_out entry = entry_learn(call->node, name, &question.reply.attr);
	const struct fuse_open_out out = { .fh = (uintptr_t)question.file };

	file_attach(question.file, node_of(entry.nodeid));
	if (fuse_reply(call, SPAN_OF_OBJECT(entry), SPAN_OF_OBJECT(out)) < 0) {
		node_forget(question.file->node, 1);
		file_free(question.file);
	}
	return 0;
}

static int read_template(struct question *question)
{
	struct node *node = question->node;

	question->head.stamp = node->stamp;
	question->head.pins = node->is_program;
	int r = ask(question);
	if (r == -ESTALE) {
		renewal_refresh(node);
		/* Nobody is given parts of two versions. */
		question->head.stamp = node->stamp;
		r = node->was_read ? -ESTALE : ask(question);
	}
	node->was_read = r >= 0;
	return r;
}

static bool reply_with_contents(const struct fuse_call *call, const struct fuse_read_in *in)
{
	struct open_file *file = file_of(in->fh);
	AUTO_BUF struct buf contents = TAKE(file->contents, (struct buf){ 0 });

	if (buf_len(&contents) == 0 || in->offset != 0 || file->contents_changes != self.changes ||
	    file->contents_version != version_of(file->node))
		return false;
	fuse_reply(call, span_head(buf_span(&contents), in->size), SPAN(""));
	return true;
}

int on_read(struct fuse_call *call)
{
	struct fuse_read_in in;

	if (!FUSE_TAKE(call, in))
		return -EINVAL;
	if (in.fh && reply_with_contents(call, &in))
		return 0;

	struct question question = { { .op = SHARE_READ, .offset = in.offset, .size = in.size },
		                     call->node,
		                     .file = file_of(in.fh) };
	int r = self.mode == SHARE_TEMPLATE ? read_template(&question) : ask(&question);

	if (r >= 0)
		fuse_reply(call, question.answer, SPAN(""));
	return MIN(r, 0);
}

int on_write(struct fuse_call *call)
{
	struct fuse_write_in in;

	if (!FUSE_TAKE(call, in))
		return -EINVAL;

	/* Only the host knows where the end is, if others append too. */
	bool appends = in.flags & O_APPEND && !(in.write_flags & FUSE_WRITE_CACHE);
	int r = ask(&(struct question){
		.head = { .op = SHARE_WRITE,
	                  .offset = in.offset,
	                  .flags = appends ? RWF_APPEND : 0 },
		.node = call->node,
		.data = span_head(call->body, in.size),
		.file = file_of(in.fh),
	});
	const struct fuse_write_out out = { .size = (uint32_t)r };

	/* Two writes may leave the same size and time. */
	call->node->cached_version = 0;
	if (r >= 0)
		fuse_reply(call, SPAN_OF_OBJECT(out), SPAN(""));
	return MIN(r, 0);
}

static int ask_of_file(const struct fuse_call *call, uint64_t fh, struct share_request head)
{
	return fuse_reply_result(call,
	                         ask(&(struct question){ head, call->node, .file = file_of(fh) }));
}

int on_fsync(struct fuse_call *call)
{
	struct fuse_fsync_in in;

	if (!FUSE_TAKE(call, in))
		return -EINVAL;
	return ask_of_file(
		call, in.fh,
		(struct share_request){ .op = SHARE_SYNC,
	                                .flags = in.fsync_flags & FUSE_FSYNC_FDATASYNC });
}

int on_fallocate(struct fuse_call *call)
{
	struct fuse_fallocate_in in;

	if (!FUSE_TAKE(call, in))
		return -EINVAL;
	return ask_of_file(call, in.fh,
	                   (struct share_request){ .op = SHARE_ALLOCATE,
	                                           .flags = in.mode,
	                                           .offset = in.offset,
	                                           .size = in.length });
}

int on_release(struct fuse_call *call)
{
	struct fuse_release_in in;

	if (FUSE_TAKE(call, in) && in.fh)
		file_free(file_of(in.fh));
	return fuse_reply_result(call, 0);
}
