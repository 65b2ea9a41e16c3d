#include "kernel/prepare.h"

#include <fts.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/kernel_folder.h"
#include "base/tree.h"
#include "kernel/formats.h"
#include "kernel/unpack.h"

#define MODULE_MAX (256 * MIB)
#define MODULES_MAX 200

/* What hutch-init uses. What these depend on is found from the modules themselves. */
static const struct need {
	const char *module, *option; /* with no option, a kernel may do without */
} needs[] = {
	{ "crc32c_generic", NULL }, /* ext4 and nf_tables ask for it only as they run */
	{ "virtio_mmio", "VIRTIO_MMIO" },
	{ "virtio_console", "VIRTIO_CONSOLE" },
	{ "virtio_blk", "VIRTIO_BLK" },
	{ "vmw_vsock_virtio_transport", "VIRTIO_VSOCKETS" },
	{ "ext4", "EXT4_FS" },
	{ "fuse", "FUSE_FS" },
	{ "overlay", "OVERLAY_FS" },
	{ "nft_chain_nat", "NFT_NAT" },
	{ "nft_redir", "NFT_REDIR" },
};

struct preparation {
	const struct kernel_source *source;
	int folder_fd;
	char *release;
	struct strv paths;    /* NAME=PATH for each module that the source has */
	struct strv built_in; /* names */
	struct strv visited;
	size_t module_count;
	struct buf digests; /* of the files so far */
};

static int put_file(struct preparation *work, const char *name, struct span contents,
                    struct error *err)
{
	AUTO_CLOSE int fd = fd_open(work->folder_fd, name, O_WRONLY | O_CREAT | O_EXCL, 0644);
	int r = fd < 0 ? fd : fd_write_all(fd, contents);

	buf_format(&work->digests, "%s %s\n", sha256_of(contents).text, name);
	return r < 0 ? error_sys(err, r, "cannot write the guest kernel's %s", name) : 0;
}

static int read_elf(const char *path, struct buf *out, struct error *err)
{
	AUTO_BUF struct buf file = { 0 };
	int r = file_read(AT_FDCWD, path, &file, KERNEL_FILE_MAX);
	struct span packed = buf_span(&file);

	if (r < 0)
		return error_sys(err, r, "cannot read %s", path);
	if (!kernel_is_elf(packed) && !kernel_find_payload(buf_span(&file), &packed))
		return error_set(err, -EINVAL, "%s is neither an x86 vmlinuz nor an ELF file",
		                 path);
	return unpack_bytes(packed, path, out, err);
}

static int put_image(struct preparation *work, struct error *err)
{
	const char *path = work->source->image;
	AUTO_BUF struct buf elf = { 0 };
	struct span release;

	if (read_elf(path, &elf, err) < 0)
		return err->code;
	if (!kernel_has_pvh_entry(buf_span(&elf)) || !kernel_find_release(buf_span(&elf), &release))
		return error_set(err, -EINVAL,
		                 "%s cannot be a guest: that takes Linux for x86-64, built with "
		                 "CONFIG_PVH",
		                 path);
	work->release = span_dup(release);
	return put_file(work, GUEST_KERNEL_IMAGE, buf_span(&elf), err);
}

static void note_file(struct preparation *work, const char *path, const char *name)
{
	AUTO_FREE char *module = module_name_of(span_of(name));
	AUTO_BUF struct buf list = { 0 };
	struct span line;

	if (module)
		strv_push(&work->paths, xformat("%s=%s", module, path));
	if (strcmp(name, "modules.builtin") != 0 || file_read(AT_FDCWD, path, &list, MIB) < 0)
		return;
	for (struct span rest = buf_span(&list); span_take_item(&rest, '\n', &line);) {
		char *built_in = module_name_of(line);

		if (built_in)
			strv_push(&work->built_in, built_in);
	}
}

static int list_modules(struct preparation *work, struct error *err)
{
	char *const tops[] = { work->source->modules, NULL };
	FTS *walk = access(tops[0], R_OK) < 0
	                    ? NULL
	                    : fts_open(tops, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);

	if (!walk)
		return error_errno(err, "cannot list %s", tops[0]);
	for (FTSENT *entry; (entry = fts_read(walk));)
		if (entry->fts_info == FTS_F)
			note_file(work, entry->fts_path, entry->fts_name);
	fts_close(walk);
	return 0;
}

static int read_module(const struct preparation *work, const char *path, struct buf *out,
                       struct error *err)
{
	AUTO_BUF struct buf file = { 0 };
	int r = file_read(AT_FDCWD, path, &file, MODULE_MAX);
	struct span magic, release;

	if (r < 0)
		return error_sys(err, r, "cannot read %s", path);
	if (unpack_bytes(buf_span(&file), path, out, err) < 0)
		return err->code;
	if (!module_find_info(buf_span(out), "vermagic=", &magic) ||
	    !span_take_item(&magic, ' ', &release) || !span_is(release, work->release))
		return error_set(err, -EINVAL, "%s is not a module of Linux %s", path,
		                 work->release);
	return 0;
}

/* After those that it depends on. `option` is what builds it, or needs it. */
static int put_module(struct preparation *work, const char *name, const char *option,
                      struct error *err)
{
	const char *path = env_get(&work->paths, name);
	AUTO_BUF struct buf elf = { 0 };
	struct span depends = SPAN(""), other;

	if (strv_has(&work->visited, name) || strv_has(&work->built_in, name) || (!path && !option))
		return 0;
	if (!path)
		return error_set(err, -ENOENT,
		                 "Linux %s has no module %s, nor is that built in; a guest needs "
		                 "CONFIG_%s",
		                 work->release, name, option);
	if (work->visited.count >= MODULES_MAX)
		return error_set(err, -E2BIG, "%s depends on too many modules", path);
	strv_add(&work->visited, name);
	if (read_module(work, path, &elf, err) < 0)
		return err->code;

	module_find_info(buf_span(&elf), "depends=", &depends);
	while (span_take_item(&depends, ',', &other)) {
		AUTO_FREE char *file = xformat("%.*s.ko", SPAN_SHOWN(other));
		AUTO_FREE char *other_name = module_name_of(span_of(file));

		if (other_name && put_module(work, other_name, option ?: "CRYPTO_CRC32C", err) < 0)
			return err->code;
	}
	AUTO_FREE char *file =
		xformat(GUEST_KERNEL_MODULES "/%03zu-%s.ko", work->module_count++, name);
	return put_file(work, file, buf_span(&elf), err);
}

static int put_modules(struct preparation *work, struct error *err)
{
	if (mkdirat(work->folder_fd, GUEST_KERNEL_MODULES, 0755) < 0)
		return error_errno(err, "cannot create a folder for the guest's modules");
	if (!work->source->modules)
		return 0;
	if (list_modules(work, err) < 0)
		return err->code;
	ARRAY_EACH(need, needs)
		if (put_module(work, need->module, need->option, err) < 0)
			return err->code;
	return 0;
}

static int put_all(struct preparation *work, struct sha256_text *digest, struct error *err)
{
	if (put_image(work, err) < 0 || put_modules(work, err) < 0)
		return err->code;
	*digest = sha256_of(buf_span(&work->digests));

	AUTO_FREE char *about = xformat("format %d\nrelease %s\ndigest %s\n", GUEST_KERNEL_FORMAT,
	                                work->release, digest->text);
	if (put_file(work, GUEST_KERNEL_ABOUT, span_of(about), err) < 0)
		return err->code;

	int r = tree_sync(work->folder_fd);
	return r < 0 ? error_sys(err, r, "cannot write the guest kernel") : 0;
}

int kernel_prepare(const struct kernel_source *source, int folder_fd, struct sha256_text *digest,
                   struct error *err)
{
	struct preparation work = { source, folder_fd };
	int r = put_all(&work, digest, err);

	free(work.release);
	strv_done(&work.paths);
	strv_done(&work.built_in);
	strv_done(&work.visited);
	buf_done(&work.digests);
	return r;
}
