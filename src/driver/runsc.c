/*
 * Runs a guest under gVisor. runsc starts its kernel and its file server, and exits; the kernel is
 * then our child, and is what the driver calls the VMM. The link is the guest's stdin and stdout.
 *
 * Saving ends that kernel, so a guest goes on by being restored from its own image.
 */
#include "driver/runsc.h"

#include <elf.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "base/tree.h"
#include "link/gvisor.h"

#define NAME "guest"
#define STATE "/tmp/state"
#define PID_FILE STATE "/pid"
/* The host takes the next image away, so what we go on from is another name for its files. */
#define HELD DRIVER_OWN "/held"
#define IMAGE_MOUNTS "mounts"
#define EXIT_WITHIN_MS 30000

static const char *const common_options[] = {
	("--root=" STATE),  "--ignore-cgroups", /* we are in the sandbox's already */
	"--network=none",   "--panic-log=/proc/self/fd/2",
	"--traceback=none", /* which would crowd its cause out of a report */
	"--net-raw",        /* for hutch-init's iptables; no guest has the capability */
	"--overlay2=none",  /* files go to the sandbox's layer */
};

/* A release is known by its settings. It refuses an option that it does not have. */
static const struct {
	const char *setting;
	const char *option, *variable; /* for runsc and for hutch-init; either may be NULL */
} traits[] = {
	/* Its kernel then opens no file of the host's, and has the narrowest filter. */
	{ "directfs", "--directfs=false", NULL },
	{ "net-disconnect-ok", NULL, GVISOR_SAVES_POLLED },
	{ "allow-suid", "--allow-suid", GVISOR_SAVES_UNLINKED },
};

static struct runsc_site site;
static struct strv later_options, variables;
static bool is_prepared;

/* The first segment that is neither code nor writable, or else nothing. */
static struct span constants_of(struct span program)
{
	Elf64_Ehdr header;
	Elf64_Phdr segment;

	if (program.len < sizeof(header))
		return SPAN("");
	memcpy(&header, program.data, sizeof(header));
	for (struct span rest = span_after(program, header.e_phoff), entry;
	     header.e_phnum-- > 0 && span_take(&rest, sizeof(segment), &entry);) {
		memcpy(&segment, entry.data, sizeof(segment));
		if (segment.p_type == PT_LOAD && segment.p_flags == PF_R && segment.p_filesz > MIB)
			return span_head(span_after(program, segment.p_offset), segment.p_filesz);
	}
	return SPAN("");
}

/* From the tags of its settings. To ask it would cost a tenth of the whole start. */
static int learn_traits(struct error *err)
{
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, DRIVER_PROGRAM, O_RDONLY, 0);
	struct stat st;
	void *data = fd < 0 || fstat(fd, &st) < 0
	                     ? MAP_FAILED
	                     : mmap(NULL, (size_t)st.st_size, PROT_READ, MAP_PRIVATE, fd, 0);

	if (data == MAP_FAILED)
		return error_errno(err, "cannot read runsc");

	struct span constants = constants_of((struct span){ data, (size_t)st.st_size });
	size_t first = span_find(constants, SPAN("flag:\"ignore-cgroups\""));
	/* They lie close together, near the start. */
	struct span tags = span_head(span_after(constants, first - MIN(first, MIB)), 2 * MIB);
	ARRAY_EACH(trait, traits) {
		AUTO_FREE char *tag = xformat("flag:\"%s\"", trait->setting);

		if (span_find(tags, span_of(tag)) == SIZE_MAX)
			continue;
		if (trait->option)
			strv_add(&later_options, trait->option);
		if (trait->variable)
			env_set(&variables, trait->variable, "1");
	}
	munmap(data, (size_t)st.st_size);
	if (first == SIZE_MAX)
		return error_set(
			err, -ENOEXEC,
			"this runsc is too old, or only a wrapper; put gVisor's own program, "
			"of December 2022 or later, first on PATH");
	return 0;
}

static int prepare(struct vm *vm, struct error *err)
{
	static struct error outcome;

	if (!TAKE(is_prepared, true) && learn_traits(&outcome) == 0 &&
	    runsc_site_prepare(&site, vm->order, &outcome) == 0)
		runsc_bundle_write(&site, vm->order, &variables, &outcome);
	*err = outcome;
	return outcome.code;
}

/* With `stdio_fd` as its stdin and stdout, unless that is -1. */
static int run(struct vm *vm, const char *const *words, int stdio_fd, struct error *err)
{
	AUTO_STRV struct strv argv = { 0 };

	strv_add(&argv, DRIVER_PROGRAM);
	ARRAY_EACH(option, common_options)
		strv_add(&argv, *option);
	for (size_t i = 0; i < later_options.count; i++)
		strv_add(&argv, later_options.items[i]);
	for (const char *const *word = words; *word; word++)
		strv_add(&argv, *word);
	strv_add(&argv, NAME);

	const struct launch launch = {
		.argv = argv.items,
		.envp = (char *[]){ "PATH=" RUNSC_HELPERS, NULL },
		.passed = { { stdio_fd, stdio_fd }, stdio_fd < 0 ? 0 : 2 },
		.has_stdio = true,
	};
	int status = vm_run(vm, &launch, err);
	return status <= 0 ? status : error_set(err, -EIO, "`runsc %s` failed", words[0]);
}

static int adopt_kernel(struct vm *vm, struct error *err)
{
	uint64_t pid;

	if (!file_read_number(AT_FDCWD, PID_FILE, "", &pid) || pid <= 1 || pid > INT32_MAX)
		return error_set(err, -EPROTO, "runsc did not say what it has started");
	vm->exit_fd = SYS(pidfd_open, (pid_t)pid, 0);
	if (vm->exit_fd < 0)
		return error_sys(err, vm->exit_fd, "gVisor's kernel has gone");
	vm->pid = (pid_t)pid;
	return 0;
}

/* Restores `image_option`, unless that is NULL. */
static int start(struct vm *vm, const char *image_option, struct error *err)
{
	const char *const words[] = {
		image_option ? "restore" : "run", "--detach",   "--bundle=" RUNSC_BUNDLE,
		"--pid-file=" PID_FILE,           image_option, NULL
	};
	AUTO_CLOSE int ours = -1, theirs = -1;

	/* What an earlier kernel has left. */
	while (waitpid(-1, NULL, WNOHANG | __WALL) > 0)
		;
	tree_remove(AT_FDCWD, STATE);
	fds_done(&vm->transport);

	int r = socket_pair(SOCK_STREAM, &ours, &theirs);
	if (r < 0)
		return error_sys(err, r, "cannot make a link for gVisor");
	if ((r = run(vm, words, theirs, err)) < 0 || (r = adopt_kernel(vm, err)) < 0)
		return r;
	fds_push(&vm->transport, TAKE_FD(ours));
	return 0;
}

static int boot(struct vm *vm, struct error *err)
{
	int r = prepare(vm, err);

	return r < 0 ? r : start(vm, NULL, err);
}

static int restore(struct vm *vm, struct error *err)
{
	AUTO_BUF struct buf mounts = { 0 };
	int r = prepare(vm, err);

	if (r < 0)
		return r;
	if (file_read(AT_FDCWD, DRIVER_FROM "/" IMAGE_MOUNTS, &mounts, MIB) < 0 ||
	    !span_equal(buf_span(&mounts), buf_span(&site.signature)))
		return error_set(err, -ESTALE, "gVisor cannot change a saved guest's mounts");
	return start(vm, "--image-path=" DRIVER_FROM, err);
}

static int publish(int next_fd)
{
	AUTO_DIR DIR *held = dir_open(AT_FDCWD, HELD);
	AUTO_CLOSE int fd = fd_open(next_fd, IMAGE_MOUNTS, O_WRONLY | O_CREAT | O_EXCL, 0644);

	if (!held || fd < 0)
		return held ? fd : -ENOENT;
	for (struct dirent *entry; (entry = dir_next(held));)
		if (linkat(dirfd(held), entry->d_name, next_fd, entry->d_name, 0) < 0)
			return last_errno();
	return fd_write_all(fd, buf_span(&site.signature));
}

static int save(struct vm *vm, int next_fd, struct error *err)
{
	tree_remove(AT_FDCWD, HELD);

	int r = run(vm, (const char *[]){ "checkpoint", "--image-path=" HELD, NULL }, -1, err);
	/* Whether a failure has ended the kernel shows when it is to go on. */
	if (r < 0) {
		tree_remove(AT_FDCWD, HELD);
		vm_add_console(vm, err);
		return r;
	}
	if ((r = vm_await_exit(vm, EXIT_WITHIN_MS, err)) < 0)
		return r;
	r = publish(next_fd);
	return r < 0 ? error_sys(err, r, "cannot keep the guest's memory") : 0;
}

static int go_on(struct vm *vm, struct error *err)
{
	int r = vm->pid > 0 ? 0 : start(vm, "--image-path=" HELD, err);

	tree_remove(AT_FDCWD, HELD);
	/* With no kernel, nothing is left to drive. */
	return r < 0 ? err->code = -ECHILD : 0;
}

const struct runner_ops runsc_ops = { boot, restore, save, go_on };
