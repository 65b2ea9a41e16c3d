/*
 * hutch-unpacker: reads an archive that nobody has vouched for. It is a program of its own so that
 * no credential is in its memory. Before it reads a byte of the archive, it has namespaces in which
 * there is no network, no other process, and no file but its destination.
 *
 * There it is two processes. The first decompresses and hashes, and the second reads the tar and
 * creates the files. So they work at once, and a flaw in the tar reader cannot forge the digest
 * under which a layer is shared with other images.
 */
#include <linux/capability.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/fd.h"
#include "base/program.h"
#include "confine/creds.h"
#include "confine/filter.h"
#include "confine/mount_calls.h"
#include "importer/unpack/decode.h"
#include "importer/unpack/extract.h"

#define BIT(capability) (1ULL << (capability))
#define FILE_CAPS                                                                                  \
	(BIT(CAP_CHOWN) | BIT(CAP_DAC_OVERRIDE) | BIT(CAP_FOWNER) | BIT(CAP_FSETID) |              \
	 BIT(CAP_SETFCAP))
/* What the headers and padding of an entry may add to a tar. */
#define ENTRY_OVERHEAD (2 * KIB)

static int enter_namespaces(const struct unpack_order *order, struct error *err)
{
	const struct creds root = creds_builder(order->has_range);
	int r = sys_result(setns(UNPACK_NAMESPACE_FD, CLONE_NEWUSER));

	fd_close_others(STDERR_FILENO + 1, NULL, 0);
	if (r < 0 || (r = creds_drop(&root)) < 0 ||
	    (r = sys_result(unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWIPC |
	                            CLONE_NEWUTS))) < 0)
		return error_sys(err, r, "cannot make the unpacker's namespaces");
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	return 0;
}

static int see_only_destination(void)
{
	int r = SYS(mount, NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL);
	AUTO_CLOSE int fd = r < 0 ? r : mount_clone(AT_FDCWD, ".", 0);

	if ((r = fd) < 0 || (r = mount_restrict(fd, 0, MOUNT_INERT | MOUNT_ATTR_NOEXEC, -1)) < 0 ||
	    (r = mount_attach(fd, AT_FDCWD, ".")) < 0 || (r = SYS(fchdir, fd)) < 0 ||
	    (r = SYS(pivot_root, ".", ".")) < 0 || (r = SYS(umount2, ".", UMOUNT_DETACH)) < 0)
		return r;
	return SYS(chdir, "/");
}

static int confine(struct error *err)
{
	const struct creds creds = { .bounding = FILE_CAPS,
		                     .held = FILE_CAPS,
		                     .no_new_privs = true };
	int r;

	if ((r = sys_result(setsid())) < 0 || (r = see_only_destination()) < 0 ||
	    (r = creds_drop(&creds)) < 0 || (r = SYS(prctl, PR_SET_DUMPABLE, 0, 0, 0, 0)) < 0 ||
	    (r = SYS(prctl, PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0)) < 0 ||
	    (r = filter_load(FILTER_JOINING_SETID)) < 0 || (r = filter_load(FILTER_SEAL)) < 0)
		return error_sys(err, r, "cannot confine the unpacker");
	return 0;
}

static _Noreturn void report_and_exit(const struct unpack_report *report)
{
	_exit(fd_write_all(STDOUT_FILENO, (struct span){ (char *)report, sizeof(*report) }) < 0);
}

static _Noreturn void be_extractor(const struct unpack_order *order, int tar_fd, int report_fd)
{
	struct unpack_report report = { 0 };

	if (dup2(tar_fd, STDIN_FILENO) < 0 || dup2(report_fd, STDOUT_FILENO) < 0)
		_exit(1);
	fd_close_others(STDERR_FILENO + 1, NULL, 0);
	umask(0);
	extract_archive(STDIN_FILENO, fd_open(AT_FDCWD, "/", O_RDONLY | O_DIRECTORY, 0), order,
	                &report);
	report_and_exit(&report);
}

static void unpack(const struct unpack_order *order, struct digest *digest,
                   struct unpack_report *report)
{
	int tar[2], answer[2], status = 0;
	struct error err = { 0 };
	pid_t pid;

	if (pipe(tar) < 0 || pipe(answer) < 0 || (pid = fork()) < 0) {
		error_errno(&report->err, "cannot start the unpacker");
		return;
	}
	if (pid == 0)
		be_extractor(order, tar[0], answer[1]);
	fd_close(&tar[0]);
	fd_close(&answer[1]);
	fcntl(tar[1], F_SETPIPE_SZ, UNPACK_PIPE_BYTES);

	uint64_t most = order->most.bytes + order->most.entries * ENTRY_OVERHEAD + MIB;
	int r = decode_stream(STDIN_FILENO, tar[1], most, digest, &err);
	fd_close(&tar[1]);
	bool has_answered = read(answer[0], report, sizeof(*report)) == sizeof(*report);
	waitpid(pid, &status, 0);
	if (!has_answered)
		error_set(&report->err, -EIO, "the tar reader ended with %d",
		          program_exit_code(status));
	if (r < 0 && (r != -EPIPE || report->err.code >= 0))
		report->err = err;
	report->diff_id = digest_finish(digest);
}

int main(void)
{
	struct unpack_report report = { 0 };
	struct unpack_order order;
	/* OpenSSL reads its files now, while it can. */
	struct digest digest = digest_start();
	int status = 0;
	pid_t pid;

	signal(SIGPIPE, SIG_IGN);
	if (read(STDIN_FILENO, &order, sizeof(order)) != sizeof(order))
		_exit(1);
	if (enter_namespaces(&order, &report.err) < 0)
		report_and_exit(&report);
	if ((pid = fork()) < 0)
		error_errno(&report.err, "cannot start the unpacker");
	else if (pid == 0 && confine(&report.err) == 0)
		unpack(&order, &digest, &report);
	if (pid <= 0)
		report_and_exit(&report);
	close(STDIN_FILENO);
	waitpid(pid, &status, 0);
	_exit(program_exit_code(status));
}
