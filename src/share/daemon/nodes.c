#include "share/daemon/nodes.h"

#include <sys/stat.h>

#include "base/alloc.h"

static struct node *root;
static struct list folders = LIST_INIT(folders);
static struct name **buckets;
static size_t bucket_count, name_count;

struct node *node_new(const struct fuse_attr *attr)
{
	struct node *node = NEW(struct node);

	list_init(&node->names);
	list_init(&node->children);
	list_init(&node->files);
	node->attr = *attr;
	if (S_ISDIR(attr->mode))
		list_append(&folders, &node->in_folders);
	return node;
}

void nodes_init(void)
{
	root = node_new(&(struct fuse_attr){ .ino = FUSE_ROOT_ID, .mode = S_IFDIR | 0755 });
	root->lookups = 1;
	bucket_count = 1024;
	buckets = xalloc(bucket_count * sizeof(struct name *));
}

struct node *node_of(uint64_t id)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): the guest's kernel hands it back. */
	return id == FUSE_ROOT_ID ? root : (struct node *)(uintptr_t)id;
}

uint64_t node_id(const struct node *node)
{
	return node == root ? FUSE_ROOT_ID : (uintptr_t)node;
}

struct list *nodes_folders(void)
{
	return &folders;
}

static struct name *last_name(const struct node *node)
{
	return list_empty(&node->names) ? NULL
	                                : CONTAINER_OF(node->names.prev, struct name, in_node);
}

bool node_is_nameless(const struct node *node)
{
	return node != root && list_empty(&node->names);
}

int node_add_path(const struct node *node, struct span child, struct buf *out)
{
	size_t len = child.len ? child.len + 1 : 0;

	for (const struct node *at = node; at != root; at = last_name(at)->parent) {
		if (!last_name(at))
			return -ESTALE;
		len += last_name(at)->len + 1U;
		if (len > SHARE_PATH_MAX)
			return -ENAMETOOLONG;
	}
	if (len == 0)
		return 0;

	/* From the end. Each part is followed by a slash, and the last of those is left off. */
	char *end = buf_reserve(out, len) + len;
	for (struct span part = child;; node = last_name(node)->parent) {
		if (part.len) {
			*--end = '/';
			end = memcpy(end - part.len, part.data, part.len);
		}
		if (node == root)
			break;
		part = name_text(last_name(node));
	}
	buf_commit(out, len - 1);
	return 0;
}

static uint32_t hash_of(const struct node *parent, struct span text)
{
	uint32_t hash = (uint32_t)((uintptr_t)parent >> 4) * 2654435761U;

	for (size_t i = 0; i < text.len; i++)
		hash = (hash ^ (uint8_t)text.data[i]) * 16777619;
	return hash ^ hash >> 15;
}

static struct name **bucket_of(uint32_t hash)
{
	return &buckets[hash & (bucket_count - 1)];
}

static void file_in_bucket(struct name *name)
{
	name->next = TAKE(*bucket_of(name->hash), name);
}

static void grow_table(void)
{
	AUTO_FREE struct name **old = buckets;

	bucket_count *= 2;
	buckets = xalloc(bucket_count * sizeof(struct name *));
	for (size_t i = 0; i < bucket_count / 2; i++)
		while (old[i])
			file_in_bucket(TAKE(old[i], old[i]->next));
}

struct name *name_find(const struct node *parent, struct span text)
{
	struct name *name = *bucket_of(hash_of(parent, text));

	while (name && (name->parent != parent || !span_equal(name_text(name), text)))
		name = name->next;
	return name;
}

static void name_free(struct name *name)
{
	struct name **link = bucket_of(name->hash);

	while (*link != name)
		link = &(*link)->next;
	*link = name->next;
	list_remove(&name->in_node);
	list_remove(&name->in_parent);
	name_count--;
	free(name);
}

static bool is_unused(const struct node *node)
{
	return node != root && node->lookups == 0 && list_empty(&node->children) &&
	       list_empty(&node->files);
}

void node_collect(struct node *node)
{
	while (node && is_unused(node)) {
		struct name *name = last_name(node);
		struct node *parent = name ? name->parent : NULL;

		if (name)
			name_free(name);
		/* Only a file has more names, so this goes one level deep. */
		if (last_name(node)) {
			node_collect(parent);
			continue;
		}
		list_remove(&node->in_folders);
		free(TAKE(node, parent));
	}
}

void name_remove(struct name *name)
{
	if (!name)
		return;
	struct node *parent = name->parent;

	/* Its node is collected when the kernel forgets it, or its last child goes. */
	name_free(name);
	node_collect(parent);
}

void name_give(struct node *parent, struct span text, struct node *node)
{
	struct name *name = name_find(parent, text);

	if (!name) {
		if (++name_count > bucket_count)
			grow_table();
		name = xalloc(sizeof(*name) + text.len + 1);
		name->parent = parent;
		name->hash = hash_of(parent, text);
		name->len = (uint16_t)text.len;
		memcpy(name->text, text.data, text.len);
		file_in_bucket(name);
		list_append(&parent->children, &name->in_parent);
	}
	list_remove(&name->in_node);
	name->node = node;
	if (node)
		list_append(&node->names, &name->in_node);
}
