/*
 * The step at which a start fails says little about why. Ubuntu's AppArmor, for one, lets the
 * namespace be created and then denies every capability in it, so that the loopback, an id map or a
 * mount fails first, as the race goes. So after a refusal a child that does nothing else tries the
 * bare needs in order, and the host's settings are consulted only to explain what it met.
 */
#include "confine/cure.h"

#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/linux.h"
#include "confine/apparmor.h"

#define RESTRICTION "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
#define LABEL_SIZE 128

/* Shared with the child. */
struct trial {
	enum need need;
	int code;
	char label[LABEL_SIZE]; /* AppArmor's, inside the namespace */
};

/* Such as "docker-default (enforce)"; empty without AppArmor. Safe after clone(). */
static void read_label(char label[LABEL_SIZE])
{
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, "/proc/self/attr/apparmor/current", O_RDONLY, 0);
	ssize_t len = fd < 0 ? 0 : read(fd, label, LABEL_SIZE - 1);

	label[MAX(len, 0)] = '\0';
	label[strcspn(label, "\n")] = '\0';
}

static int use_capabilities(void)
{
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK };
	int r = SYS(unshare,
	            CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP);

	if (r < 0)
		return r;
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	return fd < 0 ? last_errno() : sys_result(ioctl(fd, SIOCSIFFLAGS, &loopback));
}

static int try_need(enum need need)
{
	if (need == NEED_CAPABILITIES)
		return use_capabilities();
	if (need == NEED_MOUNTS)
		return SYS(mount, NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL);
	return SYS(mount, "proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
}

static struct trial run_trial(void)
{
	struct trial *shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
	                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (shared == MAP_FAILED)
		return (struct trial){ .code = last_errno() };
	/* It sends no signal as it ends, so whoever reaps our other children leaves it to us. */
	pid_t pid = SYS(clone, CLONE_NEWUSER | CLONE_NEWPID, NULL, NULL, NULL, NULL);
	if (pid == 0) {
		read_label(shared->label);
		shared->code = -EINTR; /* stands if a filter kills us */
		while (++shared->need < NEED_COUNT) {
			int r = try_need(shared->need);

			if (r < 0) {
				shared->code = r;
				break;
			}
		}
		syscall(SYS_exit, 0);
	}
	if (pid < 0)
		shared->code = pid;
	else
		TEMP_FAILURE_RETRY(waitpid(pid, NULL, __WALL));

	struct trial trial = *shared;
	munmap(shared, sizeof(*shared));
	return trial;
}

static bool sysctl_is(const char *path, uint64_t expected)
{
	uint64_t value;

	return file_read_number(AT_FDCWD, path, "", &value) && value == expected;
}

static bool name_obstacle(struct obstacle *out, char *cause, char *cure)
{
	out->cause = cause;
	out->cure = cure;
	return true;
}

static bool blame_count(const struct trial *trial, struct obstacle *out)
{
	static const char *const kinds[] = { "user", "pid", "mnt", "net", "ipc", "uts", "cgroup" };

	if (trial->code != -ENOSPC)
		return false;
	ARRAY_EACH(kind, kinds) {
		AUTO_FREE char *path = xformat("/proc/sys/user/max_%s_namespaces", *kind);

		if (sysctl_is(path, 0))
			return name_obstacle(
				out, xformat("the sysctl user.max_%s_namespaces is 0", *kind),
				xformat("run `sudo sysctl user.max_%s_namespaces=16384`", *kind));
	}
	return name_obstacle(out, xstrdup("this user has all the namespaces that the host allows"),
	                     xstrdup("raise the host's sysctls user.max_*_namespaces"));
}

static bool blame_kernel(const struct trial *trial, struct obstacle *out)
{
	if (trial->need != NEED_NAMESPACES)
		return false;
	if (trial->code == -EINVAL)
		return name_obstacle(out, xstrdup("this kernel has no user namespaces"),
		                     xstrdup("boot one with CONFIG_USER_NS"));
	return trial->code == -EPERM &&
	       sysctl_is("/proc/sys/kernel/unprivileged_userns_clone", 0) &&
	       name_obstacle(out, xstrdup("the sysctl kernel.unprivileged_userns_clone is 0"),
	                     xstrdup("run `sudo sysctl kernel.unprivileged_userns_clone=1`"));
}

static bool blame_masks(const struct trial *trial, struct obstacle *out)
{
	return trial->need == NEED_PROC && trial->code == -EPERM &&
	       name_obstacle(out,
	                     xstrdup("parts of this host's /proc are masked, so the kernel refuses "
	                             "a new one"),
	                     xstrdup("start the container with `--security-opt "
	                             "systempaths=unconfined` (Podman: unmask=ALL; Kubernetes: "
	                             "procMount: Unmasked)"));
}

/*
 * Ubuntu moves the namespace's creator to the profile unprivileged_userns or, where that is not
 * loaded, refuses with EACCES. Some of its kernels let only root read the switch.
 */
static bool blame_restriction(const struct trial *trial, struct obstacle *out)
{
	char label[LABEL_SIZE];

	read_label(label);
	bool by_label = strstr(trial->need == NEED_NAMESPACES ? label : trial->label,
	                       "unprivileged_userns");
	bool by_switch = access(RESTRICTION, F_OK) == 0 && !sysctl_is(RESTRICTION, 0) &&
	                 !strstr(label, "(enforce)") &&
	                 (trial->need == NEED_NAMESPACES ? trial->code == -EACCES
	                                                 : trial->need == NEED_CAPABILITIES);
	if (!by_label && !by_switch)
		return false;

	AUTO_FREE char *command = apparmor_install_command();
	return name_obstacle(out, xstrdup("AppArmor restricts user namespaces here"),
	                     xformat("install hutch's AppArmor profile with `%s`", command));
}

static bool blame_profile(const struct trial *trial, struct obstacle *out)
{
	char label[LABEL_SIZE];

	read_label(label);
	return trial->code == -EACCES && strstr(label, "(enforce)") &&
	       name_obstacle(out, xformat("the AppArmor profile %s forbids it", label),
	                     xstrdup("grant `userns`, `mount` and `pivot_root` in that profile "
	                             "(Docker: `--security-opt apparmor=unconfined`)"));
}

static bool blame_filter(const struct trial *trial, struct obstacle *out)
{
	return prctl(PR_GET_SECCOMP, 0, 0, 0, 0) > 0 &&
	       name_obstacle(out,
	                     xstrdup("a seccomp filter, such as Docker's default, forbids "
	                             "namespaces or mounts"),
	                     xstrdup("allow clone, unshare, setns, sethostname, pivot_root and the "
	                             "mount calls in it (Docker: `--security-opt seccomp=FILE`)"));
}

static bool blame_host(const struct trial *trial, struct obstacle *out)
{
	return name_obstacle(
		out,
		xformat("the host refuses namespaces or mounts (%s), as a chroot or a "
	                "security module would",
	                strerror(-trial->code)),
		xstrdup("leave the chroot, or look for the denial in the kernel's log"));
}

bool obstacle_find(struct obstacle *out)
{
	/* The surest evidence first. */
	static bool (*const suspects[])(const struct trial *, struct obstacle *) = {
		blame_count,   blame_kernel, blame_masks, blame_restriction,
		blame_profile, blame_filter, blame_host,
	};
	struct trial trial = run_trial();

	*out = (struct obstacle){ .need = trial.need };
	if (trial.need == NEED_COUNT)
		return false;
	if (trial.code == -EAGAIN || trial.code == -ENOMEM)
		return name_obstacle(
			out, xstrdup("the host is out of processes or memory"),
			xstrdup("free some, or raise the limits that hutch runs under"));
	ARRAY_EACH(suspect, suspects)
		if ((*suspect)(&trial, out))
			break;
	return true;
}

void obstacle_done(struct obstacle *obstacle)
{
	free(obstacle->cause);
	free(obstacle->cure);
}

void cure_suggest(struct error *err, bool at_creation)
{
	AUTO_OBSTACLE struct obstacle obstacle = { 0 };
	bool is_refusal = err->code == -EPERM || err->code == -EACCES || err->code == -ENOSPC;

	if ((is_refusal || at_creation) && obstacle_find(&obstacle))
		error_append(err,
		             "; %s. To cure that, %s. `hutch run --isolation landlock` is weaker, "
		             "but needs no namespaces; `hutch doctor` shows what works here",
		             obstacle.cause, obstacle.cure);
}
