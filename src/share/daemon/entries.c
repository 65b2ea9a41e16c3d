/* Names and attributes. */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "policy/policy.h"
#include "share/daemon/daemon.h"

#define FOREVER_S (1ULL << 30)
#define STEADY_S 60
#define LIVE_S 1
#define VIEWED_FOLDER_S 5
#define ABSENCES_MAX 32768

static const char *const system_folders[] = {
	"usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", ".hutch",
};

static size_t absences;

uint64_t node_lifetime_s(const struct node *node)
{
	return self.mode == SHARE_TEMPLATE ? FOREVER_S : node->is_steady ? STEADY_S : LIVE_S;
}

static bool is_in_etc(const struct node *folder)
{
	AUTO_BUF struct buf path = { 0 };

	return node_add_path(folder, SPAN(""), &path) == 0 && path_within(buf_string(&path), "etc");
}

/*
 * In a run's view, that is its own root and scratch space, and the system's folders; but not what
 * else is mounted in those, nor the stand-ins for a project's files, which the host keeps up to
 * date.
 */
static bool is_steady(const struct node *parent, struct span name, const struct share_attr *attr)
{
	bool is_top = node_id(parent) == FUSE_ROOT_ID;

	if (self.mode != SHARE_VIEW)
		return parent->is_steady;
	if (!parent->is_steady || (is_top && span_is(name, GUEST_STAND_INS + 1)))
		return false;
	if (attr->place == SHARE_ON_SAME_MOUNT)
		return true;
	if (attr->place != SHARE_TOP_OF_READ_ONLY)
		return attr->place == SHARE_TOP_OF_OWN;
	ARRAY_EACH(folder, system_folders) {
		if (is_top && span_is(name, *folder))
			return true;
	}
	return is_in_etc(parent);
}

static bool is_same_file(const struct node *node, const struct fuse_attr *attr)
{
	if ((node->attr.mode ^ attr->mode) & S_IFMT)
		return false;
	/* A folder is its path, so what the guest has mounted there stays. */
	if (S_ISDIR(attr->mode))
		return true;
	/* The kernel never reads a link again, and a new one may get the number of an old one. */
	if (self.mode == SHARE_TEMPLATE || S_ISLNK(attr->mode))
		return node->stamp == share_stamp(attr);
	return node->identity == share_identity(attr);
}

void node_update(struct node *node, const struct fuse_attr *attr)
{
	/*
	 * A device's number may change with a restore, which the guest must not see. But a folder
	 * may also have been replaced, and its old number been given to another.
	 */
	bool is_another = self.mode != SHARE_TEMPLATE && !node->is_mounted &&
	                  node->identity != share_identity(attr);
	uint64_t ino = is_another ? attr->ino : node->attr.ino;

	node->attr = *attr;
	node->attr.ino = ino;
	/* Programs size their buffers by this. */
	node->attr.blksize = S_ISREG(attr->mode) ? 64 * KIB : 0;
	node->identity = share_identity(attr);
	node->stamp = share_stamp(attr);
}

/* A run walks the same folders all the time. Within one that has gone, the kernel looks again. */
static uint64_t name_lifetime_s(const struct node *node)
{
	bool is_viewed_folder = self.mode == SHARE_VIEW && S_ISDIR(node->attr.mode);

	return MAX(node_lifetime_s(node), is_viewed_folder ? VIEWED_FOLDER_S : 0);
}

static struct fuse_entry_out refer(struct node *node, const struct fuse_attr *attr)
{
	node_update(node, attr);
	node->lookups++;
	return (struct fuse_entry_out){
		.nodeid = node_id(node),
		.entry_valid = name_lifetime_s(node),
		.attr_valid = node_lifetime_s(node),
		.attr = node->attr,
	};
}

struct fuse_entry_out entry_learn(struct node *parent, struct span name,
                                  const struct share_attr *attr)
{
	const struct name *known = name_find(parent, name);
	struct node *node = known ? known->node : NULL;

	if (!node || !is_same_file(node, &attr->fuse))
		node = node_new(&attr->fuse);
	node->is_steady = is_steady(parent, name, attr);
	node->is_mounted = attr->place != SHARE_ON_SAME_MOUNT;
	node->is_program = S_ISREG(attr->fuse.mode) &&
	                   (attr->fuse.mode & S_IXUSR || span_find(name, SPAN(".so")) != SIZE_MAX);
	name_give(parent, name, node);
	return refer(node, &attr->fuse);
}

void node_forget(struct node *node, uint64_t count)
{
	node->lookups -= MIN(count, node->lookups);
	node_collect(node);
}

static int reply_entry(const struct fuse_call *call, struct fuse_entry_out entry)
{
	if (fuse_reply(call, SPAN_OF_OBJECT(entry), SPAN("")) < 0 && entry.nodeid)
		node_forget(node_of(entry.nodeid), 1);
	return 0;
}

bool entries_lost_track(void)
{
	return absences >= ABSENCES_MAX;
}

static int reply_absent(const struct fuse_call *call, struct span name)
{
	struct name *known = name_find(call->node, name);

	/* An overlay never asks twice, so a renewal must know what it was told. */
	if (self.mode == SHARE_TEMPLATE && (known || !entries_lost_track())) {
		absences += !known;
		name_give(call->node, name, NULL);
	} else {
		name_remove(known);
	}
	/* A volume is for sharing. A project is seldom changed outside, and git asks very often. */
	if (self.mode == SHARE_LIVE)
		return -ENOENT;
	return reply_entry(call,
	                   (struct fuse_entry_out){ .entry_valid = node_lifetime_s(call->node) });
}

static struct span take_name(struct fuse_call *call)
{
	struct span name = { 0 };

	span_take_until(&call->body, '\0', &name);
	return name;
}

int on_lookup(struct fuse_call *call)
{
	struct question question = { { .op = SHARE_STAT }, call->node, take_name(call) };
	int r = question.child.len > NAME_MAX ? -ENAMETOOLONG : ask(&question);

	if (r == -ENOENT)
		return reply_absent(call, question.child);
	if (r < 0)
		return r == -ESTALE && node_is_nameless(call->node) ? -ENOENT : r;
	return reply_entry(call, entry_learn(call->node, question.child, &question.reply.attr));
}

/* An open file is still itself when its name has gone, or is another's. */
static struct open_file *any_handle(const struct node *node)
{
	LIST_EACH(link, &node->files) {
		struct open_file *file = CONTAINER_OF(link, struct open_file, in_node);

		if (open_file_has_handle(file))
			return file;
	}
	return NULL;
}

static int reply_attributes(const struct fuse_call *call)
{
	const struct fuse_attr_out out = { node_lifetime_s(call->node), .attr = call->node->attr };

	fuse_reply(call, SPAN_OF_OBJECT(out), SPAN(""));
	return 0;
}

static int ask_for_attributes(const struct fuse_call *call, struct question *question)
{
	const struct fuse_attr *attr = &question->reply.attr.fuse;
	struct node *node = call->node;
	int r = ask(question);

	if (r < 0)
		return r;
	/* The kernel would take a change of type for damage. */
	if ((node->attr.mode ^ attr->mode) & S_IFMT)
		return -ESTALE;
	node_update(node, attr);
	return reply_attributes(call);
}

int on_getattr(struct fuse_call *call)
{
	struct question question = { { .op = SHARE_STAT },
		                     call->node,
		                     .file = any_handle(call->node) };

	/* A FIFO or a folder has no handle, yet may be in use when it is removed. */
	if (node_is_nameless(call->node) && !S_ISREG(call->node->attr.mode) &&
	    self.mode != SHARE_TEMPLATE) {
		call->node->attr.nlink = 0;
		return reply_attributes(call);
	}
	return ask_for_attributes(call, &question);
}

static int64_t nanoseconds(uint32_t valid, uint32_t given, uint32_t now, uint32_t value)
{
	return valid & now ? UTIME_NOW : valid & given ? (int64_t)value : UTIME_OMIT;
}

int on_setattr(struct fuse_call *call)
{
	struct fuse_setattr_in in;

	if (!FUSE_TAKE(call, in))
		return -EINVAL;

	struct question question = {
		.head = { .op = SHARE_CHANGE,
		          .flags = in.valid,
		          .mode = in.mode,
		          .owner = { in.uid, in.gid },
		          .size = in.size },
		.node = call->node,
		.file = in.valid & FATTR_FH     ? file_of(in.fh)
		        : in.valid & FATTR_SIZE ? NULL /* it may not be open for writing */
		                                : any_handle(call->node),
	};
	question.head.times[0].sec = (int64_t)in.atime;
	question.head.times[0].nsec =
		nanoseconds(in.valid, FATTR_ATIME, FATTR_ATIME_NOW, in.atimensec);
	question.head.times[1].sec = (int64_t)in.mtime;
	question.head.times[1].nsec =
		nanoseconds(in.valid, FATTR_MTIME, FATTR_MTIME_NOW, in.mtimensec);
	return ask_for_attributes(call, &question);
}

int on_access(struct fuse_call *call)
{
	struct fuse_access_in in;

	if (!FUSE_TAKE(call, in))
		return -EINVAL;
	/* The mode cannot tell what may be written, as the mount may be read-only. */
	uint32_t for_all = in.mask * (S_IXUSR | S_IXGRP | S_IXOTH);
	if (!(in.mask & W_OK) && (call->node->is_steady || !S_ISDIR(call->node->attr.mode)) &&
	    (call->node->attr.mode & for_all) == for_all)
		return fuse_reply_result(call, 0);
	return fuse_reply_result(
		call,
		ask(&(struct question){ { .op = SHARE_ACCESS, .mode = in.mask }, call->node }));
}

static int pass_on(const struct fuse_call *call, enum share_op op, struct node *node)
{
	struct question question = { { .op = op }, node };
	int r = ask(&question);

	if (r >= 0)
		fuse_reply(call, question.answer, SPAN(""));
	return MIN(r, 0);
}

int on_readlink(struct fuse_call *call)
{
	return pass_on(call, SHARE_READ_LINK, call->node);
}

int on_statfs(struct fuse_call *call)
{
	int r = pass_on(call, SHARE_STATFS, call->node);

	return r == -ESTALE ? pass_on(call, SHARE_STATFS, node_of(FUSE_ROOT_ID)) : r;
}

/* The body has the name, and then a link's target. */
static int make(struct fuse_call *call, uint32_t mode)
{
	struct question question = {
		.head = { .op = SHARE_MAKE, .mode = mode },
		.node = call->node,
		.child = take_name(call),
	};

	if (S_ISLNK(mode))
		question.data = take_name(call);
	int r = ask(&question);
	if (r < 0)
		return r;
	/* What had this name went unseen. The kernel would refuse a folder that it still knows. */
	name_remove(name_find(call->node, question.child));
	return reply_entry(call, entry_learn(call->node, question.child, &question.reply.attr));
}

int on_mknod(struct fuse_call *call)
{
	struct fuse_mknod_in in;

	return FUSE_TAKE(call, in) ? make(call, in.mode) : -EINVAL;
}

int on_mkdir(struct fuse_call *call)
{
	struct fuse_mkdir_in in;

	return FUSE_TAKE(call, in) ? make(call, S_IFDIR | (in.mode & ALLPERMS)) : -EINVAL;
}

int on_symlink(struct fuse_call *call)
{
	return make(call, S_IFLNK | ACCESSPERMS);
}

/* Asks a question whose data is the path of `name` in `folder`. */
static int ask_with_path(struct question *question, const struct node *folder, struct span name)
{
	AUTO_BUF struct buf path = { 0 };
	int r = node_add_path(folder, name, &path);

	question->data = buf_span(&path);
	return r < 0 ? r : ask(question);
}

int on_link(struct fuse_call *call)
{
	struct fuse_link_in in;

	if (!FUSE_TAKE(call, in))
		return -EINVAL;

	struct question question = { { .op = SHARE_LINK }, node_of(in.oldnodeid) };
	struct span name = take_name(call);
	int r = ask_with_path(&question, call->node, name);

	if (r < 0)
		return r;
	name_give(call->node, name, question.node);
	return reply_entry(call, refer(question.node, &question.reply.attr.fuse));
}

static struct node *find_node(const struct node *folder, struct span text)
{
	const struct name *name = name_find(folder, text);

	return name ? name->node : NULL;
}

int on_unlink(struct fuse_call *call)
{
	struct question question = {
		{ .op = SHARE_REMOVE, .flags = call->head.opcode == FUSE_RMDIR ? AT_REMOVEDIR : 0 },
		call->node,
		take_name(call),
	};

	files_secure(find_node(call->node, question.child));
	int r = ask(&question);
	if (r == 0)
		name_remove(name_find(call->node, question.child));
	return fuse_reply_result(call, r);
}

/* The kernel holds both folders meanwhile, so neither is collected. */
static void settle(struct node *folder, struct span name, struct node *node)
{
	if (node)
		name_give(folder, name, node);
	else
		name_remove(name_find(folder, name));
}

int on_rename(struct fuse_call *call)
{
	struct fuse_rename2_in in = { 0 };

	if (!share_take(&call->body, &in,
	                call->head.opcode == FUSE_RENAME ? sizeof(struct fuse_rename_in)
	                                                 : sizeof(in)))
		return -EINVAL;

	struct span from = take_name(call), to = take_name(call);
	struct question question = { { .op = SHARE_RENAME, .flags = in.flags }, call->node, from };
	struct node *folder = node_of(in.newdir);
	struct node *moved = find_node(call->node, from), *displaced = find_node(folder, to);

	files_secure(displaced);
	int r = ask_with_path(&question, folder, to);
	if (r == 0) {
		settle(folder, to, moved);
		settle(call->node, from, in.flags & RENAME_EXCHANGE ? displaced : NULL);
	}
	return fuse_reply_result(call, r);
}
