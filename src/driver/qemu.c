/*
 * QEMU's microvm machine, with KVM or emulated. Its devices are a console, the link and the disk.
 * The guest's RAM is ours to map and to save (ram_preload.c), so QEMU's own state is small.
 */
#include <inttypes.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/strv.h"
#include "driver/disk.h"
#include "driver/guest_kernel.h"
#include "driver/memory.h"
#include "driver/qmp.h"
#include "driver/ram.h"

#define MONITOR_FD 5
#define LINK_FD 6
#define INITRD_PATH "/proc/self/fd/7"

static struct qmp monitor = { .fd = -1 };
static int image_fd = -1; /* what its RAM is a private mapping of */
static uintptr_t ram_address;

static void add_words(struct strv *argv, const char *text)
{
	struct span rest = span_of(text), word;

	while (span_take_item(&rest, ' ', &word))
		strv_push(argv, span_dup(word));
}

static void describe_machine(const struct vm *vm, struct strv *argv)
{
	AUTO_FREE char *sized = xformat(
		"-smp %" PRIu64 " -m %" PRIu64 "B -object memory-backend-file,id=ram,share=on,"
		"size=%" PRIu64 ",mem-path=/proc/self/fd/%d -chardev socket,id=monitor,fd=%d "
		"-chardev socket,id=link,fd=%d",
		vm->cpus, vm->memory_bytes, vm->memory_bytes, RAM_DECOY_FD, MONITOR_FD, LINK_FD);

	/* Where it really is, QEMU finds its firmware and its modules. */
	strv_push(argv, path_make_real(DRIVER_PROGRAM));
	add_words(argv,
	          "-S -nodefaults -no-user-config -no-reboot -display none -nic none "
	          "-sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,"
	          "resourcecontrol=deny "
	          "-M microvm,memory-backend=ram,acpi=on,pcie=off,usb=off,rtc=on,"
	          "mem-merge=off,dump-guest-core=off "
	          "-global virtio-mmio.force-legacy=false -serial stdio -mon monitor,mode=control "
	          "-device virtio-serial-device,max_ports=2 "
	          "-device virtserialport,chardev=link,nr=1");
	add_words(argv, sized);
	/* No guest gets to run guests of its own. Some features are only slow when emulated. */
	if (vm->runner == RUNNER_QEMU_KVM)
		add_words(argv, "-accel kvm -cpu host,vmx=off,svm=off,pmu=off");
	else
		add_words(argv,
		          "-accel tcg,tb-size=64 -cpu max,svm=off,la57=off,erms=off,fsrm=off");
	/* As with a layer, it is the host that syncs the disk, when it is to last. */
	if (vm->disk_bytes)
		add_words(argv, "-drive if=none,id=disk,format=raw,cache=unsafe,discard=unmap,"
		                "werror=report,file.locking=off,file=" DISK_PATH
		                " -device virtio-blk-device,drive=disk");
}

static int spawn_qemu(struct vm *vm, const struct strv *argv, int decoy_fd, int initrd_fd,
                      struct error *err)
{
	AUTO_CLOSE int monitor_fd = -1, link_fd = -1, transport_fd = -1;
	AUTO_FREE char *library = vm_own_program(RAM_LIBRARY);
	AUTO_FREE char *preload = xformat("LD_PRELOAD=%s", library);
	int r = socket_pair(SOCK_STREAM, &monitor.fd, &monitor_fd);

	if (r == 0)
		r = socket_pair(SOCK_STREAM, &transport_fd, &link_fd);
	if (r < 0)
		return error_sys(err, r, "cannot make QEMU's sockets");
	fds_push(&vm->transport, TAKE_FD(transport_fd));
	/* Huge pages do little for an emulator, and make an idle one several times larger. */
	if (vm->runner == RUNNER_QEMU_EMULATED)
		prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	return vm_launch(vm,
	                 &(struct launch){ argv->items,
	                                   (char *[]){ preload, NULL },
	                                   { { decoy_fd, image_fd, monitor_fd, link_fd, initrd_fd },
	                                     initrd_fd < 0 ? 4 : 5 } },
	                 err);
}

/* Leaves the guest stopped. Takes over `memory_fd`. A restore has no `initrd_fd`. */
static int launch(struct vm *vm, const struct strv *argv, int memory_fd, int initrd_fd,
                  struct error *err)
{
	AUTO_CLOSE int decoy_fd = memory_file_new(SPAN(""));

	qmp_done(&monitor);
	monitor.vm = vm;
	fd_close(&image_fd);
	image_fd = memory_fd;
	if (decoy_fd < 0 || image_fd < 0)
		return error_sys(err, MIN(decoy_fd, image_fd), "cannot make the guest's memory");

	int r = spawn_qemu(vm, argv, decoy_fd, initrd_fd, err);
	if (r == 0)
		r = qmp_call(&monitor, "qmp_capabilities", NULL, err);
	if (r == 0)
		r = qmp_call(&monitor, "migrate-set-capabilities",
		             "{\"capabilities\":[{\"capability\":\"events\",\"state\":true},"
		             "{\"capability\":\"x-ignore-shared\",\"state\":true}]}",
		             err);
	ram_address = 0;
	if (r == 0 && (pread(decoy_fd, &ram_address, sizeof(ram_address), 0) < 0 || !ram_address))
		return error_set(err, -ENOTSUP,
		                 "QEMU did not load " RAM_LIBRARY
		                 "; use the distribution's, which is linked dynamically");
	return r;
}

static int go_on(struct vm *vm, struct error *err)
{
	return qmp_call(&monitor, "cont", NULL, err);
}

static int boot(struct vm *vm, struct error *err)
{
	AUTO_STRV struct strv argv = { 0 };
	int r = disk_prepare(vm, err);
	AUTO_CLOSE int initrd_fd = r < 0 ? r : guest_kernel_make_initrd(err);

	if (initrd_fd < 0)
		return initrd_fd;
	describe_machine(vm, &argv);
	add_words(&argv, "-kernel " GUEST_KERNEL_PATH " -initrd " INITRD_PATH " -append");
	strv_push(&argv, guest_kernel_arguments(vm));
	r = launch(vm, &argv, memory_file_new(SPAN("")), initrd_fd, err);
	return r < 0 ? r : go_on(vm, err);
}

static int restore(struct vm *vm, struct error *err)
{
	AUTO_CLOSE int devices_fd = fd_open(AT_FDCWD, DRIVER_FROM "/" IMAGE_DEVICES, O_RDONLY, 0);
	AUTO_STRV struct strv argv = { 0 };
	int r = devices_fd < 0 ? error_sys(err, devices_fd, "cannot open the saved devices")
	                       : disk_check(vm, err);
	int memory_fd = r < 0 ? r : memory_open(vm, err);

	if (memory_fd < 0)
		return memory_fd;
	describe_machine(vm, &argv);
	add_words(&argv, "-incoming defer");
	r = launch(vm, &argv, memory_fd, -1, err);
	if (r == 0)
		r = qmp_migrate(&monitor, "migrate-incoming", devices_fd, err);
	return r < 0 ? r : go_on(vm, err);
}

static int save(struct vm *vm, int next_fd, struct error *err)
{
	AUTO_CLOSE int devices_fd =
		fd_open(next_fd, IMAGE_DEVICES, O_WRONLY | O_CREAT | O_EXCL, 0644);
	int r = devices_fd < 0 ? error_sys(err, devices_fd, "cannot write the guest's devices")
	                       : qmp_call(&monitor, "stop", NULL, err);

	if (r == 0)
		r = qmp_migrate(&monitor, "migrate", devices_fd, err);
	if (r < 0)
		return r;

	bool was_booted = lseek(image_fd, 0, SEEK_END) == 0;
	AUTO_CLOSE int fd = memory_create(vm, next_fd, was_booted ? -1 : image_fd, err);
	return fd < 0 ? fd : memory_add_changes(vm, ram_address, fd, err);
}

const struct runner_ops qemu_ops = { boot, restore, save, go_on };
