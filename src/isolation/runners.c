#include "isolation/runners.h"

#include <inttypes.h>
#include <linux/kvm.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/program.h"
#include "channel/frame.h"
#include "layers/kernel.h"

/* Changes whenever an image is made or restored in another way. */
#define IMAGE_FORMAT 1

#define KVM_DEVICE "/dev/kvm"
#define QEMU "qemu-system-x86_64"
#define VMM_VARIABLE "HUTCH_VMM"
#define OR_EMULATE "; or pass --emulate, which is slow and is no security boundary"

#define HYPERVISOR_LEAF 0x40000000
#define CPUS_MOST 32 /* Firecracker's */
#define DISK_LEAST (16 * MIB)
#define DISK_MOST (1024 * GIB)

static const struct {
	const char *title;
	/* Besides the limit: the guest's kernel and hutch-init, and then all that is outside. */
	uint64_t inner_bytes, outer_bytes;
} kinds[] = {
	[RUNNER_QEMU_EMULATED] = { "QEMU, emulated", 96 * MIB, 256 * MIB },
	[RUNNER_QEMU_KVM] = { "QEMU with KVM", 96 * MIB, 128 * MIB },
	[RUNNER_FIRECRACKER] = { "Firecracker", 96 * MIB, 96 * MIB },
	[RUNNER_RUNSC] = { "runsc", 0, 192 * MIB },
};

/* The real path, on the heap, or NULL. */
static char *find_on_path(const char *name)
{
	struct span rest = span_of(getenv("PATH") ?: "/usr/local/bin:/usr/bin:/bin"), folder;
	struct stat st;

	while (span_take_item(&rest, ':', &folder)) {
		AUTO_FREE char *path = xformat("%.*s/%s", (int)folder.len, folder.data, name);

		if (folder.len > 0 && path[0] == '/' && stat(path, &st) == 0 &&
		    S_ISREG(st.st_mode) && access(path, X_OK) == 0)
			return realpath(path, NULL);
	}
	return NULL;
}

/* The lines of /proc/cpuinfo that say what the first CPU is. The others take long to read. */
static void describe_cpu(struct buf *out)
{
	static const char *const wanted[] = { "vendor_id", "cpu family", "model", "stepping",
		                              "flags" };
	AUTO_CLOSE int fd = fd_open(AT_FDCWD, "/proc/cpuinfo", O_RDONLY, 0);
	AUTO_BUF struct buf text = { 0 };
	struct span line;

	while (span_find(buf_span(&text), SPAN("\n\n")) == SIZE_MAX &&
	       fd_read_into(fd, &text, 4 * KIB) > 0)
		continue;
	for (struct span rest = buf_span(&text); span_take_item(&rest, '\n', &line) && line.len;)
		ARRAY_EACH(name, wanted)
			if (span_find(line, span_of(*name)) == 0)
				buf_format(out, "%.*s \n", (int)line.len, line.data);
}

/* KVM is real on a host that QEMU emulates, but its guests are slower still than the host. */
static bool host_is_emulated(void)
{
	unsigned name[4] = { 0 };

#ifdef __x86_64__
	__cpuid(HYPERVISOR_LEAF, name[0], name[1], name[2], name[3]);
#endif
	return memcmp(&name[1], "TCGTCGTCGTCG", 3 * sizeof(*name)) == 0;
}

/* Some hosts have a device that opens and creates machines, which then hardly run. */
static int check_kvm(struct span cpu, struct error *err)
{
	if (span_find(cpu, SPAN(" vmx ")) == SIZE_MAX && span_find(cpu, SPAN(" svm ")) == SIZE_MAX)
		return error_set(
			err, -ENOTSUP,
			"a microVM needs KVM, and this CPU shows neither vmx nor svm; turn "
			"on virtualization in the firmware, or nested virtualization "
			"for a virtual machine");

	AUTO_CLOSE int fd = fd_open(AT_FDCWD, KVM_DEVICE, O_RDWR, 0);
	if (fd == -EACCES)
		return error_set(
			err, fd,
			"a microVM needs KVM, and this user may not open " KVM_DEVICE
			"; run `sudo usermod --append --groups kvm $USER`, and log in again");
	if (fd < 0 || ioctl(fd, KVM_GET_API_VERSION, 0) != KVM_API_VERSION)
		return error_set(err, -ENOTSUP,
		                 "a microVM needs KVM, and there is no working " KVM_DEVICE
		                 "; run `sudo modprobe %s`, or give the device to the container",
		                 span_find(cpu, SPAN(" svm ")) == SIZE_MAX ? "kvm_intel"
		                                                           : "kvm_amd");
	return 0;
}

static int find_qemu(struct host_runner *out, struct error *err)
{
	if (!(out->program = find_on_path(QEMU)))
		return error_set(err, -ENOENT,
		                 "a microVM needs " QEMU " on PATH; install the package "
		                 "qemu-system-x86%s",
		                 out->kind == RUNNER_QEMU_KVM ? ", or Firecracker" : "");
	/* It is more than one file, and a VMM is shown only the system's folders. */
	if (!path_within(out->program, "/usr"))
		return error_set(err, -ENOTSUP,
		                 "%s cannot be used, since it is not beneath /usr; install the "
		                 "package qemu-system-x86, and put it first on PATH",
		                 out->program);
	return 0;
}

static int find_vmm(bool emulate, struct span cpu, struct host_runner *out, struct error *err)
{
	struct span named = span_of(getenv(VMM_VARIABLE));
	bool only_firecracker = span_is(named, "firecracker");
	struct utsname host;

	if (named.len > 0 && !only_firecracker && !span_is(named, "qemu"))
		return error_set(err, -EINVAL,
		                 VMM_VARIABLE " may be 'qemu' or 'firecracker', not '%.*s'",
		                 SPAN_SHOWN(named));
	if (uname(&host) < 0 || strcmp(host.machine, "x86_64") != 0)
		return error_set(err, -ENOTSUP,
		                 "microVMs run on x86-64 only; use --isolation gvisor");

	int r = check_kvm(cpu, err);
	if (r < 0 && only_firecracker)
		error_append(err, "; or unset " VMM_VARIABLE ", since only QEMU can emulate");
	else if (r < 0 && !emulate)
		error_append(err, OR_EMULATE);
	if (r < 0 && (only_firecracker || !emulate))
		return r;

	out->kind = r < 0 ? RUNNER_QEMU_EMULATED : RUNNER_QEMU_KVM;
	if (r == 0 && !span_is(named, "qemu") && (out->program = find_on_path("firecracker"))) {
		out->kind = RUNNER_FIRECRACKER;
		return 0;
	}
	if (only_firecracker)
		return error_set(err, -ENOENT,
		                 VMM_VARIABLE
		                 " asks for firecracker, which is not on PATH; install "
		                 "it, or unset the variable");
	return find_qemu(out, err);
}

static int find_runsc(struct host_runner *out, struct error *err)
{
	out->kind = RUNNER_RUNSC;
	if (!(out->program = find_on_path("runsc")))
		return error_set(err, -ENOENT,
		                 "the gvisor level needs runsc on PATH; install the package runsc");
	return 0;
}

/* Reading them whole would take longer than a restore. */
static int describe_file(const char *path, struct buf *out, struct error *err)
{
	struct stat st;

	if (stat(path, &st) < 0)
		return error_errno(err, "cannot find %s", path);
	buf_format(out, "%jd %jd.%ld\n", (intmax_t)st.st_size, (intmax_t)st.st_mtim.tv_sec,
	           st.st_mtim.tv_nsec);
	return 0;
}

static int describe_programs(const struct host_runner *runner, struct buf *out, struct error *err)
{
	static const char *const ours[] = { "hutch-driver", "hutch-pilot", "hutch-init",
		                            "hutch-agent", "kernels/python" };
	AUTO_FREE char *libexec = NULL;
	int r = program_find_libexec(&libexec, err);

	buf_format(out, "%d " HUTCH_VERSION " %d %s\n", IMAGE_FORMAT, runner->kind,
	           runner->program);
	for (size_t i = 0; r == 0 && i < ARRAY_LEN(ours); i++) {
		AUTO_FREE char *path = xformat("%s/guest/%s", libexec, ours[i]);

		r = describe_file(path, out, err);
	}
	return r < 0 ? r : describe_file(runner->program, out, err);
}

static int find_kernel(const char *state, struct host_runner *out, struct buf *facts,
                       struct error *err)
{
	struct guest_kernel kernel = { 0 };
	int r = guest_kernel_find(state, &kernel, err);

	if (r == 0) {
		out->kernel = TAKE_PTR(kernel.path);
		buf_format(facts, "%s\n", kernel.digest.text);
	}
	guest_kernel_done(&kernel);
	return r;
}

int runner_find(enum level level, bool emulate, const char *state, struct host_runner *out,
                struct error *err)
{
	AUTO_BUF struct buf facts = { 0 };

	*out = (struct host_runner){ 0 };
	describe_cpu(&facts);
	int r = level == LEVEL_GVISOR ? find_runsc(out, err)
	                              : find_vmm(emulate, buf_span(&facts), out, err);
	if (r == 0 && level == LEVEL_MICROVM)
		r = find_kernel(state, out, &facts, err);
	if (r == 0)
		r = describe_programs(out, &facts, err);
	if (r < 0) {
		runner_done(out);
		return r;
	}
	out->is_emulated =
		out->kind == RUNNER_QEMU_EMULATED || (level == LEVEL_MICROVM && host_is_emulated());
	out->title = kinds[out->kind].title;
	out->stamp = sha256_of(buf_span(&facts));
	return 0;
}

void runner_done(struct host_runner *runner)
{
	free(TAKE_PTR(runner->program));
	free(TAKE_PTR(runner->kernel));
}

static uint64_t count_cpus(uint64_t thousandths)
{
	cpu_set_t set;
	uint64_t have = sched_getaffinity(0, sizeof(set), &set) == 0 ? (uint64_t)CPU_COUNT(&set)
	                                                             : CPUS_MOST;
	uint64_t wanted = thousandths / 1000 + (thousandths % 1000 != 0);

	return MAX(MIN(MIN(wanted, have), CPUS_MOST), 1);
}

struct vm_size runner_size(const struct host_runner *runner, const struct limits *limits,
                           bool has_disk)
{
	uint64_t limit = limits->of[LIMIT_MEMORY], usable = limit;
	struct vm_size size = { .cpus = count_cpus(limits->of[LIMIT_CPUS]) };
	struct sysinfo host;

	/* In whole GiB, since the host's own figure differs a little from one boot to the next. */
	if (sysinfo(&host) == 0)
		usable = MIN(limit, ((uint64_t)host.totalram * host.mem_unit / GIB + 1) * GIB);
	/* A kernel takes a 64th for its account of the pages, and as much again for its tables. */
	size.memory_bytes = usable + usable / 32 + kinds[runner->kind].inner_bytes;
	size.memory_bytes = (size.memory_bytes + 2 * MIB - 1) / (2 * MIB) * (2 * MIB);
	size.outer_memory_bytes = limit == UNLIMITED ? UNLIMITED
	                                             : size.memory_bytes + size.memory_bytes / 128 +
	                                                       kinds[runner->kind].outer_bytes;
	if (has_disk && runner->kind != RUNNER_RUNSC)
		size.disk_bytes =
			MAX(MIN(limits->of[LIMIT_DISK], DISK_MOST), DISK_LEAST) / MIB * MIB;
	return size;
}

void runner_add_fields(const struct host_runner *runner, const struct vm_size *size,
                       struct buf *fields)
{
	field_add_number(fields, FIELD_RUNNER, runner->kind);
	field_add_number(fields, FIELD_VM_MEMORY, size->memory_bytes);
	field_add_number(fields, FIELD_VM_CPUS, size->cpus);
	if (runner->is_emulated)
		field_add_number(fields, FIELD_EMULATED, 1);
	if (size->disk_bytes)
		field_add_number(fields, FIELD_VM_DISK, size->disk_bytes);
}

static int add_sidecars(const struct host_runner *runner, struct view *view, struct error *err)
{
	AUTO_FREE char *folder = path_parent(runner->program);
	AUTO_FREE char *sidecars = path_resolve(folder, path_name(DRIVER_SIDECARS));

	return access(sidecars, F_OK) < 0 ? 0
	                                  : view_add_bind(view, DRIVER_SIDECARS, sidecars, 0, err);
}

int runner_add_to_view(const struct host_runner *runner, struct view *view, struct error *err)
{
	int r = 0;

	if (runner->kind == RUNNER_QEMU_EMULATED || runner->kind == RUNNER_QEMU_KVM)
		view_add(view, VIEW_LINK, DRIVER_PROGRAM, runner->program);
	else
		r = view_add_bind(view, DRIVER_PROGRAM, runner->program, 0, err);
	if (r == 0 && runner->kind == RUNNER_RUNSC)
		r = add_sidecars(runner, view, err);
	if (r == 0 && runner->kernel)
		r = view_add_bind(view, DRIVER_KERNEL, runner->kernel, 0, err);
	if (r == 0 && runner_uses_kvm(runner))
		r = view_add_bind(view, KVM_DEVICE, KVM_DEVICE, VIEW_DEVICE | VIEW_WRITABLE, err);
	return r;
}

struct sha256_text runner_image_key(const struct host_runner *runner, const struct vm_size *size)
{
	AUTO_FREE char *facts = xformat("%s %" PRIu64 " %" PRIu64 " %" PRIu64, runner->stamp.text,
	                                size->memory_bytes, size->cpus, size->disk_bytes);

	return sha256_of(span_of(facts));
}
