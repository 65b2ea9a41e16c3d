/*
 * `hutch kernel`. Each prepared kernel is a folder named by its digest, and the link "current"
 * chooses among them, so a kernel never changes under a server that has found it.
 */
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/path.h"
#include "base/tree.h"
#include "cli/options.h"
#include "kernel/prepare.h"
#include "layers/kernel.h"
#include "state/state.h"

#define WORK "work"
#define NAME_DIGITS 16

static const char *from, *package_list, *image, *modules;

static const struct own_option options[] = {
	{ "from", "boot|apt",
	  "Take a kernel of /boot, as by default if it has one, or download one", &from },
	{ "package", "FILE[,FILE]", "Take it from these .deb files", &package_list },
	{ "image", "FILE", "Take your own vmlinuz or vmlinux", &image },
	{ "modules", "FOLDER", "Its modules, unless all that a guest needs is built in", &modules },
	{ 0 },
};

static const struct syntax syntax = {
	0,
	"hutch kernel prepare [FLAGS]",
	"Makes the kernel that microVMs boot, in the state folder, and prints its path. "
	"It needs no root.",
	options,
};

static int check_flags(struct error *err)
{
	if (!!from + !!package_list + !!image > 1)
		return error_set(err, -EINVAL, "give only one of --from, --package and --image");
	if (modules && !image)
		return error_set(err, -EINVAL, "--modules goes with --image");
	if (from && strcmp(from, "boot") != 0 && strcmp(from, "apt") != 0)
		return error_set(err, -EINVAL, "--from is boot or apt, not '%s'", from);
	if (package_list && !*package_list)
		return error_set(err, -EINVAL, "--package needs a file");
	return 0;
}

static int find_source(const char *work, struct kernel_source *out, struct error *err)
{
	AUTO_FREE char *unpacked = path_resolve(work, "unpacked");
	AUTO_STRV struct strv packages = { 0 };
	struct span item;

	if (image) {
		*out = (struct kernel_source){ xstrdup(image), modules ? xstrdup(modules) : NULL };
		return 0;
	}
	if (!package_list && !span_is(span_of(from), "apt") && kernel_source_find_installed(out))
		return 0;
	if (span_is(span_of(from), "boot"))
		return error_set(err, -ENOENT,
		                 "/boot has no kernel that you may read, with its modules; give "
		                 "--from apt");
	for (struct span rest = span_of(package_list); span_take_item(&rest, ',', &item);)
		strv_push(&packages, span_dup(item));
	if (!package_list) {
		log_line("downloading the distribution's kernel");
		if (kernel_source_download(work, &packages, err) < 0)
			return err->code;
	}
	if (mkdir(unpacked, 0700) < 0)
		return error_errno(err, "cannot create %s", unpacked);
	return kernel_source_unpack(&packages, unpacked, out, err);
}

/* The one before stays, as a server may still be booting it. */
static void remove_older(int part_fd, const char *current, const char *previous)
{
	AUTO_DIR DIR *dir = dir_open(part_fd, ".");

	for (struct dirent *entry; (entry = dir_next(dir));)
		if (strlen(entry->d_name) == NAME_DIGITS && strcmp(entry->d_name, current) != 0 &&
		    strcmp(entry->d_name, previous) != 0)
			tree_remove(part_fd, entry->d_name);
}

static int make_current(int part_fd, const char *name, struct error *err)
{
	char previous[NAME_DIGITS + 1] = { 0 };

	if (readlinkat(part_fd, GUEST_KERNEL_CURRENT, previous, NAME_DIGITS) < 0)
		previous[0] = '\0';
	/* One of that name has the same contents. */
	if ((renameat(part_fd, WORK "/made", part_fd, name) < 0 && errno != ENOTEMPTY &&
	     errno != EEXIST) ||
	    symlinkat(name, part_fd, WORK "/link") < 0 ||
	    renameat(part_fd, WORK "/link", part_fd, GUEST_KERNEL_CURRENT) < 0 ||
	    fsync(part_fd) < 0)
		return error_errno(err, "cannot put the guest kernel in place");
	if (strcmp(name, previous) != 0)
		remove_older(part_fd, name, previous);
	return 0;
}

static int prepare_in(int part_fd, const char *part, struct error *err)
{
	AUTO_KERNEL_SOURCE struct kernel_source source = { 0 };
	AUTO_FREE char *work = path_resolve(part, WORK);
	struct sha256_text digest;

	if (mkdirat(part_fd, WORK, 0700) < 0 || mkdirat(part_fd, WORK "/made", 0755) < 0)
		return error_errno(err, "cannot create %s", work);
	AUTO_CLOSE int made_fd = fd_open(part_fd, WORK "/made", O_RDONLY | O_DIRECTORY, 0);
	if (made_fd < 0)
		return error_sys(err, made_fd, "cannot open %s", work);
	if (find_source(work, &source, err) < 0)
		return err->code;
	if (kernel_prepare(&source, made_fd, &digest, err) < 0) {
		if (!image && path_within(source.image, "/boot"))
			error_append(err, "; give --from apt for the distribution's kernel");
		return err->code;
	}
	digest.text[NAME_DIGITS] = '\0';
	if (make_current(part_fd, digest.text, err) < 0)
		return err->code;
	printf("%s/" GUEST_KERNEL_CURRENT "\n", part);
	return 0;
}

static int prepare(const char *state, struct error *err)
{
	AUTO_FREE char *part = path_resolve(state, GUEST_KERNEL_PART);
	AUTO_CLOSE int opened_fd = state_open_part(state, GUEST_KERNEL_PART, true, err);

	if (opened_fd < 0)
		return opened_fd;
	AUTO_CLOSE int part_fd = fd_open(opened_fd, ".", O_RDONLY | O_DIRECTORY, 0);
	if (part_fd < 0 || flock(part_fd, LOCK_EX) < 0)
		return error_errno(err, "cannot lock %s", part);
	umask(022); /* a VMM runs under another id */
	tree_remove(part_fd, WORK);

	int r = prepare_in(part_fd, part, err);
	tree_remove(part_fd, WORK);
	if (r == 0 && span_of(getenv(GUEST_KERNEL_VARIABLE)).len > 0)
		log_line(GUEST_KERNEL_VARIABLE " is set, and is used instead until you unset it");
	return r;
}

int main(int argc, char **argv)
{
	bool is_named = argc > 1 && strcmp(argv[1], "prepare") == 0;
	AUTO_INVOCATION struct invocation invocation;
	struct error err;

	process_prepare();
	int r = invocation_parse(&invocation, &syntax, argv + 1 + is_named, &err);
	if (r == 0 && (!is_named || invocation.command[0]))
		r = error_set(&err, -EINVAL, "usage: %s", syntax.usage);
	if (r == 0 && (r = check_flags(&err)) == 0)
		r = prepare(invocation.state, &err);
	if (r < 0)
		log_line("%s", err.text);
	return r < 0 ? EXIT_HUTCH_FAILED : 0;
}
