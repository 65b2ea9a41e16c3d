#include "kernel/source.h"

#include <ctype.h>
#include <glob.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/program.h"
#include "base/shell.h"
#include "kernel/unpack.h"

#define INSTALLED "/boot/vmlinuz-"
#define ASK_WITHIN_MS 120000
#define DOWNLOAD_WITHIN_MS 1800000
#define OWN_KERNEL_CURE "give a kernel with --package, or with --image and --modules"

void kernel_source_done(struct kernel_source *source)
{
	free(source->image);
	free(source->modules);
	*source = (struct kernel_source){ 0 };
}

static bool is_better(const char *image, const char *than)
{
	bool is_small = strstr(image, "-cloud"), other_is_small = strstr(than, "-cloud");

	return is_small != other_is_small ? is_small : strverscmp(image, than) > 0;
}

static char *modules_of(const char *image)
{
	return xformat("/lib/modules/%s", image + strlen(INSTALLED));
}

bool kernel_source_find_installed(struct kernel_source *out)
{
	const char *best = NULL;
	glob_t images = { 0 };

	glob(INSTALLED "*", 0, NULL, &images);
	for (size_t i = 0; i < images.gl_pathc; i++) {
		const char *image = images.gl_pathv[i];
		AUTO_FREE char *modules = modules_of(image);

		if (access(image, R_OK) == 0 && access(modules, R_OK) == 0 &&
		    (!best || is_better(image, best)))
			best = image;
	}
	if (best)
		*out = (struct kernel_source){ xstrdup(best), modules_of(best) };
	globfree(&images);
	return best;
}

int kernel_source_unpack(const struct strv *packages, const char *folder, struct kernel_source *out,
                         struct error *err)
{
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, folder, O_PATH | O_DIRECTORY, 0);

	if (fd < 0)
		return error_sys(err, fd, "cannot open %s", folder);
	for (size_t i = 0; i < packages->count; i++)
		if (unpack_package(packages->items[i], fd, err) < 0)
			return err->code;
	if (faccessat(fd, "vmlinuz", F_OK, 0) < 0)
		return error_set(
			err, -ENOENT,
			"there is no kernel in %s; give a package whose name has a version, "
			"such as linux-image-6.1.0-59-cloud-amd64",
			packages->items[0]);
	*out = (struct kernel_source){ path_resolve(folder, "vmlinuz"), xstrdup(folder) };
	return 0;
}

static bool holds_a_kernel(struct span package)
{
	return (span_take_prefix(&package, "linux-image-") ||
	        span_take_prefix(&package, "linux-modules-")) &&
	       package.len > 0 && isdigit((uint8_t)package.data[0]);
}

static void add_dependencies(const char *package, struct strv *names)
{
	AUTO_FREE char *word = shell_word(package);
	AUTO_FREE char *command = xformat("LC_ALL=C apt-cache depends -- %s 2>/dev/null", word);
	AUTO_BUF struct buf answer = { 0 };
	struct span line;

	program_capture(command, ASK_WITHIN_MS, &answer, MIB);
	for (struct span rest = buf_span(&answer); span_take_item(&rest, '\n', &line);) {
		line = span_trim(line);
		if (span_take_prefix(&line, "Depends: ") && holds_a_kernel(line))
			strv_push(names, span_dup(line));
	}
}

static void name_packages(struct strv *names)
{
	/* Debian's and Ubuntu's. Each depends on the newest kernel, and Ubuntu's on its modules. */
	static const char *const pointers[] = { "linux-image-cloud-amd64", "linux-image-virtual" };

	ARRAY_EACH(pointer, pointers)
		if (names->count == 0)
			add_dependencies(*pointer, names);
	if (names->count > 0)
		add_dependencies(names->items[0], names);
}

static int download(const char *name, const char *folder, struct strv *packages, struct error *err)
{
	AUTO_FREE char *where = shell_word(folder), *what = shell_word(name);
	/* apt downloads as a user of its own if it can, who could not write there. */
	AUTO_FREE char *command = xformat(
		"cd %s && apt-get -qq -o APT::Sandbox::User=\"$(id -un)\" download -- %s && "
		"mv -- %s_*.deb %s",
		where, what, what, what);
	AUTO_BUF struct buf said = { 0 };

	if (program_capture(command, DOWNLOAD_WITHIN_MS, &said, MIB) != 0)
		return error_set(
			err, -EIO,
			"apt-get cannot download %s; run `apt-get update`, or " OWN_KERNEL_CURE,
			name);
	strv_push(packages, path_resolve(folder, name));
	return 0;
}

int kernel_source_download(const char *folder, struct strv *packages, struct error *err)
{
	AUTO_STRV struct strv names = { 0 };

	name_packages(&names);
	if (names.count == 0)
		return error_set(err, -ENOENT,
		                 "apt knows of no kernel to download; run `apt-get update`, "
		                 "or " OWN_KERNEL_CURE);
	for (size_t i = 0; i < names.count; i++)
		if (download(names.items[i], folder, packages, err) < 0)
			return err->code;
	return 0;
}
