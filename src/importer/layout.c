#include "importer/layout.h"

#include <linux/openat2.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/strv.h"
#include "importer/unpack/place.h"

#define DOCKER_LIST "manifest.json"
#define OCI_LIST "index.json"
#define BLOB_DEPTH_MAX 3

static bool has(int dir_fd, const char *name)
{
	struct stat st;

	return fstatat(dir_fd, name, &st, AT_SYMLINK_NOFOLLOW) == 0;
}

bool layout_is_at(int dir_fd)
{
	if (has(dir_fd, "bin") || has(dir_fd, "etc") || has(dir_fd, "usr"))
		return false;
	return has(dir_fd, DOCKER_LIST) || (has(dir_fd, "oci-layout") && has(dir_fd, OCI_LIST));
}

static void open_up(int dir_fd, const char *name, int depth)
{
	AUTO_CLOSE int fd = fd_open(dir_fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0);
	AUTO_DIR DIR *dir = fd >= 0 && depth < BLOB_DEPTH_MAX ? dir_open(fd, ".") : NULL;

	if (fd >= 0)
		fchmod(fd, 0755);
	for (struct dirent *entry; (entry = dir_next(dir));)
		open_up(fd, entry->d_name, depth + 1);
}

static int open_up_inside(void *dir_fd, struct error *err)
{
	open_up(*(int *)dir_fd, ".", 0);
	return 0;
}

int layout_open_up(const struct template_store *store, int dir_fd, struct error *err)
{
	if (store->ids.kind != IDS_SUBORDINATE)
		return 0;
	return template_store_run_inside(store, open_up_inside, &dir_fd, err);
}

static int fetch_file(struct source *source, const struct blob *blob, struct sink *sink,
                      struct error *err)
{
	const struct layout *layout = CONTAINER_OF(source, struct layout, source);
	AUTO_FREE char *path =
		blob->name ? xstrdup(blob->name) : xformat("blobs/sha256/%s", blob->digest.text);
	/* `docker save` links one layer to another, so links are followed, but only within. */
	const struct open_how how = { .flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
		                      .resolve = RESOLVE_BENEATH };
	AUTO_CLOSE int fd = -EAGAIN;
	struct stat st;

	/* The kernel gives up on ".." if anything on the host is renamed meanwhile. */
	for (int tries = 0; fd == -EAGAIN && tries < 100; tries++)
		fd = SYS(openat2, layout->fd, path, &how, sizeof(how));
	if (fd == -EXDEV || (fd >= 0 && (fstat(fd, &st) < 0 || !S_ISREG(st.st_mode))))
		return error_set(err, -EINVAL, "'%.200s' is not a plain file within the image",
		                 path);
	if (fd < 0)
		return error_sys(err, fd, "cannot open '%.200s'", path);
	return sink_fill_from(sink, fd, err);
}

static int read_list(struct layout *layout, const char *name, json_t **out, struct error *err)
{
	const struct blob blob = { .size = BLOB_SIZE_UNKNOWN, .name = name };
	AUTO_BUF struct buf text = { 0 };

	/* Docker's is an array, and only objects are parsed. */
	buf_add(&text, SPAN("{\"list\":"));
	int r = source_read_whole(&layout->source, &blob, &text, OCI_DOCUMENT_MAX, err);
	buf_add_u8(&text, '}');
	if (r < 0 || (r = json_parse_object(buf_span(&text), 0, out, err)) < 0)
		error_prefix(err, "its %s", name);
	return r;
}

static void add_names(const json_t *item, struct strv *names)
{
	const json_t *notes = json_object_get(item, "annotations"), *tag;
	const char *name = json_get_string(notes, "org.opencontainers.image.ref.name");
	size_t i;

	if (name)
		strv_add(names, name);
	json_array_foreach(json_object_get(item, "RepoTags"), i, tag)
		strv_add(names, json_string_value(tag) ?: "");
}

/* Leaves those of one name: several may remain, for several platforms. */
static int keep_chosen(json_t *items, const char *choice, struct error *err)
{
	AUTO_BUF struct buf all = { 0 };
	AUTO_STRV struct strv firsts = { 0 };

	for (size_t i = json_array_size(items); i-- > 0;) {
		AUTO_STRV struct strv names = { 0 };

		add_names(json_array_get(items, i), &names);
		if (names.count > 0 && !strv_has(&firsts, names.items[0])) {
			buf_format(&all, "%s%s", firsts.count ? ", " : "", names.items[0]);
			strv_add(&firsts, names.items[0]);
		}
		if (choice && !strv_has(&names, choice))
			json_array_remove(items, i);
	}
	if (json_array_size(items) > 0 && (choice || firsts.count <= 1))
		return 0;
	return error_set(err, -EINVAL, "it holds %s; --image chooses among: %.400s",
	                 json_array_size(items) ? "several images" : "no such image",
	                 firsts.count ? buf_string(&all) : "none");
}

/* It lists paths and no digests. The layers are checked against the configuration. */
static int take_docker_item(struct layout *layout, const json_t *item, struct oci_image *image,
                            struct error *err)
{
	struct blob blob = { .size = BLOB_SIZE_UNKNOWN };
	const json_t *path;
	size_t i;

	json_array_foreach(json_object_get(item, "Layers"), i, path) {
		blob.name = json_string_value(path) ?: "";

		int r = oci_add_layer(image, &blob, err);
		if (r < 0)
			return r;
	}
	blob.name = json_get_string(item, "Config") ?: "";
	return oci_read_config(image, &layout->source, &blob, err);
}

int layout_read(struct layout *layout, int dir_fd, const char *choice, struct oci_image *image,
                struct error *err)
{
	bool is_docker = has(dir_fd, DOCKER_LIST);

	*layout = (struct layout){ { fetch_file }, dir_fd };
	int r = read_list(layout, is_docker ? DOCKER_LIST : OCI_LIST, &image->names, err);
	if (r < 0)
		return r;

	json_t *list = json_object_get(image->names, "list");
	json_t *items = is_docker ? list : json_object_get(list, "manifests");
	if ((r = keep_chosen(items, choice, err)) < 0)
		return r;
	if (!is_docker)
		return oci_read_index(image, &layout->source, items, err);
	if (json_array_size(items) > 1)
		return error_set(err, -EINVAL,
		                 "it holds several images that no name tells apart; save only one");
	return take_docker_item(layout, json_array_get(items, 0), image, err);
}
